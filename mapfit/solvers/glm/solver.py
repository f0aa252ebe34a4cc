"""The state of one penalised linear fit.

    minimise  sum_i weight_i * loss(x_i' W + b, y_i) + penalty * |W|^2 / 2 + l1 * |W|_1

The rows supply sums (see `sums.SumsRequest`). This adds the penalty, standardises, decides when to
ask for curvature, and confirms convergence by the test in `outliers`.
"""

from dataclasses import dataclass, replace

import numpy as np

from mapfit.core.plain import plain
from mapfit.solvers.descent import Descent
from mapfit.solvers.glm.losses import Softmax, Squared
from mapfit.solvers.glm.objective import Objective
from mapfit.solvers.glm.outliers import BACKWARD_ERROR, Diagnosis, Magnitudes, has_drifted
from mapfit.solvers.glm.sums import Curvature, Sums, SumsRequest
from mapfit.solvers.preconditioners import BlockDiagonal, Cholesky, Diagonal, Preconditioner
from mapfit.solvers.proximal import Proximal

SETTLED = 1e-4
"""This near the optimum, the last Hessian is as good as a new one."""
DAMPING = 0.03
SLOW = 0.3
"""Near the optimum, a Newton step that leaves this share of the distance had a poor Hessian."""
PATIENCE = 200
"""With outliers, a fit has stalled after this many steps that gain nothing."""
NEWTON_FALLBACK_SIZE = 2_500
NEWTON_FALLBACK_STEPS = 100
"""With outliers, a small model changes to Newton's method if it stalls or takes more steps."""


@plain("glm_fit")
@dataclass
class GlmSolver:
    objective: Objective
    descent: Descent
    curvature: Curvature
    stride: int = 1
    wants_curvature: bool = True
    cold_start: tuple[np.ndarray, float] | None = None
    """A point and its objective, to go back to if the warm start turns out worse."""
    separable_below: float = 0.0
    """An unpenalised classifier whose loss falls under this has separated the classes."""
    damping: float = DAMPING
    """As in Levenberg and Marquardt's method, it falls while Newton's steps succeed."""
    magnitudes: Magnitudes | None = None
    """Those that the test of convergence will use, so that later rounds need not measure them."""
    diagonal: np.ndarray | None = None
    """With outliers, the Hessian's diagonal when the preconditioner was last made."""

    @property
    def coef(self) -> np.ndarray:
        return self.objective.frame.to_raw(self.descent.point)

    @property
    def progress(self) -> str:
        return f"objective {self.descent.value:.9g}" if self.descent.history else "starting"

    def request(self) -> SumsRequest | None:
        """The sums that `tell` needs next, or None when the fit has finished."""
        objective = self.objective
        descent = self.descent
        if descent.status != "running":
            return None
        return SumsRequest(
            objective.loss,
            objective.frame.to_raw(descent.trial),
            objective.class_weight,
            objective.cells,
            curvature=self.curvature if self.wants_curvature else None,
            frame=objective.frame if self.wants_curvature or descent.is_stiff else None,
            stride=self.stride if self.wants_curvature or descent.method == "newton" else 1,
            origin=objective.origin if self._wants_magnitudes() else None,
            monitor=descent.is_stiff,
        )

    def tell(self, sums: Sums) -> None:
        objective = self.objective
        descent = self.descent
        point = descent.trial.copy()
        shrinkage = objective.ridge[:, None] * point
        value = float(sums["loss"] + np.vdot(shrinkage, point) / 2)
        gradient = objective.frame.gradient(sums["gradient"]) + shrinkage
        gradient *= objective.is_free[:, None]
        cold_start = self.cold_start
        self.cold_start = None
        if cold_start and not value < cold_start[1]:
            descent.point = cold_start[0]
            return
        self._adapt_damping(value + descent.l1_penalty(point))
        has_curvature = "grams" in sums and np.isfinite(value)
        preconditioner = self._preconditioner(sums, gradient) if has_curvature else None
        is_sampled = self.stride > 1 and isinstance(preconditioner, Cholesky)
        if is_sampled and preconditioner.least_pivot < 1e-5:  # type: ignore[union-attr]
            self.stride = 1  # The sample, or float32, cannot resolve some direction.
            return
        last_distance = descent.distance
        if not descent.tell(value, gradient, preconditioner):
            self._after_rejection()
            return
        self._centre_classes()
        if value < self.separable_below:
            descent.status = "separable"
        elif self._is_testable() and self._check_outliers(sums, point):
            return
        elif self._is_diverging():
            descent.status = "separable"
        is_slow = last_distance < 1e-2 and descent.distance > SLOW * last_distance
        if descent.method == "newton" and is_slow:
            self.stride = 1
        self.wants_curvature = self._is_stale(is_slow)

    def _adapt_damping(self, value: float) -> None:
        """A full Newton step gains half of what its slope promises, and a damped one gains more."""
        line = self.descent.line
        if line is None or line.trials:
            return
        gain = self.descent.value - value
        if gain > -0.7 * line.slope:
            self.damping /= 10
        elif not gain > 0:
            self.damping = min(self.damping * 100, DAMPING)

    def _after_rejection(self) -> None:
        descent = self.descent
        if descent.method == "newton":
            self.stride = 1
        if descent.status != "stalled" or not self._is_testable():
            return
        if descent.is_stiff and self._fall_back_to_newton(descent.point):
            return
        if not descent.is_stiff or (descent.moves and descent.method != "newton"):
            self._restart_stiff(descent.point)

    def _fall_back_to_newton(self, point: np.ndarray) -> bool:
        """Only the full Hessian sees outliers that tie several coefficients together."""
        if self.descent.method == "newton" or point.size > NEWTON_FALLBACK_SIZE:
            return False
        self.descent.method = "newton"
        self.curvature = "full"
        self._restart_stiff(point)
        return True

    def _centre_classes(self) -> None:
        """Adding one vector to every class changes no probability, so keep their sum at zero.

        An L1 penalty decides that vector itself, except for the intercept.
        """
        descent = self.descent
        if isinstance(self.objective.loss, Softmax) and descent.line:
            rows = slice(-1 if isinstance(descent, Proximal) else 0, None)
            for part in (descent.line.direction[rows], descent.point[rows]):
                part -= part.mean(axis=1, keepdims=True)

    def _is_testable(self) -> bool:
        """Whether the test for outliers applies: not to a loose `tol`, nor to an exact fit."""
        descent = self.descent
        return BACKWARD_ERROR * descent.tol < 1 and descent.value > descent.floor

    def _wants_magnitudes(self) -> bool:
        descent = self.descent
        if descent.is_stiff or not self._is_testable():
            return descent.is_stiff
        if descent.line and descent.line.trials >= 2:
            return True
        if self.magnitudes:
            return False
        if isinstance(self.objective.loss, Squared) and self.curvature != "diagonal":
            return bool(descent.history)  # The first step may reach the optimum.
        if descent.method == "newton":
            return descent.distance < 0.1 or not descent.history
        return descent.distance < max(1e-3, 30 * descent.tol)

    def _check_outliers(self, sums: Sums, point: np.ndarray) -> bool:
        """Overrule the solver if outliers misled it. Returns whether it was restarted."""
        descent = self.descent
        is_converged = descent.status == "converged"
        if not (is_converged or "magnitudes" in sums):
            return False
        magnitudes = sums.get("magnitudes", self.magnitudes)
        if magnitudes is None:  # It converged abruptly, so measure them in one more round.
            descent.restart(point)
            self.wants_curvature = False
            return True
        diagnosis = Diagnosis(self.objective, descent, point, sums["gradient"], magnitudes)
        if descent.is_stiff:
            return self._check_stiff(sums, diagnosis)
        if diagnosis.is_badly_scaled() or (is_converged and not diagnosis.is_optimal()):
            self._restart_stiff(point)
            return True
        self.magnitudes = magnitudes if diagnosis.is_reusable() else None
        return False

    def _check_stiff(self, sums: Sums, diagnosis: Diagnosis) -> bool:
        """Follow the outliers' curvature, which changes by orders of magnitude as the fit moves."""
        descent = self.descent
        frame = self.objective.frame
        point = diagnosis.point
        if len(descent.history) > NEWTON_FALLBACK_STEPS and self._fall_back_to_newton(point):
            return True
        if (centre := diagnosis.better_centre(sums["moment"])) is not None:
            self.objective = replace(self.objective, frame=replace(frame, centre=centre))
            point[-1] += ((centre - frame.centre) / frame.scale) @ point[:-1]
            self._restart_stiff(point)
            return True
        diagonal = sums["diagonals"] + self.objective.ridge[:, None]
        is_steady = self.diagonal is not None and not has_drifted(self.diagonal, diagonal)
        if "grams" in sums:
            self.diagonal = diagonal
        elif not is_steady:
            self._restart_stiff(point)
            return True
        if descent.status == "converged":
            descent.point = point  # A last, unchecked step could make an outlier's loss huge.
            if not diagnosis.is_optimal(diagonal if is_steady else None):
                descent.resume()
        recent = descent.history[-PATIENCE - 1 :]
        has_gained = recent[0] - recent[-1] > descent.tol**2 * descent.unit
        if descent.status == "running" and len(recent) > PATIENCE and not has_gained:
            descent.status = "stalled"
        return False

    def _restart_stiff(self, point: np.ndarray) -> None:
        """Go on with exact curvature, forgetting the steps that outliers have distorted."""
        self.descent.restart(point)
        self.descent.is_stiff = True
        self.wants_curvature = True
        self.stride = 1
        self.diagonal = None

    def _is_stale(self, is_slow: bool) -> bool:
        """Whether the next round should bring new curvature."""
        descent = self.descent
        if descent.is_stiff:
            return descent.method == "newton"
        if isinstance(self.objective.loss, Squared):
            return descent.method == "newton" and is_slow
        if descent.method == "newton":
            return is_slow or descent.distance > SETTLED
        steps = len(descent.history)
        return descent.method != "gd" and steps.bit_count() == 1 and descent.distance > SETTLED

    def _is_diverging(self) -> bool:
        """Whether Newton's steps stay long although they gain nothing: some rows are separable."""
        descent = self.descent
        if not (self.separable_below and descent.method == "newton" and descent.moves):
            return False
        if descent.status != "converged" or descent.line is None:
            return False
        last_step = np.abs(descent.moves[-1]).max()
        next_step = np.abs(descent.line.direction).max()
        return bool(next_step > 1e-3 and next_step > 0.5 * last_step)

    def _preconditioner(self, sums: Sums, gradient: np.ndarray) -> Preconditioner:
        objective = self.objective
        descent = self.descent
        grams = sums["grams"]
        ridge = np.where(objective.is_free, objective.ridge, 1.0)
        if self.curvature == "diagonal":
            diagonal = grams + ridge[:, None]
            if descent.is_stiff:
                return Diagonal(np.where(diagonal > 0, diagonal, 1.0))
            return Diagonal(np.maximum(diagonal, 1e-12 * grams.max() + 1e-300))
        grams = grams * np.outer(objective.is_free, objective.is_free)
        if self.curvature == "blocks":
            # A sample misses rare features, so no diagonal may fall below the exact one.
            diagonals = np.einsum("kjj->kj", grams)
            diagonals[:] = np.maximum(diagonals, sums["diagonals"].T * objective.is_free) + ridge
            return BlockDiagonal.of(grams)
        hessian = objective.hessian(grams)
        outputs = objective.loss.outputs
        if isinstance(descent, Proximal):
            hessian[-outputs:, -outputs:] += grams[:, -1, -1].mean() * (outputs > 1)
            gradient = descent.steepest(descent.trial, gradient)
        elif isinstance(objective.loss, Softmax):
            hessian += np.kron(grams.mean(axis=0), np.ones((outputs, outputs)))
        # Where a rare feature's rows are all saturated, curvature is near zero and says nothing
        # of what a step would do. This damping bounds such steps, and fades with the gradient.
        damping = 0.0 if descent.is_stiff or isinstance(objective.loss, Squared) else self.damping
        extra = ridge[:, None] + damping * np.abs(gradient) * objective.reach[:, None]
        hessian[np.diag_indices_from(hessian)] += extra.ravel()
        return Cholesky.of(hessian, descent.is_stiff)
