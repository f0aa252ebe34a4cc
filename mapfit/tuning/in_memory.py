"""Searching among any estimators, on rows that each task holds in memory.

A task is one split of one branch of the prefix tree.
"""

import functools
import pickle
import time
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from mapfit.core import files
from mapfit.core.rounds import Round
from mapfit.engines import Session, remote
from mapfit.engines.local import machine_memory
from mapfit.learners.batched_fit import Trained, attempt, fit_many
from mapfit.mappers import ensemble_members
from mapfit.reducers import concatenate
from mapfit.tuning import scorers
from mapfit.tuning.candidates import is_builtin, unfitted
from mapfit.tuning.prefix_tree import Group, SplitRows, branches, or_failed, walk
from mapfit.tuning.results import Outcome

COPIES = 6
"""A task is assumed to need this many times the memory of the data."""
TASKS_PER_SLOT = 8
"""Tasks for each slot in a round: enough to keep slots busy, but few to redo if killed."""


@dataclass(frozen=True)
class Samples:
    """The arguments of `fit`."""

    X: Any
    y: Any = None
    weight: Any = None

    def __getitem__(self, rows: Any) -> "Samples":
        parts = (self.X, self.y, self.weight)
        return Samples(*(None if part is None else _safe_indexing(part, rows) for part in parts))

    def weights(self, prefix: str = "") -> dict[str, Any]:
        return {} if self.weight is None else {f"{prefix}sample_weight": self.weight}

    def fit(self, estimator: Any) -> Any:
        estimator.fit(self.X, self.y, **self.weights(ensemble_members.last_step(estimator)[0]))
        return estimator

    def safe_from(self, stage: Any) -> "Samples":
        """Other candidates share these rows, so a stage that works in place gets a copy."""
        in_place = any(
            name.rpartition("__")[2] in ("copy", "copy_X", "copy_x") and value is False
            for name, value in stage.get_params().items()
        )
        return self[np.arange(np.shape(self.X)[0])] if in_place else self


@dataclass(frozen=True)
class ArrayRows(SplitRows):
    split: int
    train: Samples
    test: Samples
    score: Callable[[Any, Samples], list[float]]

    def after(self, step: Any) -> "ArrayRows":
        step = unfitted(step, None)
        train = self.train.safe_from(step)
        if hasattr(step, "fit_transform"):
            X = step.fit_transform(train.X, train.y)
        else:
            X = step.fit(train.X, train.y).transform(train.X)
        test = replace(self.test, X=step.transform(self.test.safe_from(step).X))
        return replace(self, train=replace(self.train, X=X), test=test)

    def evaluate(self, group: Group) -> list[Outcome]:
        estimators = [unfitted(candidate.stages[-1], None) for candidate in group]
        train = self.train.safe_from(first := estimators[0])
        if is_builtin(first):
            with first.data_needs().job(None, train.X, train.y, train.weight) as job:
                trained = [row[0] for row in fit_many(job, estimators, [None])]
        else:  # The group's estimators are identical.
            began = time.perf_counter()
            trained = [Trained(train.fit(first), time.perf_counter() - began)] * len(group)
        return scorers.outcomes(
            group,
            self.split,
            trained,
            lambda fitted: self.score(fitted, self.test.safe_from(first)),
        )


def split_arrays(
    rows: Samples, pairs: list[Any], scoring: list[Any], split: int, group: Group
) -> ArrayRows:
    """The rows of one of scikit-learn's splits, with its scorers."""

    def score(fitted: Any, test: Samples) -> list[float]:
        labels = [] if test.y is None else [test.y]
        return [float(scorer(fitted, test.X, *labels, **test.weights())) for scorer in scoring]

    train, test = pairs[split]
    return ArrayRows(split, rows[train], rows[test], score)


Loader = Callable[[int, Group], ArrayRows]
"""Gives a split's rows, as a branch's candidates take them."""


def run(
    session: Session,
    load: Loader,
    n_splits: int,
    parallelism: int | None,
    candidates: Group,
    done: Container[tuple[int, int]],
    read_bytes: int = 0,
) -> Iterator[list[Outcome]]:
    """Round by round, the outcomes of each (candidate, split) that is not `done`. `read_bytes` is
    the size of the rows that `load` reads, rather than holds."""
    tasks = [
        (split, group)
        for split in range(n_splits)
        for group in branches(
            [candidate for candidate in candidates if (candidate.number, split) not in done], 0
        )
    ]
    workers = session.workers
    pickled = remote.dumps(load)
    at_once = parallelism or workers.slots
    if workers.in_process and not parallelism:
        at_once = min(at_once, max(1, machine_memory() // (COPIES * (len(pickled) + read_bytes))))
    stages = [stage for candidate in candidates for stage in candidate.stages]
    in_subprocess = workers.in_process and min(at_once, len(tasks)) > 1
    in_subprocess = in_subprocess and any(map(ensemble_members.needs_own_process, stages))
    source: Loader | str = load
    if in_subprocess or not workers.in_process:
        files.write(source := f"{session.folder()}/rows", pickled)
    mapper = functools.partial(_run_tasks, source)
    mapper = functools.partial(ensemble_members.in_process, mapper) if in_subprocess else mapper
    for at in range(0, len(tasks), TASKS_PER_SLOT * at_once):
        batch = tasks[at : at + TASKS_PER_SLOT * at_once]
        # Without a cap, tasks go one by one, so that a free slot can take the next.
        count = len(batch) if at_once >= workers.slots else min(at_once, len(batch))
        per_slot = [batch[slot::count] for slot in range(count)]
        yield session.run(Round(mapper, concatenate), per_slot, f"{len(batch)} branches") or []


@functools.lru_cache(maxsize=1)
def _fetched(uri: str) -> Loader:
    """Unpickling is safe, since the driver wrote the file to its session's private folder."""
    return pickle.loads(files.read(uri))


def _run_tasks(source: Loader | str, tasks: list[tuple[int, Group]]) -> list[Outcome]:
    load = _fetched(source) if isinstance(source, str) else source
    outcomes = []
    for split, group in tasks:
        rows = attempt(load, split, group)
        result = rows if isinstance(rows, Exception) else walk(rows, group)
        outcomes += or_failed(result, group, split)
    return outcomes
