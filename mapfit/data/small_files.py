"""Many small delimited files that start alike, read as if they were one.

The driver reads only the first bytes of each, to see that it has the table's header. A worker
checks each file's quotes, and parses the rows of many files at once. A value that does not fit the
table's notation is refused with its file and line, as it would be in one large file.
"""

import functools
import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from mapfit.core import threads
from mapfit.core.errors import InputError
from mapfit.data.delimited import DelimitedPiece, is_written_in
from mapfit.data.dialect import FileOptions, sniff
from mapfit.data.files import BOM, HEAD_BYTES, LINE_END, File
from mapfit.data.header import Header
from mapfit.data.rows import Rows, Schema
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
class SmallFilesPiece(TablePiece):
    """Whole files, which all have this header."""

    files: tuple[File, ...]
    header: Header
    options: FileOptions
    size: int

    @functools.cached_property
    def key(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()

    def batches(self, schema: Schema) -> Iterator[Batch]:
        return (batch for batch, _ in self._numbered_batches(schema))

    def read(self, schema: Schema) -> Iterator[Rows]:
        for batch, file_number in self._numbered_batches(schema):
            yield replace(batch.rows(schema), file_number=file_number)

    def _numbered_batches(self, schema: Schema) -> Iterator[tuple[Batch, np.ndarray]]:
        """Each batch, with the number of each row's file."""
        start = self.header.start
        texts = _for_each(lambda file: file.content()[start:], self.files)
        is_usual = [is_written_in(self.header.dialect, text) for text in texts]
        for are_usual, run in itertools.groupby(range(len(texts)), is_usual.__getitem__):
            numbers = list(run)
            if are_usual and (joined := self._joined(numbers, texts, schema)):
                yield joined
                continue
            for number in numbers:
                text = texts[number]
                own = None if are_usual else _with_own_quotes(self.header, text, self.options)
                for batch in self._piece(number, own).batches_of(start, text, schema):
                    yield batch, np.full(batch.length, number, np.int32)

    def _piece(self, number: int, header: Header | None = None) -> DelimitedPiece:
        file = self.files[number]
        return DelimitedPiece(file, self.header.start, file.size, header or self.header)

    def _joined(
        self, numbers: list[int], texts: list[bytes], schema: Schema
    ) -> tuple[Batch, np.ndarray] | None:
        """The rows of several files, or None if the files must be parsed one by one."""
        first = self._piece(numbers[0])
        bodies = [texts[number].rstrip(b"\r\n") for number in numbers]
        whole = b"\n".join([*bodies, b""])
        try:
            columns, length = first.own_columns(whole, schema)
        except pa.ArrowInvalid:  # Parsing the files one by one will name the line.
            return None
        # No file has more rows than lines. So if the totals agree, each file's counts do.
        counts = [body.count(b"\n") + bool(body) for body in bodies]
        has_bare_returns = b"\r" in whole and whole.count(b"\r") != whole.count(b"\r\n")
        if not length or sum(counts) != length or has_bare_returns:
            return None
        file_number = np.repeat(np.array(numbers, np.int32), counts)
        for name, key in first.partition_keys(schema).items():
            values = pa.array([dict(file.partition)[key] for file in self.files])
            columns[name] = values.take(file_number)

        def where(row: int) -> str:
            number = file_number[row]
            lines_before = row - int(np.searchsorted(file_number, number))
            return self._piece(number).place(self.header.start, lines_before)

        return Batch(columns, length, where, self.header.notation, is_text=True), file_number


def _with_own_quotes(header: Header, text: bytes, options: FileOptions) -> Header:
    """The header, with the quote and escape characters that these rows show."""
    head = text[: text.find(b"\n", HEAD_BYTES) + 1 or None].decode(errors="replace")
    own = sniff(head, FileOptions(delimiter=header.dialect.delimiter, quote=options.quote))
    return replace(header, dialect=replace(header.dialect, quote=own.quote, escape=own.escape))
