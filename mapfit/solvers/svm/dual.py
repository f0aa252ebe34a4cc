"""The dual problem of a support vector machine, solved by block SMO.

    minimise  beta' K beta / 2 - target' beta   with  sum(beta) = 0,  lower <= beta <= upper

For classification, target is the label (+1 or -1) and beta is label * alpha. Each row has a slope,
target - K beta. The solution is optimal when no row that may rise has a higher slope than a row
that may fall; the largest such difference is the gap, LIBSVM's stopping measure.

Each pass takes the worst violators as a working set, runs SMO on their kernel block, and updates
the other slopes with one kernel product. It computes in float32 where the error allows, and checks
the final gap in float64.
"""

from dataclasses import dataclass

import numpy as np

from mapfit.solvers.svm import smo
from mapfit.solvers.svm.kernels import Space, block_room

WORKING_SET = 2048
KEPT = WORKING_SET // 4
"""Free rows that stay from one working set to the next, which stops them zigzagging."""
AIM = 0.7
"""Descent aims this far below `tol`, to leave room for rounding error."""
FLOAT32_GAP = 1e-4
"""Below this gap, float32 may step back and forth for ever."""
BLOCK_PROGRESS = 0.1
"""A block is solved until its gap is this share of the whole problem's."""


@dataclass(frozen=True)
class Problem:
    space: Space
    rows: np.ndarray
    """The row of `space` behind each variable."""
    target: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def slopes(self, beta: np.ndarray, at: np.ndarray | slice, exact: bool = True) -> np.ndarray:
        used = np.flatnonzero(beta)
        return self.target[at] - self.pull(at, used, beta[used], exact)

    def pull(
        self, at: np.ndarray | slice, of: np.ndarray, amounts: np.ndarray, exact: bool
    ) -> np.ndarray:
        """K(at, of) @ amounts, with the signs alternating so that float32 sums stay small."""
        is_up = amounts > 0
        turns = np.where(
            is_up,
            np.cumsum(is_up) / max(is_up.sum(), 1),
            np.cumsum(~is_up) / max((~is_up).sum(), 1),
        )
        order = np.argsort(turns, kind="stable")
        targets = self.rows[at]
        spread: np.ndarray | slice = slice(None)
        if len(self.rows) > self.space.size:  # Variables that share a row share its product.
            is_wanted = np.bincount(targets, minlength=self.space.size) > 0
            targets, spread = np.flatnonzero(is_wanted), np.cumsum(is_wanted)[targets] - 1
        return self.space.times(targets, self.rows[of[order]], amounts[order], exact)[spread]

    def solution(self, beta: np.ndarray, slopes: np.ndarray, steps: int) -> "Solution":
        rises, falls = beta < self.upper, beta > self.lower
        highest, lowest = _extremes(slopes, rises, falls)
        free = slopes[rises & falls]
        ends = [end for end in (highest, lowest) if np.isfinite(end)]
        bias = np.mean(free if len(free) else ends or [0.0])
        objective = -0.5 * float(beta @ (self.target + slopes))
        return Solution(beta, float(bias), highest, lowest, objective, steps)


@dataclass(frozen=True)
class Solution:
    beta: np.ndarray
    bias: float
    highest: float
    """The highest slope among rows that may rise."""
    lowest: float
    """The lowest slope among rows that may fall."""
    objective: float
    steps: int

    @property
    def gap(self) -> float:
        return max(self.highest - self.lowest, 0.0)


def solve(problem: Problem, start: np.ndarray, tol: float, max_steps: int) -> Solution:
    """Solve from a feasible start. The gap holds in float64, and exceeds `tol` only on giving
    up."""
    beta, everything = start.copy(), slice(None)
    largest = float((problem.upper - problem.lower).max(initial=0))
    error = problem.space.float32_error
    steps = 0
    if problem.space.steering_error * largest <= max(tol, 1e-3):
        slopes = problem.slopes(beta, everything, exact=False)
        for _ in range(3 if AIM * tol >= FLOAT32_GAP else 1):
            goal, limit = max(AIM * tol, FLOAT32_GAP), (max_steps - steps) // 2
            steps += _descend(problem, beta, slopes, goal, limit, exact=False)
            _correct(problem, beta, slopes, doubt=tol + 8 * error * np.linalg.norm(beta))
            solution = problem.solution(beta, slopes, steps)
            if solution.gap <= tol:
                return solution
    slopes = problem.slopes(beta, everything)
    for _ in range(3):
        steps += _descend(problem, beta, slopes, AIM * tol, max_steps - steps, exact=True)
        slopes = problem.slopes(beta, everything)
        solution = problem.solution(beta, slopes, steps)
        if solution.gap <= tol or steps >= max_steps:
            break
    return solution


def _extremes(slopes: np.ndarray, rises: np.ndarray, falls: np.ndarray) -> tuple[float, float]:
    highest = np.where(rises, slopes, -np.inf).max(initial=-np.inf)
    return float(highest), float(np.where(falls, slopes, np.inf).min(initial=np.inf))


def _correct(problem: Problem, beta: np.ndarray, slopes: np.ndarray, doubt: float) -> None:
    """Recompute in float64 every slope that could decide the gap if it were `doubt` off."""
    rises, falls = beta < problem.upper, beta > problem.lower
    highest, lowest = _extremes(slopes, rises, falls)
    near = np.flatnonzero(rises & (slopes > highest - doubt) | falls & (slopes < lowest + doubt))
    exact = problem.slopes(beta, near)
    if np.abs(exact - slopes[near]).max(initial=0) > doubt / 4:
        slopes[:] = problem.slopes(beta, slice(None))
    slopes[near] = exact


def _descend(
    problem: Problem, beta: np.ndarray, slopes: np.ndarray, tol: float, max_steps: int, exact: bool
) -> int:
    """Update `beta` and `slopes` in place until the gap is at most `tol`. Returns the steps.

    Rows that are far from violating are set aside with the beta of that moment, and their slopes
    catch up in one product when the other rows are done.
    """
    active, working = np.arange(len(beta)), np.zeros(0, np.int64)
    aside: list[tuple[np.ndarray, np.ndarray]] = []
    steps, stuck = 0, 0
    far = np.ptp(problem.target) if len(beta) else 0.0
    room = block_room(min(len(beta), WORKING_SET))
    rng = np.random.default_rng(0)
    while True:
        slope = slopes[active]
        rising = np.where(beta[active] < problem.upper[active], slope, -np.inf)
        falling = np.where(beta[active] > problem.lower[active], slope, np.inf)
        highest, lowest = rising.max(initial=-np.inf), falling.min(initial=np.inf)
        gap = highest - lowest
        if not gap > tol or steps >= max_steps or stuck > 1:
            if not aside:
                return steps
            for group, then in aside:
                moved = np.flatnonzero(beta != then)
                slopes[group] -= problem.pull(group, moved, (beta - then)[moved], exact)
            active, aside, stuck = np.arange(len(beta)), [], 0
            continue

        needed = (rising >= lowest) | (falling <= highest)
        if len(active) > WORKING_SET and needed.sum() < 0.8 * len(active):
            aside.append((active[~needed], beta.copy()))
            working = working[np.isin(working, active[needed], kind="table")]
            active, rising, falling = active[needed], rising[needed], falling[needed]

        middle = float(np.median(slopes[working])) if len(working) else (highest + lowest) / 2
        rising, falling = rising - middle, middle - falling
        if gap >= far and not stuck:
            # Far from the optimum the worst violators are alike, and a block of them overshoots.
            draws = rng.random(len(active))
            rising, falling = (np.where(side > 0, draws, side) for side in (rising, falling))
        working = _working_set(active, rising, falling, working)
        block, before = problem.space.block(problem.rows[working], exact, room), beta[working]
        after, lower, upper = before.copy(), problem.lower[working], problem.upper[working]
        whole = len(working) == len(active)
        goal = tol / 2 if whole else max(tol / 2, BLOCK_PROGRESS * gap)
        limit = min(max_steps - steps, max_steps if whole else 20 * WORKING_SET)
        centred = slopes[working] - (highest + lowest) / 2
        taken = smo.optimise(block, centred, after, lower, upper, goal, limit)
        steps += taken
        beta[working] = after
        changed = after != before
        stuck = 0 if changed.any() else stuck + 1
        change = (after - before)[changed]
        slopes[active] -= problem.pull(active, working[changed], change, exact)
        working = working[(after > lower) & (after < upper)][:KEPT]


def _working_set(
    active: np.ndarray, rising: np.ndarray, falling: np.ndarray, kept: np.ndarray
) -> np.ndarray:
    """The worst violators among the rows that may rise and that may fall, then the kept rows."""
    if len(active) <= WORKING_SET:
        return active
    half, taken = (WORKING_SET - len(kept)) // 2, np.searchsorted(active, kept)
    chosen = np.zeros(len(active), bool)
    for violation in (rising, falling):
        violation[taken] = -np.inf
        chosen[np.argpartition(-violation, half)[:half]] = True
    chosen[taken] = False
    return np.concatenate([active[chosen], kept])
