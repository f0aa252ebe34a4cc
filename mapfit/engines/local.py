"""Rounds on this machine's cores. Threads suffice, as BLAS, Arrow and Numba release the GIL."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from mapfit.core import threads
from mapfit.core.docstrings import documented
from mapfit.core.errors import InputError
from mapfit.core.rounds import Round, Tree
from mapfit.data import cache
from mapfit.engines.base import Engine, Workers

P = TypeVar("P")


@documented
@dataclass(frozen=True, kw_only=True)
class LocalEngine(Engine):
    """Runs rounds on this machine's cores.

    Parameters
    ----------
    n_jobs : int
        The threads to use. None and -1 are all cores.

    Examples
    --------
    >>> model = mapfit.Ridge(engine=mapfit.LocalEngine(n_jobs=2, cache_mb=512))
    """

    n_jobs: int | None = None

    @contextmanager
    def connect(self, scratch: Path) -> Iterator[Workers]:
        if self.n_jobs is not None and self.n_jobs < 1 and self.n_jobs != -1:
            raise InputError(f"n_jobs must be positive, or -1 for all cores, not {self.n_jobs}")
        memory = machine_memory() // 4 if self.cache_mb is None else int(self.cache_mb * 2**20)
        with threads.limited(self.n_jobs if self.n_jobs and self.n_jobs > 0 else threads.budget()):
            (scratch / "cache").mkdir()
            yield _Threads(cache.Cache(scratch / "cache", memory))


class _Threads(Workers):
    in_process = True

    def __init__(self, rows: cache.Cache) -> None:
        self.slots = threads.budget()
        self._cache = rows

    def run(self, round: Round[P], shards: Sequence[Any], owners: frozenset[str]) -> P | None:
        self._cache.keep_only(owners)
        tree = Tree(round.reducer, len(shards))
        lock = threading.Lock()

        def task(index: int) -> None:
            partial = round.mapper(shards[index])
            with lock:
                tree.add((0, index), partial)

        with cache.using(self._cache), threads.blas(max(1, self.slots // len(shards))):
            threads.parallel_map(task, range(len(shards)))
        return tree.result()


def machine_memory() -> int:
    """This machine's memory, or its container's if that is less."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)
