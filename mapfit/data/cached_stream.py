"""Fetching a remote file's bytes once, though several of a worker's pieces need them."""

import contextvars
import io
import os
import threading
from typing import BinaryIO

from mapfit.data.cache import cached
from mapfit.data.files import File

_LOCKS = [threading.Lock() for _ in range(64)]
"""A range's hash picks its lock, so that a second thread waits for the first one's fetch."""


class CachedStream(io.RawIOBase):
    """An open file whose reads pass through the worker's cache, which knows them by their range."""

    def __init__(self, file: File, stream: BinaryIO) -> None:
        self._file = file
        self._stream = stream
        self._position = 0
        self._context = contextvars.copy_context()  # Arrow reads on threads of its own.

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        def fetch() -> list[bytes]:
            self._stream.seek(self._position)
            return [self._stream.read(size)]

        key = repr((self._file.uri, self._file.stamp, self._position, size))
        with _LOCKS[hash(key) % len(_LOCKS)]:
            (data,) = self._context.copy().run(lambda: list(cached(key, fetch)))
        self._position += len(data)
        return data
