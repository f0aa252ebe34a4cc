"""Minimising a smooth function plus sum(l1 * |point|), with the interface of `Descent`.

"newton" minimises the quadratic model exactly, by coordinate descent (Lee, Sun and Saunders, 2014).
"lbfgs" moves within one orthant at a time (Andrew and Gao, 2007), on the free coordinates only.
"""

from dataclasses import dataclass, field

import numpy as np

from mapfit.core.jit import reordered
from mapfit.core.plain import plain
from mapfit.solvers.descent import MOST_TRIALS, SUFFICIENT, Descent, two_loop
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

    def tell(self, value: float, gradient: np.ndarray, fresh: Preconditioner | None) -> bool:
        line, point = self.line, self.trial
        value += float(np.vdot(self.l1, np.abs(point)))
        if line:
            promised = line.step * line.slope
            if not value <= self.value + SUFFICIENT * promised + ROUNDING * abs(self.value):
                excess = value - self.value - promised
                line.step *= (
                    min(max(-promised / (2 * excess), 0.1), 0.5) if excess < np.inf else 0.1
                )
                line.trials += 1
                self.status = "stalled" if line.trials >= MOST_TRIALS else self.status
                return False
        self._move(point, value, gradient, fresh)
        self._aim(*(self._newton() if self.method == "newton" else self._quasi_newton()))
        return True

    def steepest(self, point: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The shortest subgradient."""
        at_zero = gradient - np.clip(gradient, -self.l1, self.l1)
        return np.where(point == 0, at_zero, gradient + np.sign(point) * self.l1)

    def _newton(self) -> tuple[np.ndarray, float]:
        assert isinstance(self.preconditioner, Cholesky)
        hessian, start = self.preconditioner.matrix(), self.point.ravel()
        best = minimise_quadratic(
            hessian,
            self.gradient.ravel() - hessian @ start,
            self.l1.ravel(),
            start,
            self.tol**2 * self.unit,
        )
        direction = best.reshape(self.point.shape) - self.point
        change = np.abs(self.point + direction) - np.abs(self.point)
        return direction, float(np.vdot(self.gradient, direction) + np.vdot(self.l1, change))

    def _quasi_newton(self) -> tuple[np.ndarray, float]:
        assert isinstance(self.preconditioner, Diagonal)
        point, gradient, l1 = self.point.ravel(), self.gradient.ravel(), self.l1.ravel()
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
    hessian: np.ndarray, linear: np.ndarray, l1: np.ndarray, start: np.ndarray, slack: float
) -> np.ndarray:
    """The x that minimises x' H x / 2 + linear' x + l1' |x|, until a sweep gains under `slack` /
    100.

    Sweeps find the signs. Where columns are correlated they then crawl, so a linear solve follows.
    """

    def value(x: np.ndarray) -> float:
        return float(x @ (hessian @ x / 2 + linear) + l1 @ np.abs(x))

    x = start.copy()
    for _ in range(200):
        if _sweep(hessian, linear + hessian @ x, l1, x, slack / 1e4) < SWEEPS:
            break
        used = np.flatnonzero(x)
        slope = (linear + hessian @ x + l1 * np.sign(x))[used]
        step = -Cholesky.of(hessian[np.ix_(used, used)]).solve(slope)
        crossing = x[used] * step * l1[used] < 0
        first = np.min(-x[used][crossing] / step[crossing], initial=1.0)
        candidates = [x]
        for length in np.geomspace(max(first, 1e-300), 1.0, 4):
            moved = x.copy()
            moved[used] += length * step
            candidates.append(moved * (moved * x * l1 >= 0))
        x = min(candidates, key=value)
    return x


@reordered
def _sweep(
    hessian: np.ndarray, slope: np.ndarray, l1: np.ndarray, x: np.ndarray, enough: float
) -> int:
    """Coordinate descent in place. Returns the sweeps that gained more than `enough`."""
    for sweep in range(SWEEPS):
        gained = 0.0
        for j in range(len(x)):
            pull = hessian[j, j] * x[j] - slope[j]
            moved = (pull - min(max(pull, -l1[j]), l1[j])) / hessian[j, j]
            change = moved - x[j]
            if change != 0:
                x[j] = moved
                gained += hessian[j, j] * change * change
                for other in range(len(x)):
                    slope[other] += hessian[j, other] * change
        if gained <= enough:
            return sweep
    return SWEEPS
