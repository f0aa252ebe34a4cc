"""The state of one penalised linear fit.

    minimise  sum_i weight_i * loss(x_i' W + b, y_i) + penalty * |W|^2 / 2 + l1 * |W|_1

The rows supply sums (see `sums.Query`). This adds the penalty once, standardises, and steers.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mapfit.core.plain import plain
from mapfit.solvers.descent import Descent
from mapfit.solvers.glm.frame import Frame
from mapfit.solvers.glm.losses import Loss, Softmax, Squared
from mapfit.solvers.glm.sums import Curvature, Query, Sums
from mapfit.solvers.preconditioners import Blocks, Cholesky, Diagonal, Preconditioner
from mapfit.solvers.proximal import Proximal

SETTLED = 1e-4
"""This near the optimum, the last Hessian is as good as a new one."""
DAMPING = 0.03
SLOW = 0.3
"""A Newton step that leaves more of the distance than this, near the optimum, was badly steered."""


@plain("glm_objective")
@dataclass(frozen=True)
class Objective:
    loss: Loss
    penalty: float
    frame: Frame
    is_free: np.ndarray
    """Which coefficients may move: not those of constant columns, nor an unwanted intercept."""
    reach: np.ndarray
    """The range of each standardised feature: how far a unit step can move a score."""
    class_weight: np.ndarray | None = None
    cells: Sequence[int] | None = None
    intercept_penalty: float = 0.0
    """As in LIBLINEAR. The frame must not be centred."""

    @property
    def ridge(self) -> np.ndarray:
        """The penalty's curvature along each standardised coefficient."""
        return np.append(self.penalty / self.frame.scale**2, self.intercept_penalty)

    def hessian(self, grams: np.ndarray) -> np.ndarray:
        """The loss's Hessian over the flattened coefficients."""
        axes, size = self.loss.axes(), len(self.is_free) * self.loss.outputs
        mixes = axes[:, :, None] * axes[:, None, :]
        return np.tensordot(grams, mixes, (0, 0)).transpose(0, 2, 1, 3).reshape(size, size)


@plain("glm_fit")
@dataclass
class Fit:
    objective: Objective
    descent: Descent
    curvature: Curvature
    stride: int = 1
    wants_curvature: bool = True
    retreat: tuple[np.ndarray, float] | None = None
    """A cold start and its objective, to go back to if the warm start turns out worse."""
    separable_below: float = 0.0
    """An unpenalised classifier whose loss falls under this has separated the classes."""

    @property
    def coef(self) -> np.ndarray:
        return self.objective.frame.to_raw(self.descent.point)

    @property
    def progress(self) -> str:
        return f"objective {self.descent.value:.9g}" if self.descent.history else "starting"

    def ask(self) -> Query | None:
        if self.descent.status != "running":
            return None
        goal = self.objective
        coef = goal.frame.to_raw(self.descent.trial)
        steering = (self.curvature, goal.frame, self.stride) if self.wants_curvature else ()
        return Query(goal.loss, coef, goal.class_weight, goal.cells, *steering)

    def tell(self, sums: Sums) -> None:
        goal, descent = self.objective, self.descent
        pull = goal.ridge[:, None] * descent.trial
        value = float(sums["loss"] + np.vdot(pull, descent.trial) / 2)
        gradient = (goal.frame.gradient(sums["gradient"]) + pull) * goal.is_free[:, None]
        retreat, self.retreat = self.retreat, None
        if retreat and not value < retreat[1]:
            descent.point = retreat[0]
            return
        fresh = (
            self._preconditioner(sums, gradient) if "grams" in sums and np.isfinite(value) else None
        )
        if self.stride > 1 and isinstance(fresh, Cholesky) and fresh.least_pivot < 1e-5:
            self.stride = 1  # The sample, or float32, cannot resolve some direction.
            return
        before = descent.distance
        if not descent.tell(value, gradient, fresh):
            self.stride = 1 if descent.method == "newton" else self.stride
            return
        if isinstance(goal.loss, Softmax) and descent.line:
            # Adding one vector to every class changes no probability: stay where they sum to zero.
            # An L1 penalty has a choice of its own, for all but the intercept.
            tied = slice(-1 if isinstance(descent, Proximal) else 0, None)
            for part in (descent.line.direction[tied], descent.point[tied]):
                part -= part.mean(axis=1, keepdims=True)
        if value < self.separable_below or self._is_running_away():
            descent.status = "separable"
        is_slow = before < 1e-2 and descent.distance > SLOW * before
        if descent.method == "newton" and is_slow:
            self.stride = 1
        self.wants_curvature = self._is_stale(is_slow)

    def _is_stale(self, is_slow: bool) -> bool:
        descent = self.descent
        if isinstance(self.objective.loss, Squared):
            return descent.method == "newton" and is_slow
        if descent.method == "newton":
            return is_slow or descent.distance > SETTLED
        steps = len(descent.history)
        return descent.method != "gd" and steps.bit_count() == 1 and descent.distance > SETTLED

    def _is_running_away(self) -> bool:
        """Whether Newton's steps stay long although they gain nothing: some rows are separable."""
        descent = self.descent
        if not (self.separable_below and descent.method == "newton" and descent.moves):
            return False
        if descent.status != "converged" or descent.line is None:
            return False
        last, coming = np.abs(descent.moves[-1]).max(), np.abs(descent.line.direction).max()
        return bool(coming > 1e-3 and coming > 0.5 * last)

    def _preconditioner(self, sums: Sums, gradient: np.ndarray) -> Preconditioner:
        goal, grams = self.objective, sums["grams"]
        ridge = np.where(goal.is_free, goal.ridge, 1.0)
        if self.curvature == "diagonal":
            diagonal = grams + ridge[:, None]
            return Diagonal(np.maximum(diagonal, 1e-12 * grams.max() + 1e-300))
        grams = grams * np.outer(goal.is_free, goal.is_free)
        if self.curvature == "blocks":
            # A sample misses rare features, so no diagonal may fall below the exact one.
            diagonals = np.einsum("kjj->kj", grams)
            diagonals[:] = np.maximum(diagonals, sums["diagonals"].T * goal.is_free) + ridge
            return Blocks.of(grams)
        hessian, outputs = goal.hessian(grams), goal.loss.outputs
        if isinstance(goal.loss, Softmax) and not isinstance(self.descent, Proximal):
            hessian += np.kron(grams.mean(axis=0), np.ones((outputs, outputs)))
        elif isinstance(self.descent, Proximal):
            hessian[-outputs:, -outputs:] += grams[:, -1, -1].mean() * (outputs > 1)
            gradient = self.descent.steepest(self.descent.trial, gradient)
        # Where a rare feature's rows are all saturated, curvature is near zero and says nothing
        # of what a step would do. This damping bounds such steps, and fades with the gradient.
        damping = DAMPING * np.abs(gradient) * goal.reach[:, None]
        return Cholesky.of(hessian + np.diag((ridge[:, None] + damping).ravel()))
