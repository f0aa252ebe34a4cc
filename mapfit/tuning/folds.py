"""Dividing the rows into cells, and saying which cells each split trains and tests on."""

import functools
import heapq
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import joblib
import numpy as np

from mapfit.core.errors import InputError, quote
from mapfit.core.rounds import Round
from mapfit.core.sampling import CROSS_VALIDATION, uniform_hash
from mapfit.data import cells
from mapfit.data.cells import Cells
from mapfit.data.columns import Columns
from mapfit.data.dataset import Dataset
from mapfit.data.shard import Shard
from mapfit.driver import sharding
from mapfit.driver.job import Job
from mapfit.engines import Session
from mapfit.mappers import chunks, survey
from mapfit.reducers import add, concatenate

Drawn = Iterator[tuple[np.ndarray, np.ndarray]]
"""Positions, and their cells."""


@dataclass(frozen=True)
class Split:
    train: tuple[int, ...]
    test: tuple[int, ...]


@dataclass(frozen=True)
class Folds:
    """Folds for a data set. They depend on neither the shards nor the engine.

    They are random, unless one of `group`, `time` and `given` names a column.

    Parameters
    ----------
    count : int
        The number of folds.
    stratified : bool
        Whether random folds each get an equal share of every class.
    group : str
        The rows of each value of this column stay together.
    time : str
        Each period of this column is tested on the earlier ones.
    given : str
        Each value of this column is a fold.
    seed : int
        Seeds random folds.

    Examples
    --------
    >>> search = mapfit.GridSearchCV(mapfit.Ridge(), {"alpha": [1, 9]}, cv=mapfit.Folds(time="day"))
    """

    count: int = 5
    stratified: bool = True
    group: str | None = None
    time: str | None = None
    given: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not 2 <= self.count <= 1000:
            raise InputError(f"the number of folds must be from 2 to 1000, not {self.count}")
        if sum(map(bool, (self.group, self.time, self.given))) > 1:
            raise InputError("folds are by group, by time or given, not by several")

    def draw(self, job: Job, data: Dataset) -> tuple[Cells, list[Split]]:
        """Write each row's cell. A cell is a fold, or with `time` a period."""
        count = self.count
        shards = job.shards
        draw: Callable[[Shard], Drawn] = functools.partial(_at_random, count, self.seed)
        if column := self.group or self.time or self.given:
            shards = _with_column(job, data, column, is_time=bool(self.time))
        if self.time:
            draw = functools.partial(_by_time, _periods(job.session, shards, count, self.time))
        elif column:
            sizes = (
                job.session.run(Round(_group_sizes, add), shards, "counting groups") or Counter()
            )
            count = len(sizes) if self.given else count
            if not 2 <= count <= min(len(sizes), 1000):
                raise InputError(
                    f"{quote(column)} has {len(sizes):,} different values, which cannot make"
                    f" {max(count, 2):,} folds"
                )
            in_order = {name: fold for fold, name in enumerate(sorted(sizes))}
            draw = functools.partial(_by_value, in_order if self.given else _balanced(sizes, count))
        elif job.profile.rows < count:
            raise InputError(f"{job.profile.rows} rows are too few for {count} folds")
        elif self.stratified or job.encoding.classes is None:
            draw = functools.partial(_stratified, job.stratified_split(count, self.seed))
        writing = Round(functools.partial(_write, draw, job.session.folder()), concatenate)
        starts, uris = zip(*job.session.run(writing, shards, "drawing folds") or (), strict=True)
        splits = [Split((*range(k), *range(k + 1, count)), (k,)) for k in range(count)]
        if self.time:
            splits = [Split(tuple(range(k)), (k,)) for k in range(1, count + 1)]
        return Cells(starts, uris, repr(self)), splits


def of_indices(
    session: Session, pairs: list[tuple[Any, Any]], rows: int
) -> tuple[Cells, list[Split]] | None:
    """The cells of scikit-learn's splits. None if a split repeats a row, or cells are too many."""
    numbers = np.zeros(rows, np.int64)
    roles = np.zeros((1, 0), int)  # For each cell and split: 1 if it trains, plus 2 if it tests.
    for train, test in pairs:
        counts = [np.bincount(np.arange(rows)[side], minlength=rows) for side in (train, test)]
        if max(map(np.max, counts)) > 1 or len(roles) > 64:
            return None
        numbers = 4 * numbers + counts[0] + 2 * counts[1]
        is_used = np.bincount(numbers) > 0
        used = np.flatnonzero(is_used)
        numbers = (np.cumsum(is_used) - 1)[numbers]
        roles = np.column_stack([roles[used // 4], used % 4])
    start, uri = cells.write(f"{session.folder()}/cells", np.arange(rows), numbers)
    splits = [
        Split(*(tuple(np.flatnonzero(role & bit).tolist()) for bit in (1, 2))) for role in roles.T
    ]
    return Cells((start,), (uri,), joblib.hash((numbers, roles))), splits


def _with_column(job: Job, data: Dataset, column: str, is_time: bool) -> list[Shard]:
    """The job's rows, with only this column: as a number, or as a category."""
    schema = Columns(data).for_folds(column, is_time)
    whole = Columns(replace(data, through=None, holdout=None))
    shards = sharding.make_shards(job.session, whole, schema, len(job.shards), positions=True)
    return [replace(shard, side=job.shards[0].side) for shard in shards]


def _periods(session: Session, shards: list[Shard], count: int, column: str) -> np.ndarray:
    sampling = Round(functools.partial(survey.sample_order, as_number=True), add)
    sample = session.run(sampling, shards, "finding the periods")
    values = sample.values if sample else np.zeros(1)
    levels = np.arange(1, count + 1) / (count + 1)
    cuts = np.unique(np.quantile(values, levels, method="inverted_cdf"))
    if len(cuts) < count or cuts[-1] == values.max():
        raise InputError(f"{quote(column)} has too few different values for {count} folds in time")
    return cuts


def _group_sizes(shard: Shard) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for rows in shard.rows():
        sizes.update(rows.categories[0].counts())
    return sizes


def _balanced(sizes: Counter[str], count: int) -> dict[str, int]:
    """Each group goes to the lightest fold, the largest group first."""
    loads = [(0, fold) for fold in range(count)]
    folds = {}
    for name in sorted(sizes, key=lambda name: (-sizes[name], name)):
        load, folds[name] = loads[0]
        heapq.heapreplace(loads, (load + sizes[name], folds[name]))
    return folds


def _at_random(count: int, seed: int, shard: Shard) -> Drawn:
    for block in shard:
        drawn = uniform_hash(block.position, CROSS_VALIDATION + seed)
        yield block.position, (drawn * count).astype(int)


def _stratified(stratified_split: chunks.StratifiedSplit, shard: Shard) -> Drawn:
    return ((block.position, owners) for block, owners in stratified_split.dealt(shard))


def _by_time(cuts: np.ndarray, shard: Shard) -> Drawn:
    """A row with no time falls in the first period, which is never tested."""
    for rows in shard.rows():
        times = np.nan_to_num(rows.numbers[:, 0], nan=-np.inf)
        yield np.asarray(rows.position), np.searchsorted(cuts, times)


def _by_value(folds: dict[str, int], shard: Shard) -> Drawn:
    for rows in shard.rows():
        column = rows.categories[0]
        fold_of_code = np.array([folds.get(name, 0) for name in column.names()])
        yield np.asarray(rows.position), fold_of_code[column.codes]


def _write(draw: Callable[[Shard], Drawn], folder: str, shard: Shard) -> list[tuple[int, str]]:
    if not (parts := list(draw(shard))):
        return []
    return [cells.write(f"{folder}/{shard.index}", *map(np.concatenate, zip(*parts, strict=True)))]
