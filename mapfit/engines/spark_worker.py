"""What a Spark task does in its Python worker."""

import gc
import os
import shutil
import socket
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from mapfit.core.rounds import Node
from mapfit.data.cache import Cache
from mapfit.engines.remote import Task

Tagged = list[tuple[int, tuple[Node, bytes]]]
"""Partials, each under the number of the task that made it."""

_caches: dict[Path, Cache] = {}
_frozen_modules = 0


def map_subtree(
    task: Task, level: int, cache: tuple[str, int], cores: int, index: int, empty: Iterator[Any]
) -> Tagged:
    _drain(empty)
    for ended in [folder for folder in _caches if not folder.exists()]:
        del _caches[ended]
    # Tasks go to any Python worker, so by default all of an executor's share their rows on disk.
    folder = _cache_folder(cache[0])
    folder.mkdir(mode=0o700, exist_ok=True)
    rows = _caches.setdefault(folder, Cache(folder, cache[1]))
    indices = range(index << level, min((index + 1) << level, len(task.shards)))
    nodes = task.map(indices, rows, cores)
    _freeze_imports()
    return [(index, node) for node in nodes]


def combine(task: Task, index: int, nodes: Iterator[Any]) -> Tagged:
    return [(index, node) for node in task.combine(node for _, node in nodes)]


def release(name: str, empty: Iterator[Any]) -> list[Any]:
    _drain(empty)
    _caches.pop(_cache_folder(name), None)
    shutil.rmtree(_cache_folder(name), ignore_errors=True)
    return []


def _cache_folder(name: str) -> Path:
    from pyspark import SparkFiles

    return Path(SparkFiles.getRootDirectory(), f"mapfit-{name}")


def _drain(empty: Iterator[Any]) -> None:
    """Spark discards a Python worker whose task leaves its input unread.

    The JVM's socket holds the input's end back until the task's code is acknowledged, which Linux
    puts off for 40 ms unless it is told not to.
    """
    if sys.platform == "linux" and socket.getdefaulttimeout() is None:  # That would unblock it.
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):
                if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                    with socket.socket(fileno=os.dup(descriptor)) as own:
                        own.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
    list(empty)


def _freeze_imports() -> None:
    """Spark collects garbage after each task. Visiting the libraries' objects would take 50 ms."""
    global _frozen_modules
    if _frozen_modules != len(sys.modules):
        _frozen_modules = len(sys.modules)
        gc.collect()
        gc.freeze()
