"""Dividing a job's rows into chunks, for estimators that need their rows all at once."""

import functools
import math
from dataclasses import KW_ONLY
from typing import Any, ClassVar

from mapfit.core.errors import InputError
from mapfit.driver.job import Job
from mapfit.learners.base import Estimator
from mapfit.learners.parameters import COUNT, FLAG, NONE, POSITIVE, Rule, estimator, seed
from mapfit.mappers.chunks import Chunk
from mapfit.reducers import concatenate

CHUNK_BYTES = 1 << 30
COPIES = 3
"""A fit is assumed to need this many times the memory of its rows."""


@estimator
class Chunked(Estimator):
    """An estimator that divides the rows into chunks, each of which a worker holds whole.

    Parameters
    ----------
    n_chunks : int
        Chunks can cost accuracy, so None is as few as keep each under 1 GB.
    memory_mb : float
        Caps the fits that run at once, and if need be raises the default number of chunks.
    shuffled : bool
        Whether the rows are in random order already, so that shards can serve as chunks. None
        assumes so only of what `mapfit shard` wrote.
    random_state : int or RandomState
        Seeds the chunks and the fits. None means 0.
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "n_chunks": COUNT | NONE,
        "memory_mb": POSITIVE | NONE,
        "shuffled": FLAG | NONE,
    }
    _: KW_ONLY
    n_chunks: int | None = None
    memory_mb: float | None = None
    shuffled: bool | None = None
    random_state: Any = None

    def _chunk_count(self, job: Job) -> int:
        largest = min(CHUNK_BYTES, (self.memory_mb or math.inf) * 2**20 / COPIES)
        count = self.n_chunks or max(1, math.ceil(job.profile.size / largest))
        if count > job.profile.rows:
            raise InputError(f"{job.profile.rows} rows are too few for {count} chunks")
        return count

    def _at_once(self, job: Job, count: int) -> int | None:
        """How many fits the memory allows."""
        if self.memory_mb is None:
            return None
        needed = COPIES * job.profile.size / count / 2**20
        if needed > self.memory_mb:
            raise InputError(
                f"a chunk needs about {needed:.3g} MB, above memory_mb: use more chunks"
            )
        return int(self.memory_mb // max(needed, 1e-6))

    def _chunks(self, job: Job) -> list[Chunk]:
        count = self._chunk_count(job)
        shards = job.shards
        is_shuffled = job.is_shuffled if self.shuffled is None else self.shuffled
        if count == 1 or (is_shuffled and len(shards) >= count):
            return [Chunk(number, shards=tuple(shards[number::count])) for number in range(count)]
        stratified_split = job.stratified_split(count, seed(self.random_state))
        if job.session.workers.in_process and job.is_in_memory:
            return [
                Chunk(number, shards=tuple(shards), stratified_split=stratified_split)
                for number in range(count)
            ]
        written = job.run(
            functools.partial(stratified_split.scatter, job.folder()),
            concatenate,
            "scattering",
        )
        return [
            Chunk(number, tuple(uri for owner, uri in written if owner == number))
            for number in range(count)
        ]

    def _shard_count(self) -> int | None:
        return self.n_shards or (self.n_chunks if self.shuffled is not False else None)
