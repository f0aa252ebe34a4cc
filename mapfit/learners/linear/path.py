"""Many generalised linear models in the same rounds, each starting from a nearby solution."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mapfit.core.plain import plain
from mapfit.core.rounds import BatchedMapper, Round
from mapfit.driver.job import Job
from mapfit.learners.batched_fit import Grid, TrainingCells, attempt, fold_totals
from mapfit.mappers import glm
from mapfit.reducers import add
from mapfit.solvers.glm.losses import Squared
from mapfit.solvers.glm.solver import GlmSolver
from mapfit.solvers.glm.sums import Sums
from mapfit.solvers.preconditioners import Cholesky

START_PER_COEFFICIENT = 400
WARM_TOL = 1e-5
WARM_RESIDUE = 1e-3
"""A bound on the square of a coefficient that the stopping test cannot tell from zero."""
ROUND_BYTES = 1 << 28


@dataclass(frozen=True)
class _Run:
    """One estimator on some rows: its problems, and a fit of each."""

    problems: list[Any]
    fits: list[GlmSolver]

    @classmethod
    def of(cls, job: Job, estimator: Any, cells: Sequence[int] | None, sums: Any) -> "_Run":
        """`sums` is from `fold_totals`. A column that only test rows fill keeps a weight of 0."""
        totals, nonzero = sums
        problems = estimator._problems(job, totals)
        fits = [estimator._prepare(job, problem, cells) for problem in problems]
        for fit in fits:
            fit.objective.is_free[:-1] &= nonzero > 0
        return cls(problems, fits)


def fit_paths(job: Job, estimators: list[Any], folds: TrainingCells) -> Grid:
    """Where it is safe, an estimator is first fitted to all rows, and its folds go on from there.
    They then share the work of their first round."""
    wholes = [attempt(_Run.of, job, one, None, *fold_totals(job, [None])) for one in estimators]
    if list(folds) == [None]:
        start_from_shards(job, _fits(wholes))
        grid = [[whole] for whole in wholes]
    else:
        leaders = {
            number: whole
            for number, whole in enumerate(wholes)
            if isinstance(whole, _Run) and _forgets_its_start(job, estimators[number], whole)
        }
        leading = _fits([*leaders.values()])
        for fit in leading:
            fit.descent.tol = 1e-3  # The folds' optima lie about this far from the whole's.
        start_from_shards(job, leading)
        _drive(job, leading)
        sides = list(zip(folds, fold_totals(job, folds), strict=True))
        grid = [[attempt(_Run.of, job, one, *side) for side in sides] for one in estimators]
        for number, whole in leaders.items():
            for run in grid[number]:
                for fit, leader in zip(_fits([run]), whole.fits, strict=False):
                    if leader.descent.status == "converged":
                        start = fit.objective.frame.from_raw(leader.coef)
                        fit.descent.point = start * fit.objective.is_free[:, None]
    _drive(job, _fits([run for row in grid for run in row]))
    return [
        [one._fitted(run.problems, run.fits) if isinstance(run, _Run) else run for run in row]
        for one, row in zip(estimators, grid, strict=True)
    ]


@plain("glm_rounds")
@dataclass
class GlmRounds:
    """Asks for a fit's sums as rounds. Fits that are driven together share each pass."""

    fit: GlmSolver

    @property
    def progress(self) -> str:
        return self.fit.progress

    def ask(self) -> Round[Any] | None:
        request = self.fit.request()
        return None if request is None else Round(BatchedMapper(glm.sums, request), add)

    def tell(self, sums: Sums) -> None:
        self.fit.tell(sums)


def start_from_shards(job: Job, fits: list[GlmSolver]) -> None:
    """Start at the average of the shards' own solutions, which saves about half of the rounds."""
    rows = job.profile.rows
    shards = len(job.shards)
    size = max((fit.descent.point.size for fit in fits), default=0)
    least = max(2 * glm.ROWS_PER_COEFFICIENT * size, 2_000)
    per_shard = max(START_PER_COEFFICIENT * size // shards, least)
    fits = [fit for fit in fits if fit.descent.method == "newton"]
    fits = [fit for fit in fits if not isinstance(fit.objective.loss, Squared)]
    if not (fits and rows >= per_shard * shards / 2 and job.profile.is_mixed):
        return
    fits.sort(key=lambda fit: -fit.objective.penalty)
    stride = max(1, rows // (per_shard * shards))
    mapper = functools.partial(glm.local_solutions, fits, stride, job.profile.totals.weight)
    for fit, total in zip(fits, job.run(mapper, name="solving each shard") or (), strict=False):
        if total:
            hessian, weighted_sum, cold = total
            fit.cold_start = fit.descent.point, cold
            # This leaves at zero what the samples say nothing about, such as a rare category.
            ridge = 1e-5 * hessian[-1, -1] * np.eye(len(hessian))
            fit.descent.point = Cholesky.of(hessian + ridge).solve(weighted_sum)


def _forgets_its_start(job: Job, estimator: Any, whole: _Run) -> bool:
    """Whether a fold may start from the fit to all rows without leaking its test rows.

    A coefficient that only test rows determine must return to zero. That takes a tight tolerance,
    and a penalty that is strong enough to matter at that tolerance.
    """
    penalty_matters = (
        estimator.tol**2 * job.profile.totals.weight < WARM_RESIDUE * whole.problems[0].penalty
    )
    return estimator.tol <= WARM_TOL and penalty_matters


def _fits(runs: list[_Run | Exception]) -> list[GlmSolver]:
    return [fit for run in runs if isinstance(run, _Run) for fit in run.fits]


def _drive(job: Job, fits: list[GlmSolver]) -> None:
    """Advance the fits in place, as many at a time as keep a round's result small."""
    sizes = [
        fit.descent.point.size * (40 if fit.curvature == "diagonal" else fit.descent.point.size)
        for fit in fits
    ]
    step = max(1, ROUND_BYTES // (8 * max(sizes, default=1)))
    for at in range(0, len(fits), step):
        batch = fits[at : at + step]
        for fit, driven in zip(batch, job.drive([GlmRounds(fit) for fit in batch]), strict=True):
            vars(fit).update(vars(driven.fit))  # A resumed fit is a new object.
