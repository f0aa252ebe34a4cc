"""A data set's file, and reading its bytes."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

import pyarrow as pa

from mapfit.core import files
from mapfit.core.errors import InputError, MapfitError
from mapfit.core.limits import MAX_LINE_BYTES

HEAD_BYTES = 1 << 18
CODECS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}
LINE_END = re.compile(rb"\r\n?|\n")
BOM = b"\xef\xbb\xbf"


@dataclass(frozen=True)
class File:
    uri: str
    size: int
    stamp: str
    """Changes whenever the content may have."""
    name: str
    """What messages call it. For a staged copy, the name of the original."""
    partition: tuple[tuple[str, str | None], ...] = ()
    """Columns that it lacks, each with its value for all rows, as key=value folders give them."""
    codec: str | None = None
    declared_kinds: tuple[tuple[str, str | None], ...] = ()
    """The kinds of those columns, if a table format states them."""

    @classmethod
    def at(cls, uri: str, name: str) -> "File":
        filesystem, path = files.locate(uri)
        info = filesystem.info(path)
        return cls(uri, info["size"], stamp_of(info), name)

    @contextmanager
    def open(self, native: bool = False) -> Iterator[BinaryIO]:
        """Open the stored bytes, making sure that they are the ones that the driver saw.

        A `native` file is one that Arrow can read without the GIL. A remote file is not read
        ahead, so each read is one request for exactly those bytes.
        """
        try:
            stamp = File.at(self.uri, self.name).stamp
        except FileNotFoundError:
            raise InputError(
                f"{self.name}: a worker cannot find this file. It was removed, or lies on a disk"
                " that the workers do not share: put it on HDFS or S3"
            ) from None
        if stamp != self.stamp:
            raise MapfitError(
                f"{self.name}: a worker sees other content than the driver did. The file changed"
                " during the job, or this path is not the same file on every machine"
            )
        filesystem, path = files.locate(self.uri)
        if self.is_local:
            with pa.OSFile(path) if native else open(path, "rb") as stream:
                yield stream
        else:
            with filesystem.open(path, "rb", cache_type="none") as stream:
                yield stream

    @property
    def is_local(self) -> bool:
        return self.uri.startswith("/")

    def chunks(self, size: int) -> Iterator[bytes]:
        """The whole content, decompressed."""
        with self.open(native=True) as raw:
            # Unbuffered, Arrow would ask for 64 KB of compressed data at a time.
            stream = pa.input_stream(raw, self.codec, max(size // 4, 1)) if self.codec else raw
            try:
                while chunk := stream.read(size):
                    yield chunk
            except OSError as error:
                if self.codec is None or error.errno or isinstance(error, TimeoutError):
                    raise
                raise InputError(f"{self.name}: damaged {self.codec} data: {error}") from error

    def content(self) -> bytes:
        """All of it, decompressed."""
        if self.codec:
            return b"".join(self.chunks(1 << 24))
        with self.open() as stream:
            return stream.read()

    def head(self) -> bytes:
        """The first whole lines: at least a few, and about HEAD_BYTES of them."""
        head = b""
        for chunk in self.chunks(HEAD_BYTES):
            head += chunk
            if len(chunk) == HEAD_BYTES and (head.count(b"\n") > 3 or head.count(b"\r") > 3):
                return head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]
            if len(head) > MAX_LINE_BYTES:
                raise self.long_line()
        return head

    def lines(self, start: int, stop: int) -> tuple[int, bytes]:
        """The lines that begin in a range of bytes, and the offset of the first.

        A compressed file is one range, however long it turns out to be.
        """
        if self.codec:
            return start, self.content()[start:]
        with self.open() as stream:
            if start:
                stream.seek(start - 1)
                start += len(self._rest_of_line(stream)) - 1
            if start >= stop:
                return start, b""
            stream.seek(stop - 1)
            stop += len(self._rest_of_line(stream)) - 1
            stream.seek(start)
            return start, stream.read(stop - start)

    def line_number(self, offset: int) -> int:
        """The line that holds a byte. This reads all before it, so only errors ask."""
        feeds = returns = 0
        for chunk in self.chunks(1 << 24):
            feeds = feeds + chunk.count(b"\n", 0, offset)
            returns = returns + chunk.count(b"\r", 0, offset)
            if (offset := offset - len(chunk)) <= 0:
                break
        return 1 + (feeds or returns)

    def long_line(self) -> InputError:
        return InputError(
            f"{self.name}: a line is longer than the limit of {MAX_LINE_BYTES >> 20} MB"
        )

    def _rest_of_line(self, stream: BinaryIO) -> bytes:
        rest = io.BytesIO()
        while chunk := stream.read(max(1 << 11, rest.tell())):
            if end := LINE_END.search(chunk + stream.read(chunk.endswith(b"\r"))):
                return rest.getvalue() + end.string[: end.end()]
            rest.write(chunk)
            if rest.tell() > MAX_LINE_BYTES:
                raise self.long_line()
        return rest.getvalue()


@dataclass(frozen=True)
class Lines:
    """The lines of a file that begin in a range of bytes."""

    file: File
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def key(self) -> str:
        return repr(self)


def stamp_of(info: dict[str, Any]) -> str:
    marks = (info.get(key) for key in ("mtime", "modification_time", "ETag"))
    return f"{info['size']}:{next((mark for mark in marks if mark is not None), '')}"
