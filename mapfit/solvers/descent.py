"""Smooth minimisation by ask and tell: the caller evaluates the value and gradient at `trial`.

Newton, L-BFGS, conjugate gradient (Polak-Ribiere) and gradient descent differ only in their
direction. All share one line search, and stop when the step promises to gain less than tol^2 / 2
of the objective.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import blas

from mapfit.core.plain import plain
from mapfit.solvers.preconditioners import Preconditioner

METHODS = ("newton", "lbfgs", "cg", "gd")
ARMIJO = 1e-4
NOISE = 1e-10
"""Objectives whose relative difference is below this may differ by rounding alone, so the line
search compares their slopes instead."""
MAX_TRIALS = 30
STEEP = 100
"""A slope that has grown this many times along a line is that of an outlier's loss."""


@plain("line")
@dataclass
class LineSearch:
    """A line search for a step that meets the Wolfe conditions.

    `short` and `long` bracket the step: they are the longest that was too short, and the shortest
    that was too long.
    """

    direction: np.ndarray
    slope: float
    step: float
    flatness: float
    """An acceptable step leaves at most this share of the first slope."""
    short: float = 0.0
    short_slope: float = 0.0
    long: float = np.inf
    long_slope: float = np.inf
    trials: int = 0
    is_stiff: bool = False
    """Whether outliers may make the objective rise abruptly."""
    short_value: float = np.inf
    long_value: float = np.inf
    jump: float = 0.0
    """How far the last trial went back from `long`, if it was still too long."""

    def accepts(self, before: float, value: float, slope: float) -> bool:
        """Whether the current step is acceptable. If not, choose the next one to try."""
        has_decreased = value <= before + ARMIJO * self.step * self.slope
        is_flat = value <= before + NOISE * abs(before) and slope < -0.9 * self.slope
        limit = -self.flatness * self.slope
        upper_limit = limit if self.flatness < 0.5 else np.inf
        if (has_decreased or is_flat) and -limit <= slope <= upper_limit:
            return True
        if (has_decreased or is_flat) and slope < 0:
            self.short = self.step
            self.short_slope = slope
            self.short_value = value
            self.jump = 0.0
        else:
            self.jump = self.long - self.step if self.long < np.inf else 0.0
            self.long = self.step
            self.long_slope = slope
            self.long_value = value
        self.trials += 1
        if self.long == np.inf:
            self.step *= min(self.slope / min(self.slope - slope, 0.1 * self.slope), 10.0)
        elif self.is_stiff and self.long_slope > STEEP * abs(self.short_slope):
            self.step = self._foot_of_rise(min(self.short_value, before))
        else:
            rise = self.long_slope - self.short_slope
            share = -self.short_slope / rise if rise > 0 else 0.0
            largest_share = 0.9 if has_decreased else 0.5
            self.step = self.short + min(max(share, 0.1), largest_share) * (self.long - self.short)
        return False

    def _foot_of_rise(self, short_value: float) -> float:
        """Where a steep rise begins, if it is a parabola, or else a straight line."""
        span = self.long - self.short
        excess = self.long_value - short_value - self.short_slope * span
        rise = self.long_slope - self.short_slope
        back = excess / rise
        if back < 1e-2 * span and 0 < back < self.jump:  # It is exponential, so take longer jumps.
            options = [4 * self.jump]
        else:
            options = [2 * back * self.long_slope / rise, back]
        # A model whose guess fell short would guess the same again.
        limit = 0.999 * span if self.step == self.short else span
        steps = (self.long - jump for jump in options if 0 < jump < limit)
        return next((step for step in steps if step > self.short), self.long - span / 2)

    @property
    def has_stalled(self) -> bool:
        return self.trials >= MAX_TRIALS * (3 if self.is_stiff else 1)


@plain("descent")
@dataclass
class Descent:
    method: str
    tol: float
    max_iter: int
    point: np.ndarray
    floor: float = 0.0
    """Objectives below this count as this, so that an exact fit converges too."""
    memory: int = 30
    """How many steps L-BFGS remembers."""
    value: float = np.inf
    gradient: np.ndarray = field(default_factory=lambda: np.zeros(0))
    preconditioner: Preconditioner | None = None
    line: LineSearch | None = None
    moves: list[np.ndarray] = field(default_factory=list)
    changes: list[np.ndarray] = field(default_factory=list)
    """The last moves of the point, and the changes of the gradient that went with them."""
    distance: float = np.inf
    """sqrt(g' H^-1 g / objective), which is compared with `tol`."""
    history: list[float] = field(default_factory=list)
    status: str = "running"
    """Later "converged", "max_iter" or "stalled"."""
    is_stiff: bool = False
    """Whether outliers make some directions far more curved than the rest."""

    @property
    def trial(self) -> np.ndarray:
        return self.point + self.line.step * self.line.direction if self.line else self.point

    def tell(
        self, value: float, gradient: np.ndarray, preconditioner: Preconditioner | None
    ) -> bool:
        """Take the objective at `trial`, and say whether the point moved there."""
        line = self.line
        point = self.trial
        if line and not line.accepts(self.value, value, _dot(gradient, line.direction)):
            if line.has_stalled:
                self.status = "stalled"
            return False
        self._move(point, value, gradient, preconditioner)
        direction, step = self._direction(restart=preconditioner is not None)
        self._start_line_search(direction, _dot(gradient, direction), step)
        return True

    def restart(self, point: np.ndarray) -> None:
        """Go on from this point, with no memory of the steps so far."""
        self.point = point
        self.line = None
        self.moves, self.changes = [], []
        self.resume()

    def resume(self) -> None:
        self.status = "running" if len(self.history) <= self.max_iter else "max_iter"

    def l1_penalty(self, point: np.ndarray) -> float:
        return 0.0

    def steepest(self, point: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The shortest subgradient, given the gradient of the smooth part."""
        return gradient

    @property
    def unit(self) -> float:
        """The size of the objective, to which `tol` is relative."""
        return max(abs(self.value), self.floor, 1e-300)

    def _move(
        self,
        point: np.ndarray,
        value: float,
        gradient: np.ndarray,
        preconditioner: Preconditioner | None,
    ) -> None:
        if self.line:
            memory = self.memory if self.method == "lbfgs" else 1
            self.moves = [*self.moves, point - self.point][-memory:]
            self.changes = [*self.changes, gradient - self.gradient][-memory:]
        self.point = point
        self.value = value
        self.gradient = gradient
        self.preconditioner = preconditioner or self.preconditioner
        self.history.append(value)

    def _start_line_search(self, direction: np.ndarray, slope: float, step: float = 1.0) -> None:
        self.distance = float(np.sqrt(abs(slope) / self.unit))
        self.line = LineSearch(
            direction, slope, step, 0.2 if self.method == "cg" else 0.9, 0.0, slope
        )
        self.line.is_stiff = self.is_stiff
        if self.distance <= self.tol:
            self.status = "converged"
            if self.method == "newton":
                self.point = self.trial  # The last step is too small to need checking.
        elif len(self.history) > self.max_iter:
            self.status = "max_iter"

    def _solve(self, gradient: np.ndarray) -> np.ndarray:
        return self.preconditioner.solve(gradient) if self.preconditioner else gradient

    def _direction(self, restart: bool) -> tuple[np.ndarray, float]:
        """A direction of descent, and the step to try first."""
        if self.method == "lbfgs" and self.moves:
            return -two_loop(
                self.gradient, [*zip(self.moves, self.changes, strict=True)], self._solve
            ), 1.0
        steepest = -self._solve(self.gradient)
        if self.method == "newton" or self.line is None:
            return steepest, 1.0
        move = self.moves[-1]
        change = self.changes[-1]
        if self.method == "gd":  # Barzilai and Borwein's step.
            return steepest, _dot(move, change) / _dot(change, self._solve(change))
        if restart:
            return steepest, 1.0
        before = self.gradient - change
        beta = max(0.0, -_dot(steepest, change) / _dot(before, self._solve(before)))
        direction = steepest + beta * self.line.direction
        return (direction if _dot(direction, self.gradient) < 0 else steepest), self.line.step


def two_loop(
    gradient: np.ndarray,
    steps: list[tuple[np.ndarray, np.ndarray]],
    solve: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """L-BFGS's inverse Hessian, built on `solve` from some moves and changes, times the
    gradient."""
    pairs = [(s, y, curvature) for s, y in steps if (curvature := _dot(s, y)) > 0]
    if not pairs:
        return solve(gradient)
    vector = gradient.flatten()
    alphas = []
    for move, change, curvature in reversed(pairs):
        alphas.append(_dot(move, vector) / curvature)
        vector = blas.daxpy(change.ravel(), vector, a=-alphas[-1])
    _, change, curvature = pairs[-1]
    vector = solve(vector.reshape(gradient.shape)).ravel() * (
        curvature / _dot(change, solve(change))
    )
    for (move, change, curvature), alpha in zip(pairs, reversed(alphas), strict=True):
        vector = blas.daxpy(move.ravel(), vector, a=alpha - _dot(change, vector) / curvature)
    return vector.reshape(gradient.shape)


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.vdot(a, b))
