"""A worker's cache of decoded and encoded rows: memory up to a cap, then memory-mapped files.

Every entry has an owner, and is freed once the driver no longer refers to that owner. Nothing else
is evicted. Rounds scan the shards in a cycle, and under such a scan keeping the first entries hits
as often as any policy can. A miss only costs reading the input again.
"""

import hashlib
import mmap
import os
import pickle
import shutil
import struct
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO, Literal, TypeVar

T = TypeVar("T")

ALIGN = 64
DISK_RESERVE = 1 << 30
"""Spilling stops when the disk has less than this left."""
MOST_MAPPED = 128
"""Each mapping holds a file descriptor, so only this many stay open."""
KEPT_FOR_REUSE = {"decoded": 2, "encoded": 1}
"""How many of the latest data sets stay cached for the next fit: training and test rows as they
were read, and one encoding."""


class Owner(str):
    """Names some cache entries, which last while this object does. Workers get only the name."""

    def __reduce__(self) -> Any:
        return str, (str(self),)


class Owners:
    """The driver's record of the owners that something still refers to."""

    def __init__(self) -> None:
        self._alive = weakref.WeakValueDictionary[str, Owner]()
        self._latest: dict[str, list[Owner]] = {kind: [] for kind in KEPT_FOR_REUSE}
        self._lock = threading.Lock()

    def shared(self, kind: Literal["decoded", "encoded"], description: bytes) -> Owner:
        """The one owner of all rows with this description, which must determine their content."""
        name = hashlib.sha256(description).hexdigest()[:32]
        with self._lock:
            owner = self._alive.setdefault(name, Owner(name))
            others = [other for other in self._latest[kind] if other != owner]
            self._latest[kind] = [owner, *others][: KEPT_FOR_REUSE[kind]]
        return owner

    def private(self) -> Owner:
        """A new owner, for entries that no later fit can use."""
        name = os.urandom(16).hex()
        with self._lock:
            return self._alive.setdefault(name, Owner(name))

    def alive(self) -> frozenset[str]:
        with self._lock:
            return frozenset(self._alive)


class Cache:
    """Holds up to `memory` bytes, and spills to `folder`, which must hold nothing else.

    Several processes may share the folder. It is private, which makes pickle safe in it.
    """

    def __init__(self, folder: Path | None, memory: int) -> None:
        self._folder = folder
        self._free_bytes = memory
        self._held: dict[str, tuple[list[Any], int]] = {}
        """Each entry's chunks and bytes, by its name: OWNER-KEY."""
        self._mapped: dict[str, list[Any]] = {}
        self._owners: Collection[str] | None = None
        self._lock = threading.Lock()

    def through(self, owner: str, key: str, make: Callable[[], Iterable[T]]) -> Iterator[T]:
        """The stored chunks of an entry, or else those of `make()`, stored as they pass."""
        name = f"{owner}-{hashlib.sha256(key.encode()).hexdigest()}"
        if entry := self._held.get(name):
            yield from entry[0]
            return
        path = self._folder and self._folder / name
        if path and (chunks := self._load(path)) is not None:
            yield from chunks
            return
        held: list[T] | None = []
        reserved = 0
        spill = _Spill(path)
        try:
            for chunk in make():
                parts = _pack(chunk)
                size = sum(part.nbytes for part in parts)
                if held is not None and self._reserve(size):
                    held.append(chunk)
                    reserved += size
                else:
                    for earlier in held or ():
                        spill.write(_pack(earlier))
                    spill.write(parts)
                    self._reserve(-reserved)
                    held = None
                    reserved = 0
                yield chunk
            if held is None:
                spill.finish()
            elif self._held.setdefault(name, (held, reserved))[0] is held:
                reserved = 0
        finally:
            self._reserve(-reserved)
            spill.abandon()

    def keep_only(self, owners: Collection[str]) -> None:
        """Free the entries of all other owners, in memory and on disk."""

        def unowned(names: Iterable[str]) -> list[str]:
            return [name for name in list(names) if name.partition("-")[0] not in owners]

        with self._lock:
            if owners == self._owners:
                return
            self._owners = owners
            for name in unowned(self._held):
                self._free_bytes += self._held.pop(name)[1]
            for name in unowned(self._mapped):
                del self._mapped[name]
        if self._folder:
            for name in unowned(os.listdir(self._folder)):
                (self._folder / name).unlink(missing_ok=True)

    def _reserve(self, size: int) -> bool:
        with self._lock:
            if fits := size <= self._free_bytes:
                self._free_bytes -= size
            return fits

    def _load(self, path: Path) -> list[Any] | None:
        if (mapped := self._mapped.get(path.name)) is not None:
            return mapped
        try:
            with path.open("rb") as file:
                view = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        except OSError:
            return None
        chunks = []
        at = 0
        while at < len(view):
            (count,) = struct.unpack_from("q", view, at)
            sizes = struct.unpack_from(f"{count}q", view, at + 8)
            parts = []
            at += _padded(8 + 8 * count)
            for size in sizes:
                parts.append(view[at : at + size])
                at += _padded(size)
            chunks.append(pickle.loads(parts[0], buffers=parts[1:]))
        if len(self._mapped) < MOST_MAPPED:
            self._mapped[path.name] = chunks
        return chunks


class _Spill:
    """One entry's file. It appears whole or not at all, and a full disk only loses the entry."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._draft = path and path.with_suffix(f".{os.urandom(6).hex()}")
        self._file: BinaryIO | None = None

    def write(self, parts: list[memoryview]) -> None:
        if self._draft is None:
            return
        sizes = [part.nbytes for part in parts]
        try:
            if shutil.disk_usage(self._draft.parent).free < sum(sizes) + DISK_RESERVE:
                raise OSError("the disk is nearly full")
            # The file stays open: if it is freed meanwhile, reopening would store half an entry.
            self._file = self._file or self._draft.open("wb")
            header = memoryview(struct.pack(f"{1 + len(sizes)}q", len(sizes), *sizes))
            for part in (header, *parts):
                self._file.write(part)
                self._file.write(bytes(-part.nbytes % ALIGN))
        except OSError:
            self.abandon()

    def finish(self) -> None:
        if self._file and self._draft and self._path:
            with suppress(OSError):
                self._file.close()
                self._draft.replace(self._path)

    def abandon(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.close()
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
_default_owner = ContextVar("owner", default="")


@contextmanager
def using(cache: Cache) -> Iterator[None]:
    """Engines wrap each task in this."""
    token = _current.set(cache)
    try:
        yield
    finally:
        _current.reset(token)


def on_behalf_of(owner: str, mapper: Callable[[Any], T], shard: Any) -> T:
    """Call a mapper, making `owner` the owner of whatever it caches without naming one."""
    token = _default_owner.set(owner)
    try:
        return mapper(shard)
    finally:
        _default_owner.reset(token)


def cached(key: str, make: Callable[[], Iterable[T]], owner: str = "") -> Iterable[T]:
    """The chunks of `make()`, through this worker's cache. `key` tells an owner's entries apart."""
    cache = _current.get()
    return cache.through(owner or _default_owner.get(), key, make) if cache else make()
