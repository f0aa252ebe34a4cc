"""Fitting many of mapfit's estimators to many sets of cells of one job, in shared rounds."""

import copy
import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mapfit.core.errors import InputError
from mapfit.core.rounds import Round, together
from mapfit.data.shard import Shard
from mapfit.learners import glm
from mapfit.learners.base import Estimator, Fitted
from mapfit.learners.job import Job
from mapfit.learners.linear import LinearRegression
from mapfit.learners.profile import Totals
from mapfit.learners.svm import GATHER_BYTES, Machine
from mapfit.mappers.glm import cell_factors
from mapfit.reducers import add
from mapfit.solvers.glm.fit import Fit
from mapfit.solvers.svm.trainer import Trainer
from mapfit.tuning import machines

Sides = Sequence[Sequence[int] | None]
"""The cells that each split trains on. None stands for all the job's rows."""
Grid = list[list[Fitted | Exception]]
"""For each estimator, a result for each split."""
WARM_TOL = 1e-5
ROUND_BYTES = 1 << 28


@dataclass(frozen=True)
class Trained:
    estimator: Any
    """Fitted, or the exception that stopped it."""
    seconds: float


def can_share_folds(job: Job, estimator: Estimator) -> bool:
    """Whether a fit to some cells of this job is the one that a job of only those rows would
    give."""
    encoding = job.encoding
    if job.profile.imputed or encoding.scaling.scale is not None or encoding.vocabularies:
        return False
    method = _method(job, estimator)
    if method is _machines:
        return getattr(estimator, "gamma", None) != "scale" and not encoding.categories
    # A category that training lacks is an unknown one only if a penalty holds its weight at zero.
    is_penalised = getattr(estimator, "alpha", 1 / getattr(estimator, "C", np.inf)) > 0
    return method is not _one_by_one and (is_penalised or not encoding.categories)


def train(job: Job, estimators: Sequence[Estimator], sides: Sides) -> list[list[Trained]]:
    """Estimators that were fitted together share their time equally."""
    groups: dict[Any, list[int]] = {}
    for number, estimator in enumerate(estimators):
        method = _method(job, estimator)
        groups.setdefault((method, number if method is _one_by_one else None), []).append(number)
    results: dict[int, list[Trained]] = {}
    for (method, _), numbers in groups.items():
        began, group = time.perf_counter(), [estimators[number] for number in numbers]
        grid = method(job, group, sides)
        seconds = (time.perf_counter() - began) / len(group) / len(sides)
        for number, row in zip(numbers, grid, strict=True):
            results[number] = [
                Trained(_kept(job, estimators[number], fitted), seconds) for fitted in row
            ]
    return [results[number] for number in range(len(estimators))]


def attempt(work: Callable[..., Any], *arguments: Any) -> Any:
    """The result, or the exception by which a candidate failed. A failure of the engine is
    raised."""
    try:
        return work(*arguments)
    except (InputError, ArithmeticError, np.linalg.LinAlgError) as error:
        return error


def _kept(job: Job, estimator: Estimator, fitted: Fitted | Exception) -> Any:
    if isinstance(fitted, Exception):
        return fitted
    (own := copy.copy(estimator))._keep(job, fitted)
    return own


def _method(job: Job, estimator: Estimator) -> Callable[[Job, list[Any], Sides], Grid]:
    if isinstance(estimator, LinearRegression) and estimator._takes_factors(job):
        return _least_squares
    if isinstance(estimator, glm.Glm):
        return _linear_models
    settings = estimator.get_params()
    is_plain = (
        settings.get("scheme") == "cascade"
        and settings.get("solver") != "libsvm"
        and not settings.get("probability")
    )
    return (
        _machines
        if isinstance(estimator, Machine) and is_plain and job.profile.size <= GATHER_BYTES
        else _one_by_one
    )


def _one_by_one(job: Job, estimators: list[Estimator], sides: Sides) -> Grid:
    return [[attempt(estimator._fit, job)] for estimator in estimators]


def _totals(job: Job, sides: Sides) -> list[Totals]:
    if list(sides) == [None]:
        return [job.profile.totals]
    cells = job.run(
        functools.partial(_cell_totals, len(job.profile.class_rows)), name="weighing the folds"
    )
    if not all(cells.keys() & set(side or ()) for side in sides):
        raise InputError("a fold has no training rows: use fewer folds")
    return [
        functools.reduce(add, (cells[cell] for cell in side or () if cell in cells))
        for side in sides
    ]


def _cell_totals(classes: int, shard: Shard) -> dict[int, Totals]:
    totals: dict[int, Totals] = {}
    for block in shard:
        weight, by_class = (
            block.weight,
            np.bincount(block.y, block.weight, classes) if classes else np.zeros(0),
        )
        totals = add(
            totals,
            {
                block.cell: Totals(
                    int(np.count_nonzero(weight)),
                    weight.sum(),
                    by_class,
                    weight @ block.y * (not classes),
                )
            },
        )
    return totals


def _least_squares(job: Job, estimators: list[LinearRegression], sides: Sides) -> Grid:
    """One round factors each cell. Every split and penalty is then solved on the driver."""
    kinds = {estimator.fit_intercept: estimator for estimator in estimators}
    rounds = [
        Round(functools.partial(cell_factors, *one._origin(job)), add) for one in kinds.values()
    ]
    found = job.session.run(together(rounds), job.shards, "factoring the folds") or []
    merged = {
        kind: [functools.reduce(add, map(cells.get, side or cells)).matrix for side in sides]
        for kind, cells in zip(kinds, found, strict=True)
    }
    return [
        [one._from_factor(job, factor) for factor in merged[one.fit_intercept]]
        for one in estimators
    ]


def _linear_models(job: Job, estimators: list[glm.Glm], sides: Sides) -> Grid:
    """Each candidate is fitted to all rows, and its folds go on from there: their first round is
    then one query. Only a fit that must reach a unique optimum starts so, as that forgets the test
    rows."""

    def prepared(
        estimator: glm.Glm, totals: Totals, side: Any
    ) -> tuple[list[glm.Problem], list[Fit]]:
        estimator_problems = estimator._problems(job, totals)
        return estimator_problems, [
            estimator._prepare(job, problem, side) for problem in estimator_problems
        ]

    wholes = [attempt(prepared, one, job.profile.totals, None) for one in estimators]
    if list(sides) == [None]:
        glm.start_from_shards(job, _fits(wholes))
        grid = [[whole] for whole in wholes]
    else:
        is_warm = [
            not isinstance(whole, Exception) and one.tol <= WARM_TOL and whole[0][0].penalty > 0
            for one, whole in zip(estimators, wholes, strict=True)
        ]
        leaders = [whole for whole, warm in zip(wholes, is_warm, strict=True) if warm]
        for fit in _fits(leaders):
            fit.descent.tol = 1e-3  # The folds lie about as far from here.
        glm.start_from_shards(job, _fits(leaders))
        _drive(job, leaders)
        totals = _totals(job, sides)
        grid = [
            [attempt(prepared, one, *split) for split in zip(totals, sides, strict=True)]
            for one in estimators
        ]
        for row, whole, warm in zip(grid, wholes, is_warm, strict=True):
            for entry in row if warm else ():
                for fit, leader in zip(_fits([entry]), whole[1], strict=False):
                    _follow(fit, leader)
    _drive(job, [entry for row in grid for entry in row])
    return [
        [entry if isinstance(entry, Exception) else one._fitted(*entry) for entry in row]
        for one, row in zip(estimators, grid, strict=True)
    ]


def _fits(entries: list[Any]) -> list[Fit]:
    return [fit for entry in entries if not isinstance(entry, Exception) for fit in entry[1]]


def _follow(fit: Fit, leader: Fit) -> None:
    if leader.descent.status == "converged":
        fit.descent.point = fit.objective.frame.from_raw(leader.coef)


def _drive(job: Job, entries: list[Any]) -> None:
    """Advance the entries' fits in place, as many at a time as keep a round's result small."""
    fits, done = _fits(entries), []
    sizes = [
        fit.descent.point.size * (40 if fit.curvature == "diagonal" else fit.descent.point.size)
        for fit in fits
    ]
    step = max(1, ROUND_BYTES // (8 * max(sizes, default=1)))
    for at in range(0, len(fits), step):
        done += job.drive(fits[at : at + step], glm.plan)
    for fit, state in zip(fits, done, strict=True):
        vars(fit).update(vars(state))  # A resumed fit is a new object.


def _machines(job: Job, estimators: list[Machine], sides: Sides) -> Grid:
    grid: Grid = [[InputError()] * len(sides) for _ in estimators]
    paths: dict[Any, dict[int, Trainer]] = {}
    for split, totals in enumerate(_totals(job, sides)):
        for number in sorted(range(len(estimators)), key=lambda number: estimators[number].C):
            grid[number][split] = trainer = attempt(estimators[number]._trainer, job, totals)
            if not isinstance(trainer, Exception):
                paths.setdefault((split, trainer.kernel), {})[number] = trainer
    found = machines.along(
        job, [(sides[split], [*path.values()]) for (split, _), path in paths.items()]
    )
    for ((split, _), path), results in zip(paths.items(), found, strict=True):
        for number, result in zip(path, results, strict=True):
            grid[number][split] = result
    return grid
