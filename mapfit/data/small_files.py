"""Many small delimited files that start alike, read as if they were one.

The driver reads only the first bytes of each, to see that it has the table's header. A worker
checks each file's quotes as it reads the rows. A value that does not fit the
table's notation is refused with its file and line, as it would be in one large file.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from mapfit.core import threads
from mapfit.core.errors import InputError
from mapfit.data.delimited import DelimitedPiece, is_written_in
from mapfit.data.dialect import FileOptions, sniff
from mapfit.data.files import BOM, HEAD_BYTES, LINE_END, File, Lines
from mapfit.data.header import Header
from mapfit.data.rows import Schema
from mapfit.data.table import Batch, TablePiece
from mapfit.data.values import kind_of_text

T = TypeVar("T")

REQUESTS_AT_ONCE = 16


def starting_like(leader: File, header: Header, files: Sequence[File]) -> list[File]:
    """Those of the files that have the leader's header, or if it has none, start with a row."""
    head = leader.head()
    prefix = head[: header.start]
    has_header = prefix not in (b"", BOM)
    length = len(prefix) if has_header else 2 * len(LINE_END.split(head, 1)[0]) + 16
    keys = [key for key, _ in leader.partition]

    def is_alike(file: File) -> bool:
        if [key for key, _ in file.partition] != keys:
            return False
        try:
            start = next(replace(file, codec=leader.codec).chunks(length), b"")
        except InputError:  # It is not compressed as the leader is.
            return False
        if has_header:
            return start == prefix
        return start.startswith(BOM) == bool(prefix) and _starts_with_row(start, header)

    return list(itertools.compress(files, _for_each(is_alike, files)))


def _starts_with_row(start: bytes, header: Header) -> bool:
    """Whether the first line has numbers where the table has, and they could not be names."""
    line, *rest = LINE_END.split(start.removeprefix(BOM), 1)
    records = header.dialect.records(line.decode(errors="replace"))
    if not (rest and records and len(records[0][1]) == len(header.names)):
        return False
    cells = [
        cell for cell, kind in zip(records[0][1], header.kinds, strict=True) if kind == "number"
    ]
    wholes = [int(cell) for cell in cells if cell.isdecimal()]
    may_be_years = len(wholes) == len(cells) > 2 and wholes == sorted(set(wholes))
    return kind_of_text(cells) == "number" and not may_be_years


def _for_each(work: Callable[[File], T], files: Sequence[File]) -> list[T]:
    """Waiting for a server takes no core, whereas threads only slow small reads from a disk."""
    with threads.limited(1 if all(file.is_local for file in files) else REQUESTS_AT_ONCE):
        return threads.parallel_map(work, files)


@dataclass(frozen=True)
class SmallFilePiece(Lines, TablePiece):
    """A whole file, which has this header."""

    header: Header
    options: FileOptions

    def batches(self, schema: Schema) -> Iterator[Batch]:
        text = self.file.content()[self.start :]
        header = self.header
        if not is_written_in(header.dialect, text):
            header = _with_own_quotes(header, text, self.options)
        piece = DelimitedPiece(self.file, self.start, self.file.size, header)
        return piece.batches_of(self.start, text, schema)


def _with_own_quotes(header: Header, text: bytes, options: FileOptions) -> Header:
    """The header, with the quote and escape characters that these rows show."""
    head = text[: text.find(b"\n", HEAD_BYTES) + 1 or None].decode(errors="replace")
    own = sniff(head, FileOptions(delimiter=header.dialect.delimiter, quote=options.quote))
    return replace(header, dialect=replace(header.dialect, quote=own.quote, escape=own.escape))
