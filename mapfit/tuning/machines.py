"""Many kernel machines on one job's rows. Each C starts from the one below it."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from mapfit.core.block import Block, join
from mapfit.core.errors import InputError
from mapfit.core.rounds import Round
from mapfit.data.shard import Shard
from mapfit.learners.base import Fitted
from mapfit.learners.job import Job
from mapfit.models.predictors import SupportVectors
from mapfit.reducers import concatenate
from mapfit.solvers.svm import tabled
from mapfit.solvers.svm.kernels import Space
from mapfit.solvers.svm.trainer import Trainer

Path = tuple[Any, list[Trainer]]
"""The cells to train on (None for all), and trainers of one kernel in the order of rising C."""


def along(job: Job, paths: list[Path]) -> list[list[Fitted | Exception]]:
    """Each path is a task, unless it pays for those of one kernel to share its values."""
    values = float(job.profile.features.nonzero.sum()) / job.profile.rows
    groups: dict[Any, list[int]] = {}
    for number, (_, trainers) in enumerate(paths):
        kernel = trainers[0].kernel
        groups.setdefault(
            kernel if tabled.pays(kernel, job.profile.rows, values) else number, []
        ).append(number)
    tasks = [[paths[number] for number in group] for group in groups.values()]
    fitting = Round(functools.partial(_fit, job.shards), concatenate)
    found = job.session.run(fitting, tasks, f"{len(paths)} paths of machines") if tasks else []
    numbers = [number for group in groups.values() for number in group]
    results = dict(zip(numbers, found or (), strict=True))
    return [results[number] for number in range(len(paths))]


def _fit(shards: list[Shard], paths: list[Path]) -> list[list[Fitted | Exception]]:
    def is_in(block: Block, side: Any) -> bool:
        return side is None or block.cell in side

    blocks = [b for shard in shards for b in shard if any(is_in(b, side) for side, _ in paths)]
    rows = join(blocks)
    order = np.lexsort((rows.position, rows.y * (rows.y.dtype.kind == "i")))
    rows, results = rows[order], []
    space = (tabled.Tabled if len(paths) > 1 else Space)(paths[0][1][0].kernel, rows.X)
    for side, trainers in paths:
        # A row of no weight gets no multiplier, so it plays no part.
        is_seen = np.repeat([is_in(block, side) for block in blocks], list(map(len, blocks)))
        results.append(
            _along_c(space, replace(rows, weight=rows.weight * is_seen[order]), trainers)
        )
    return results


def _along_c(space: Space, rows: Block, trainers: list[Trainer]) -> list[Fitted | Exception]:
    results: list[Fitted | Exception] = []
    unit = None
    for trainer in trainers:
        machines = trainer.train(space, rows, None if unit is None else unit * trainer.C.max())
        if not np.isfinite(machines.objective).all():
            results.append(InputError("the kernel's values overflow"))
            continue
        unit, support = machines.beta / trainer.C.max(), rows[machines.is_support]
        predictor = SupportVectors(
            trainer.kernel,
            support.X.astype(float),
            support.y if rows.y.dtype.kind == "i" else None,
            machines.beta[machines.is_support],
            machines.bias,
            support.position,
        )
        trouble = None if machines.gap <= trainer.tol else f"the KKT gap is {machines.gap:.3g}"
        results.append(Fitted(predictor, float(machines.objective.sum()), trouble))
    return results
