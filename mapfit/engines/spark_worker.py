"""What a Spark task does in its Python worker.

Every task reads its input to the end, since Spark discards a Python worker that does not.
"""

import gc
import os
import pickle
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pyarrow as pa

from mapfit.core.rounds import Node
from mapfit.core.scratch import user_folder
from mapfit.data.cache import Cache
from mapfit.engines.remote import Task

Tagged = list[tuple[int, tuple[Node, bytes]]]
"""Partials, each under the number of the task that made it."""
NODES = "task long, level long, position long, partial binary"
"""The same as the columns of a data frame."""

_caches: dict[Path, Cache] = {}
_frozen_modules = 0


@dataclass(frozen=True)
class Executor:
    """What a session's tasks need to know on an executor."""

    session: str
    memory: int
    cores: int
    user: str | None = None
    """Who submitted the job. Without Kerberos, YARN runs its tasks as another user."""

    @property
    def folder(self) -> Path:
        """The cache's, among the executor's own temporary files, which Spark removes with it."""
        home = os.environ.get("SPARK_LOCAL_DIRS", "").partition(",")[0] or user_folder()
        return Path(home, f"mapfit-{self.session}")

    def prepare(self) -> Cache:
        """Tasks go to any Python worker, so all of an executor's share the rows on its disk."""
        if self.user:
            os.environ.setdefault("HADOOP_USER_NAME", self.user)
        for ended in [folder for folder in _caches if not folder.exists()]:
            del _caches[ended]
        self.folder.mkdir(mode=0o700, exist_ok=True)
        return _caches.setdefault(self.folder, Cache(self.folder, self.memory))


def serve(executor: Executor, invitation: bytes, job: int, empty: Iterator[Any]) -> list[Any]:
    """Stay, and serve the driver's rounds."""
    if find_spec("zmq"):
        from mapfit.engines import worker

        rows = executor.prepare()
        if not worker.serve(pickle.loads(invitation), job, rows, executor.folder, executor.cores):
            del _caches[executor.folder]
    list(empty)
    _freeze_imports()
    return []


def map_subtree(
    executor: Executor, task: Task, level: int, index: int, empty: Iterable[Any] = ()
) -> Tagged:
    indices = range(index << level, min((index + 1) << level, len(task.shards)))
    nodes = task.map(indices, executor.prepare(), executor.cores)
    list(empty)
    _freeze_imports()
    return [(index, node) for node in nodes]


def combine(task: Task, index: int, nodes: Iterable[Any]) -> Tagged:
    return [(index, node) for node in task.combine(node for _, node in nodes)]


def map_batches(
    executor: Executor, task: Task, level: int, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """`map_subtree` for each number in the batches."""
    for batch in batches:
        for index in batch.column(0).to_pylist():
            yield _batch(map_subtree(executor, task, level, index))


def combine_batches(task: Task, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """`combine` for each task's number in the batches."""
    groups: dict[int, Tagged] = defaultdict(list)
    for batch in batches:
        for index, level, position, partial in zip(*batch.to_pydict().values(), strict=True):
            groups[index].append((index, ((level, position), partial)))
    for index, nodes in groups.items():
        yield _batch(combine(task, index, nodes))


def _batch(nodes: Tagged) -> pa.RecordBatch:
    return pa.RecordBatch.from_pylist(
        [
            {"task": index, "level": level, "position": position, "partial": partial}
            for index, ((level, position), partial) in nodes
        ]
    )


def release(executor: Executor, empty: Iterator[Any]) -> Iterator[Any]:
    list(empty)
    _caches.pop(executor.folder, None)
    shutil.rmtree(executor.folder, ignore_errors=True)
    return iter(())


def _freeze_imports() -> None:
    """Spark collects garbage after each task. Visiting the libraries' objects would take 50 ms."""
    global _frozen_modules
    if _frozen_modules != len(sys.modules):
        _frozen_modules = len(sys.modules)
        gc.collect()
        gc.freeze()
