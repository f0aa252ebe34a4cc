"""Many support vector machines on one job's rows. Each C starts from the solution below it."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from mapfit.core.block import Block, join
from mapfit.core.rounds import Round
from mapfit.data.shard import Shard
from mapfit.driver.job import Job
from mapfit.learners.batched_fit import Grid, TrainingCells, attempt, fold_totals
from mapfit.learners.svm.cascade import Cascade
from mapfit.reducers import add
from mapfit.solvers.svm.kernels import Kernel, KernelMatrix
from mapfit.solvers.svm.precomputed_kernel import PrecomputedKernel, is_worthwhile
from mapfit.solvers.svm.trainer import Trainer

Paths = dict[int, dict[int, Trainer]]
"""Trainers of one kernel, by fold and then by estimator, in the order of rising C."""


def fit_paths(job: Job, estimators: list[Any], folds: TrainingCells) -> Grid:
    """One round. A task is one fold's path, or all folds' if they share a precomputed kernel."""
    results: dict[tuple[int, int], Any] = {}
    tasks: dict[tuple[Kernel, int | None], Paths] = {}
    nonzeros = float(job.profile.features.nonzero.sum()) / job.profile.rows
    for fold, (totals, _) in enumerate(fold_totals(job, folds)):
        for number, one in sorted(enumerate(estimators), key=lambda pair: pair[1].C):
            results[number, fold] = trainer = attempt(one._trainer, job, totals)
            if not isinstance(trainer, Exception):
                is_shared = is_worthwhile(trainer.kernel, job.profile.rows, nonzeros)
                paths = tasks.setdefault((trainer.kernel, None if is_shared else fold), {})
                paths.setdefault(fold, {})[number] = trainer
    if tasks:
        solving = Round(functools.partial(_solve, job.shards, folds), add)
        work = [(kernel, paths) for (kernel, _), paths in tasks.items()]
        solved = job.session.run(solving, work, "solving along the values of C") or {}
        for (number, fold), cascade in solved.items():
            results[number, fold] = attempt(estimators[number]._assemble, job, cascade)
    return [[results[at, fold] for fold in range(len(folds))] for at in range(len(estimators))]


def _solve(
    shards: list[Shard], folds: TrainingCells, task: tuple[Kernel, Paths]
) -> dict[tuple[int, int], Cascade]:
    def trains_on(fold: int, block: Block) -> bool:
        return (cells := folds[fold]) is None or block.cell in cells

    kernel, paths = task
    blocks = [b for shard in shards for b in shard if any(trains_on(fold, b) for fold in paths)]
    rows = join(blocks)
    order = np.lexsort((rows.position, rows.y * (rows.y.dtype.kind == "i")))
    rows = rows[order]
    matrix = (PrecomputedKernel if len(paths) > 1 else KernelMatrix)(kernel, rows.X)
    solved = {}
    for fold, path in paths.items():
        # Test rows get a weight of zero, which keeps their multipliers at zero.
        is_training = np.repeat([trains_on(fold, b) for b in blocks], list(map(len, blocks)))
        training = replace(rows, weight=rows.weight * is_training[order])
        per_unit_c: Any = None
        for number, trainer in path.items():
            start = None if per_unit_c is None else per_unit_c * trainer.C.max()
            solution = trainer.train(matrix, training, start)
            if np.isfinite(solution.objective).all():
                per_unit_c = solution.beta / trainer.C.max()
            solved[number, fold] = Cascade.finished(trainer, training, solution)
    return solved
