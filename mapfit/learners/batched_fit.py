"""Fitting many estimators to many folds of one job, in as few rounds as they allow."""

import copy
import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mapfit.core.errors import InputError, MapfitError
from mapfit.data.shard import Shard
from mapfit.driver.job import Job
from mapfit.driver.profile import Totals
from mapfit.learners.base import Estimator, FitResult
from mapfit.reducers import add

TrainingCells = Sequence[Sequence[int] | None]
"""The cells of a job's rows that each fold trains on. `[None]` is one fit to all the rows."""
Grid = list[list[FitResult | Exception]]
"""For each estimator, a result for each fold."""
BatchedFit = Callable[[Job, list[Any], TrainingCells], Grid]
"""Fits each of some estimators to each fold. Estimators offer one through `batched_fit`."""


@dataclass(frozen=True)
class Trained:
    estimator: Any
    """Fitted, or the exception that stopped it."""
    seconds: float


def attempt(work: Callable[..., Any], *arguments: Any) -> Any:
    """The result, or the exception by which a candidate failed. A failure of the engine or of
    storage is no fault of the candidate's, and is raised."""
    try:
        return work(*arguments)
    except Exception as error:
        if isinstance(error, MapfitError | OSError) and not isinstance(error, InputError):
            raise
        return error


def can_share_folds(job: Job, estimator: Any) -> bool:
    """Whether it can be fitted to some cells of this job as it would be to only those rows."""
    encoding = job.encoding
    is_learned = job.profile.imputed or encoding.scaling.scale is not None or encoding.vocabularies
    return not is_learned and estimator.batched_fit(job, across_folds=True) is not None


def fit_many(job: Job, estimators: Sequence[Any], folds: TrainingCells) -> list[list[Trained]]:
    """A fitted copy of each estimator for each fold. Those of one batch share its time equally."""
    batches: dict[tuple[BatchedFit, int | None], list[Estimator]] = {}
    for number, one in enumerate(estimators):
        fit = one.batched_fit(job) if hasattr(one, "batched_fit") else None
        batches.setdefault((fit, None) if fit else (_fit_alone, number), []).append(one)
    trained = {}
    for (fit, _), batch in batches.items():
        began = time.perf_counter()
        grid = _isolating_failures(fit, job, batch, folds)
        seconds = (time.perf_counter() - began) / len(batch) / len(folds)
        for one, row in zip(batch, grid, strict=True):
            trained[one] = [Trained(_fitted_copy(job, one, fitted), seconds) for fitted in row]
    return [trained[one] for one in estimators]


def _isolating_failures(fit: BatchedFit, job: Job, batch: list[Any], folds: TrainingCells) -> Grid:
    """If a shared round fails, fitting one at a time shows which estimators are at fault."""
    grid = attempt(fit, job, batch, folds)
    if not isinstance(grid, Exception):
        return grid
    if len(batch) == 1:
        return [[grid] * len(folds)]
    return [_isolating_failures(fit, job, [one], folds)[0] for one in batch]


def _fit_alone(job: Job, estimators: list[Estimator], folds: TrainingCells) -> Grid:
    return [[estimator._fit(job)] for estimator in estimators]


def _fitted_copy(job: Job, estimator: Estimator, fitted: FitResult | Exception) -> Any:
    return fitted if isinstance(fitted, Exception) else copy.copy(estimator)._keep(job, fitted)


def fold_totals(job: Job, folds: TrainingCells) -> list[tuple[Totals, np.ndarray]]:
    """Of each fold's training rows: their totals, and the count of non-zeros in each column."""
    profile = job.profile
    if list(folds) == [None]:
        return [(profile.totals, profile.features.nonzero)]
    has_zeros = bool((profile.features.nonzero < profile.rows).any())
    mapper = functools.partial(_cell_totals, len(profile.class_rows), has_zeros)
    by_cell = job.run(mapper, name="weighing the folds")
    totals = [functools.reduce(add, map(by_cell.get, cells or ()), None) for cells in folds]
    if not all(totals):
        raise InputError("a fold has no training rows: use fewer folds")
    return totals


def _cell_totals(n_classes: int, has_zeros: bool, shard: Shard) -> dict[int, Any]:
    totals: dict[int, Any] = {}
    for block in shard:
        weight = block.weight
        by_class = np.bincount(block.y, weight, n_classes) if n_classes else np.zeros(0)
        target = 0.0 if n_classes else weight @ block.y
        own = Totals(int(np.count_nonzero(weight)), weight.sum(), by_class, target)
        nonzero = (block.X != 0).sum(axis=0) if has_zeros else [len(block)] * block.X.shape[1]
        totals = add(totals, {block.cell: (own, np.ravel(nonzero))})
    return totals
