"""The dual problem of a support vector machine, solved by block SMO.

    maximise  target' beta - beta' K beta / 2   with  sum(beta) = 0,  lower <= beta <= upper

For classification, target is the label (+1 or -1) and beta is label * alpha. The gradient is
target - K beta. The solution is optimal when no variable that may rise has a higher gradient than
one that may fall; the largest such difference is the KKT gap, LIBSVM's stopping measure.

Each pass takes the worst violators as a working set, runs SMO on their kernel block, and updates
the gradient with one kernel product. It computes in float32 where the error allows, and checks
the final gap in float64.
"""

from dataclasses import dataclass, field

import numpy as np

from mapfit.core.plain import plain
from mapfit.solvers.svm import smo
from mapfit.solvers.svm.kernels import KernelMatrix

WORKING_SET = 2048
KEPT = WORKING_SET // 4
"""Free variables that stay from one working set to the next, which stops them zigzagging."""
TOL_SHARE = 0.7
"""The passes aim at this share of `tol`, to leave a margin for rounding error."""
FLOAT32_GAP = 1e-4
"""Below this gap, float32 may step back and forth for ever."""
BLOCK_PROGRESS = 0.1
"""A block is solved until its gap is this share of the whole problem's."""
ATTEMPTS = 3
"""How often the passes may start again in one precision, when the float64 check fails."""
STEP_VALUES = 1 << 33
"""A larger kernel product is computed in parts, between which the solver can be saved."""


@dataclass(frozen=True)
class DualProblem:
    """Each array has one entry for each variable."""

    matrix: KernelMatrix
    rows: np.ndarray
    """The variable's row in `matrix`, and in the table of all machines' multipliers."""
    columns: np.ndarray
    """Its column in that table."""
    target: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@plain("gradient_update")
@dataclass
class GradientUpdate:
    """gradient[variables] -= (K(targets, sources) @ coefs)[places]"""

    variables: np.ndarray
    places: np.ndarray
    targets: np.ndarray
    sources: np.ndarray
    coefs: np.ndarray
    exact: bool


@plain("dual_result")
@dataclass(frozen=True)
class DualResult:
    bias: float
    highest: float
    """The highest gradient among variables that may rise."""
    lowest: float
    """The lowest gradient among variables that may fall."""
    objective: float
    """Negated, as LIBSVM reports it."""
    steps: int


@plain("block_smo")
@dataclass
class BlockSMO:
    """A solve, as a state that can be saved after any `step`. Its `result` holds in float64, and
    has a gap above `tol` only if the solver gave up."""

    beta: np.ndarray
    gradient: np.ndarray
    """Right for the active variables, once all `pending` updates have been applied."""
    tol: float
    max_steps: int
    exact: bool
    """Whether the passes compute in float64."""
    stage: str = "optimise"
    """Then "compare" (float32 with float64) and "certify", which ends the solve or starts again."""
    pending: list[GradientUpdate] = field(default_factory=list)
    active: np.ndarray = field(default_factory=lambda: np.arange(0))
    shrunk: list[list[np.ndarray]] = field(default_factory=list)
    """Groups of inactive variables, each with the beta for which its gradient is right."""
    working: np.ndarray = field(default_factory=lambda: np.arange(0))
    float32_gradient: np.ndarray | None = None
    attempts: int = 0
    steps: int = 0
    step_limit: int = 0
    idle_passes: int = 0
    random_draws: int = 0
    result: DualResult | None = None

    @classmethod
    def start(
        cls, problem: DualProblem, beta: np.ndarray, tol: float, max_steps: int
    ) -> "BlockSMO":
        """`beta` must be feasible. With `max_steps=0`, the solver only measures its gap."""
        largest = float((problem.upper - problem.lower).max(initial=0))
        allows_float32 = problem.matrix.typical_float32_error * largest <= max(tol, 1e-3)
        solver = cls(beta, np.empty(len(beta)), tol, max_steps, not (max_steps and allows_float32))
        solver._recompute(problem, solver.exact)
        solver._begin_attempt()
        solver.stage = "optimise" if max_steps else "certify"
        return solver

    def is_waiting(self, budget: float) -> bool:
        """Whether its next step is a product of more than `budget` kernel values."""
        return any(len(one.targets) * len(one.sources) > budget for one in self.pending[:1])

    def apply(self, product: np.ndarray) -> None:
        """Take the kernel product of the first pending update."""
        update = self.pending.pop(0)
        self.gradient[update.variables] -= product[update.places]

    def step(self, problem: DualProblem, buffer: np.ndarray) -> None:
        """Compute one kernel product, or one pass. `buffer` is from `kernels.block_buffer`."""
        if self.pending:
            first = self.pending[0]
            count = max(WORKING_SET, STEP_VALUES // len(first.targets))
            sources, coefs = first.sources[:count], first.coefs[:count]
            self.apply(problem.matrix.product(first.targets, sources, coefs, first.exact))
            if len(first.sources) > count:
                first.sources, first.coefs = first.sources[count:], first.coefs[count:]
                self.pending.insert(0, first)
        elif self.stage == "optimise":
            self._optimise(problem, buffer)
        elif self.stage == "compare":
            error = np.abs(self.gradient - self.float32_gradient).max(initial=0)
            if error > self._float32_margin(problem) / 4:
                self._recompute(problem)
            self.float32_gradient = None
            self.stage = "certify"
        else:
            self._certify(problem)

    def _begin_attempt(self) -> None:
        self.stage = "optimise"
        self.attempts += 1
        self.active = np.arange(len(self.beta))
        self.working = np.arange(0)
        self.idle_passes = self.random_draws = 0
        # Float32 may use only half of the remaining steps, so that float64 can finish.
        self.step_limit = self.max_steps if self.exact else (self.steps + self.max_steps) // 2

    def _optimise(self, problem: DualProblem, buffer: np.ndarray) -> None:
        """One pass: shrink the active set, choose a working set, and run SMO on it."""
        rising, falling = self._movable_gradients(problem, self.active)
        highest, lowest = rising.max(initial=-np.inf), falling.min(initial=np.inf)
        gap = highest - lowest
        tol = max(TOL_SHARE * self.tol, 0 if self.exact else FLOAT32_GAP)
        if not gap > tol or self.steps >= self.step_limit or self.idle_passes > 1:
            self._end_passes(problem)
            return

        active, working = self.active, self.working
        may_violate = (rising >= lowest) | (falling <= highest)
        if len(active) > WORKING_SET and may_violate.sum() < 0.8 * len(active):
            self.shrunk.append([active[~may_violate], self.beta.copy()])
            self.active = active = active[may_violate]
            working = working[np.isin(working, active, kind="table")]
            rising, falling = rising[may_violate], falling[may_violate]

        midpoint = (highest + lowest) / 2
        bias = float(np.median(self.gradient[working])) if len(working) else midpoint
        violations = [rising - bias, bias - falling]
        if gap >= np.ptp(problem.target) and not self.idle_passes:
            # Far from the optimum the worst violators are alike, and a block of them overshoots.
            # A random choice of violators does better.
            random = np.random.Generator(np.random.PCG64(0).advance(self.random_draws))
            draws = random.random(len(active))
            self.random_draws += len(active)
            violations = [np.where(side > 0, draws, side) for side in violations]
        working = _working_set(active, violations, working)

        limit = self.step_limit - self.steps
        block_tol = tol / 2
        if len(working) < len(active):
            limit = min(limit, 20 * WORKING_SET)
            block_tol = max(block_tol, BLOCK_PROGRESS * gap)
        block = problem.matrix.block(problem.rows[working], self.exact, buffer)
        beta = self.beta[working]
        lower, upper = problem.lower[working], problem.upper[working]
        centred = self.gradient[working] - midpoint
        self.steps += smo.optimise(block, centred, beta, lower, upper, block_tol, limit)
        change = beta - self.beta[working]
        self.beta[working] = beta
        moved = np.flatnonzero(change)
        self.idle_passes = 0 if len(moved) else self.idle_passes + 1
        self._queue(problem, active, working[moved], change[moved], self.exact)
        self.working = working[(beta > lower) & (beta < upper)][:KEPT]

    def _end_passes(self, problem: DualProblem) -> None:
        """The active variables are done. Bring back the shrunk ones, or else check in float64."""
        if self.shrunk:
            for group, earlier in self.shrunk:
                moved = np.flatnonzero(self.beta != earlier)
                self._queue(problem, group, moved, (self.beta - earlier)[moved], self.exact)
            self.active = np.arange(len(self.beta))
            self.shrunk = []
            self.idle_passes = 0
        elif self.exact:
            self._recompute(problem)
            self.stage = "certify"
        else:  # Only gradients within the margin of an extreme could decide the gap.
            margin = self._float32_margin(problem)
            rising, falling = self._movable_gradients(problem, slice(None))
            is_near = rising > rising.max(initial=-np.inf) - margin
            is_near |= falling < falling.min(initial=np.inf) + margin
            self.float32_gradient = self.gradient.copy()
            self._recompute(problem, variables=np.flatnonzero(is_near))
            self.stage = "compare"

    def _certify(self, problem: DualProblem) -> None:
        rising, falling = self._movable_gradients(problem, slice(None))
        highest, lowest = float(rising.max(initial=-np.inf)), float(falling.min(initial=np.inf))
        gives_up = self.exact and (self.attempts == ATTEMPTS or self.steps >= self.max_steps)
        if highest - lowest <= self.tol or gives_up:
            free = self.gradient[(self.beta < problem.upper) & (self.beta > problem.lower)]
            ends = [end for end in (highest, lowest) if np.isfinite(end)]
            bias = float(np.mean(free if len(free) else ends or [0.0]))
            objective = -0.5 * float(self.beta @ (problem.target + self.gradient))
            self.result = DualResult(bias, highest, lowest, objective, self.steps)
            return
        if not self.exact and (self.attempts == ATTEMPTS or TOL_SHARE * self.tol < FLOAT32_GAP):
            self.exact = True
            self.attempts = 0
            self._recompute(problem)
        self._begin_attempt()

    def _movable_gradients(
        self, problem: DualProblem, variables: np.ndarray | slice
    ) -> tuple[np.ndarray, np.ndarray]:
        """The gradient twice: with -inf where beta cannot rise, and inf where it cannot fall."""
        beta, gradient = self.beta[variables], self.gradient[variables]
        rising = np.where(beta < problem.upper[variables], gradient, -np.inf)
        return rising, np.where(beta > problem.lower[variables], gradient, np.inf)

    def _float32_margin(self, problem: DualProblem) -> float:
        return self.tol + 8 * problem.matrix.float32_error * float(np.linalg.norm(self.beta))

    def _recompute(
        self, problem: DualProblem, exact: bool = True, variables: np.ndarray | None = None
    ) -> None:
        """Compute the gradient afresh, by default for all variables."""
        variables = np.arange(len(self.beta)) if variables is None else variables
        self.gradient[variables] = problem.target[variables]
        support = np.flatnonzero(self.beta)
        self._queue(problem, variables, support, self.beta[support], exact)

    def _queue(
        self,
        problem: DualProblem,
        variables: np.ndarray,
        moved: np.ndarray,
        change: np.ndarray,
        exact: bool,
    ) -> None:
        """Queue the update of some variables' gradient for a `change` in the `moved` ones."""
        if not (len(variables) and len(moved)):
            return
        # Interleaving the positive terms with the negative ones keeps float32 sums small.
        is_up = change > 0
        up, down = (np.cumsum(side) / max(side.sum(), 1) for side in (is_up, ~is_up))
        order = np.argsort(np.where(is_up, up, down), kind="stable")
        targets = problem.rows[variables]
        places = np.arange(len(targets))
        if len(problem.rows) > problem.matrix.size:  # Variables that share a row share its product.
            is_target = np.bincount(targets) > 0
            places = np.cumsum(is_target)[targets] - 1
            targets = np.flatnonzero(is_target)
        sources = problem.rows[moved[order]]
        self.pending.append(
            GradientUpdate(variables, places, targets, sources, change[order], exact)
        )


def _working_set(active: np.ndarray, violations: list[np.ndarray], kept: np.ndarray) -> np.ndarray:
    """The worst violators among the variables that may rise and that may fall, then the kept."""
    if len(active) <= WORKING_SET:
        return active
    half = (WORKING_SET - len(kept)) // 2
    taken = np.searchsorted(active, kept)
    chosen = np.zeros(len(active), bool)
    for violation in violations:
        violation[taken] = -np.inf
        chosen[np.argpartition(-violation, half)[:half]] = True
    chosen[taken] = False
    return np.concatenate([active[chosen], kept])
