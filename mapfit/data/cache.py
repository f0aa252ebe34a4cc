"""A session's cache of decoded rows: memory up to a cap, then memory-mapped files.

Nothing is evicted. Rounds scan the shards in a cycle, and under such a scan keeping the first
entries hits as often as any policy can. A miss only costs reading the input again.
"""

import hashlib
import mmap
import os
import pickle
import shutil
import struct
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

ALIGN = 64
DISK_RESERVE = 1 << 30
"""Spilling stops when the disk has less than this left."""
MOST_MAPPED = 128
"""Each mapping holds a file descriptor, so only this many stay open."""


class Cache:
    """Several processes may share one `folder`. It is private, which makes pickle safe in it."""

    def __init__(self, folder: Path | None, memory: int) -> None:
        self._folder, self._room = folder, memory
        self._held: dict[str, list[Any]] = {}
        self._mapped: dict[Path, list[Any]] = {}
        self._lock = threading.Lock()

    def through(self, key: str, make: Callable[[], Iterable[T]]) -> Iterator[T]:
        """The chunks stored under `key`, or else those of `make()`, which are stored as they
        pass."""
        if key in self._held:
            yield from self._held[key]
            return
        path = self._folder and self._folder / hashlib.sha256(key.encode()).hexdigest()
        if path and (chunks := self._load(path)) is not None:
            yield from chunks
            return
        held: list[T] | None = []
        taken, spill = 0, _Spill(path)
        try:
            for chunk in make():
                parts = _pack(chunk)
                size = sum(part.nbytes for part in parts)
                if held is not None and self._reserve(size):
                    held.append(chunk)
                    taken += size
                else:
                    for earlier in held or ():
                        spill.write(_pack(earlier))
                    spill.write(parts)
                    self._reserve(-taken)
                    held, taken = None, 0
                yield chunk
            if held is None:
                spill.finish()
            else:
                self._held[key], taken = held, 0
        finally:
            self._reserve(-taken)
            spill.abandon()

    def _reserve(self, size: int) -> bool:
        with self._lock:
            if fits := size <= self._room:
                self._room -= size
            return fits

    def _load(self, path: Path) -> list[Any] | None:
        if path in self._mapped:
            return self._mapped[path]
        try:
            with path.open("rb") as file:
                view = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        except OSError:
            return None
        chunks, at = [], 0
        while at < len(view):
            (count,) = struct.unpack_from("q", view, at)
            parts, sizes = [], struct.unpack_from(f"{count}q", view, at + 8)
            at += _padded(8 + 8 * count)
            for size in sizes:
                parts.append(view[at : at + size])
                at += _padded(size)
            chunks.append(pickle.loads(parts[0], buffers=parts[1:]))
        if len(self._mapped) < MOST_MAPPED:
            self._mapped[path] = chunks
        return chunks


class _Spill:
    """One entry's file. It appears whole or not at all, and a full disk only loses the entry."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._draft = path and path.with_suffix(f".{os.urandom(6).hex()}")

    def write(self, parts: list[memoryview]) -> None:
        if self._draft is None:
            return
        sizes = [part.nbytes for part in parts]
        try:
            if shutil.disk_usage(self._draft.parent).free < sum(sizes) + DISK_RESERVE:
                raise OSError("the disk is nearly full")
            with self._draft.open("ab") as file:
                for part in (
                    memoryview(struct.pack(f"{1 + len(sizes)}q", len(sizes), *sizes)),
                    *parts,
                ):
                    file.write(part)
                    file.write(bytes(-part.nbytes % ALIGN))
        except OSError:
            self.abandon()

    def finish(self) -> None:
        if self._draft and self._path:
            with suppress(OSError):
                self._draft.replace(self._path)

    def abandon(self) -> None:
        if self._draft:
            self._draft.unlink(missing_ok=True)
        self._draft = None


def _padded(size: int) -> int:
    return size + -size % ALIGN


def _pack(chunk: object) -> list[memoryview]:
    """A pickle, followed by the memory of the chunk's arrays, which is not copied."""
    buffers: list[pickle.PickleBuffer] = []
    skeleton = pickle.dumps(chunk, protocol=5, buffer_callback=buffers.append)
    return [memoryview(skeleton), *(buffer.raw() for buffer in buffers)]


_current: ContextVar[Cache | None] = ContextVar("cache", default=None)


@contextmanager
def using(cache: Cache) -> Iterator[None]:
    """Engines wrap each task in this."""
    token = _current.set(cache)
    try:
        yield
    finally:
        _current.reset(token)


def cached(key: str, make: Callable[[], Iterable[T]]) -> Iterable[T]:
    cache = _current.get()
    return cache.through(key, make) if cache else make()
