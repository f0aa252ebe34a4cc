"""Minimising a smooth function plus sum(l1 * |point|), with the interface of `Descent`.

"newton" minimises the quadratic model exactly, by coordinate descent (Lee, Sun and Saunders, 2014).
"lbfgs" moves within one orthant at a time (Andrew and Gao, 2007), on the free coordinates only.
"""

from dataclasses import dataclass, field

import numpy as np

from mapfit.core.jit import reordered
from mapfit.core.plain import plain
from mapfit.solvers.descent import ARMIJO, Descent, two_loop
from mapfit.solvers.preconditioners import Cholesky, Diagonal, Preconditioner

SWEEPS = 20
ROUNDING = 1e-13


@plain("proximal")
@dataclass
class Proximal(Descent):
    l1: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @property
    def trial(self) -> np.ndarray:
        point = super().trial
        return point if self.method == "newton" else point * (point * self.point * self.l1 >= 0)

    def tell(
        self, value: float, gradient: np.ndarray, preconditioner: Preconditioner | None
    ) -> bool:
        line = self.line
        point = self.trial
        value += self.l1_penalty(point)
        if line and self.is_stiff:
            # Backtracking would stop short of an outlier's loss, and never learn its curvature.
            slope = np.vdot(gradient + np.sign(point) * self.l1, line.direction * (point != 0))
            if not line.accepts(self.value, value, float(slope)):
                self.status = "stalled" if line.has_stalled else self.status
                return False
        elif line:
            predicted = line.step * line.slope
            if not value <= self.value + ARMIJO * predicted + ROUNDING * abs(self.value):
                excess = value - self.value - predicted
                line.step *= (
                    min(max(-predicted / (2 * excess), 0.1), 0.5) if excess < np.inf else 0.1
                )
                line.trials += 1
                self.status = "stalled" if line.has_stalled else self.status
                return False
        self._move(point, value, gradient, preconditioner)
        self._start_line_search(
            *(self._newton() if self.method == "newton" else self._quasi_newton())
        )
        return True

    def l1_penalty(self, point: np.ndarray) -> float:
        return float(np.vdot(self.l1, np.abs(point)))

    def steepest(self, point: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        at_zero = gradient - np.clip(gradient, -self.l1, self.l1)
        return np.where(point == 0, at_zero, gradient + np.sign(point) * self.l1)

    def _newton(self) -> tuple[np.ndarray, float]:
        assert isinstance(self.preconditioner, Cholesky)
        best = minimise_quadratic(
            self.preconditioner.matrix(),
            self.gradient.ravel(),
            self.l1.ravel(),
            self.point.ravel(),
            self.tol**2 * self.unit,
            self.is_stiff,
        )
        direction = best.reshape(self.point.shape) - self.point
        change = np.abs(self.point + direction) - np.abs(self.point)
        return direction, float(np.vdot(self.gradient, direction) + np.vdot(self.l1, change))

    def _quasi_newton(self) -> tuple[np.ndarray, float]:
        assert isinstance(self.preconditioner, Diagonal)
        point = self.point.ravel()
        gradient = self.gradient.ravel()
        l1 = self.l1.ravel()
        free = np.flatnonzero((point != 0) | (np.abs(gradient) > l1))
        sign = np.sign(np.where(point[free] != 0, point[free], -gradient[free]))
        slope = gradient[free] + sign * l1[free]
        pairs = [
            (s.ravel()[free], y.ravel()[free])
            for s, y in zip(self.moves, self.changes, strict=True)
        ]
        step = -two_loop(slope, pairs, Diagonal(self.preconditioner.diagonal.ravel()[free]).solve)
        step[(point[free] == 0) & (step * sign * l1[free] < 0)] = 0
        direction = np.zeros(point.size)
        direction[free] = step
        return direction.reshape(self.point.shape), float(slope @ step)


def minimise_quadratic(
    hessian: np.ndarray,
    gradient: np.ndarray,
    l1: np.ndarray,
    start: np.ndarray,
    tolerance: float,
    is_stiff: bool,
) -> np.ndarray:
    """The x that minimises d' H d / 2 + gradient' d + l1' |x|, where d = x - start, to within
    about `tolerance`.

    Coordinate descent finds the signs. It is slow where columns are correlated, and can seem to
    have finished where the Hessian is stiff, so a linear solve follows.
    """

    def value(x: np.ndarray) -> float:
        move = x - start
        return float(move @ (hessian @ move / 2 + gradient) + l1 @ (np.abs(x) - np.abs(start)))

    x = start.copy()
    for _ in range(20 if is_stiff else 200):
        before = value(x)
        sweeps = _sweep(hessian, gradient + hessian @ (x - start), l1, x, tolerance / 1e4)
        if sweeps < SWEEPS and not is_stiff:
            break
        active = np.flatnonzero(x)
        if not len(active):
            break
        slope = (gradient + hessian @ (x - start) + l1 * np.sign(x))[active]
        step = -Cholesky.of(hessian[np.ix_(active, active)], is_stiff).solve(slope)
        crossing = x[active] * step * l1[active] < 0
        first = np.min(-x[active][crossing] / step[crossing], initial=1.0)
        candidates = [x]
        for length in np.geomspace(max(first, 1e-300), 1.0, 4):
            moved = x.copy()
            moved[active] += length * step
            candidates.append(moved * (moved * x * l1 >= 0))
        x = min(candidates, key=value)
        if is_stiff and before - value(x) <= tolerance / 1e4:
            break
    return x


@reordered
def _sweep(
    hessian: np.ndarray, slope: np.ndarray, l1: np.ndarray, x: np.ndarray, min_gain: float
) -> int:
    """Coordinate descent in place. Returns how many sweeps gained more than `min_gain`."""
    for sweep in range(SWEEPS):
        gained = 0.0
        for j in range(len(x)):
            target = hessian[j, j] * x[j] - slope[j]
            moved = (target - min(max(target, -l1[j]), l1[j])) / hessian[j, j]
            change = moved - x[j]
            if change != 0:
                x[j] = moved
                gained += hessian[j, j] * change * change
                for other in range(len(x)):
                    slope[other] += hessian[j, other] * change
        if gained <= min_gain:
            return sweep
    return SWEEPS
