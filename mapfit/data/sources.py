"""Sources: files and in-memory data that know their columns, and how to be cut into pieces."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from mapfit.core import files as storage
from mapfit.core import plain
from mapfit.core.errors import InputError
from mapfit.core.threads import spread
from mapfit.data import columnar, libsvm, table
from mapfit.data.delimited import DelimitedPiece
from mapfit.data.dialect import Dialect, FileOptions, Header, read_header
from mapfit.data.files import CODECS, File, find
from mapfit.data.rows import Piece, Rows, Schema
from mapfit.data.values import Notation, kind_of

TEXT_BYTES = 1 << 24
"""The most text that a worker parses at once."""
AS_FOUND = FileOptions()
INFLATION = 8
"""How much larger a compressed file is assumed to be once it is read."""


@dataclass(frozen=True)
class Source:
    name: str
    size: int
    columns: tuple[tuple[str, str | None], ...]
    """Each column's name and kind. Empty for LIBSVM files and arrays."""

    def cut(self, size: int, finely: bool) -> Sequence[Piece]:
        """Pieces of about `size` bytes. Only if `finely` may that cost reading some rows twice."""
        raise NotImplementedError


def even_part(size: int, most: int) -> int:
    """The largest equal parts of `size` that are within `most`. Unequal ones leave cores idle."""
    return max(1, -(-size // max(1, -(-size // most))))


def _ranges(start: int, stop: int, step: int) -> list[tuple[int, int]]:
    count = max(1, -(-(stop - start) // max(step, 1)))
    return list(itertools.pairwise(start + (stop - start) * k // count for k in range(count + 1)))


@dataclass(frozen=True)
class TextSource(Source):
    file: File
    header: Header | None
    """None for LIBSVM text."""

    def cut(self, size: int, finely: bool) -> Sequence[Piece]:
        start = self.header.start if self.header else 0
        if self.file.codec:
            ranges = [(start, start + self.size)]
        else:
            ranges = _ranges(start, self.file.size, even_part(size, TEXT_BYTES))
        if self.header:
            return [DelimitedPiece(self.file, start, stop, self.header) for start, stop in ranges]
        return [libsvm.LibsvmPiece(self.file, *span) for span in ranges]


@dataclass(frozen=True)
class ColumnarSource(Source):
    file: File
    kind: str
    notation: Notation
    groups: tuple[tuple[int, int], ...]
    is_shuffled: bool

    def cut(self, size: int, finely: bool) -> Sequence[Piece]:
        pieces, first = [], 0
        ends = np.cumsum([length for _, length in self.groups])
        for _, run in itertools.groupby(
            range(len(ends)), lambda i: (ends[i] - self.groups[i][1] // 2) // size
        ):
            numbers = list(run)
            rows, length = map(int, np.sum([self.groups[i] for i in numbers], axis=0))
            groups = range(numbers[0], numbers[-1] + 1)
            step = -(-rows * size // max(length, 1)) if finely and len(groups) == 1 else rows
            for span in _ranges(first, first + rows, step):
                share = length * (span[1] - span[0]) // max(rows, 1)
                pieces.append(
                    columnar.ColumnarPiece(
                        self.file, self.kind, self.notation, groups, first, range(*span), share
                    )
                )
            first += rows
        return pieces


@dataclass(frozen=True)
class MemorySource(Source):
    """Arrays, or a data frame's columns with `rows` holding only its label and weight."""

    rows: Rows
    frame: pa.Table | None = None
    notation: Notation = dataclasses.field(default_factory=Notation)
    first: int = 0
    key = None

    @classmethod
    def of(
        cls,
        X: Any,
        label: Any = None,
        weight: np.ndarray | None = None,
        options: FileOptions = AS_FOUND,
    ) -> "MemorySource":
        if not isinstance(X, pa.Table):
            size = 12 * X.nnz + 8 * X.shape[0] if sparse.issparse(X) else 8 * X.size
            return cls("X", size, (), Rows(X, label=label, weight=weight))
        columns = tuple(zip(X.column_names, table.kinds_of(X), strict=True))
        rows = Rows(np.empty((X.num_rows, 0)), label=label, weight=weight)
        return cls(
            "X",
            8 * X.num_rows * X.num_columns,
            columns,
            rows,
            X,
            table.notation_of(X, options.decimal, options.dates),
        )

    def cut(self, size: int, finely: bool) -> Sequence[Piece]:
        count = len(self.rows)
        step = -(-count * size // max(self.size, 1))
        return [
            dataclasses.replace(
                self,
                size=self.size * (stop - start) // count,
                rows=self.rows[start:stop],
                frame=None if self.frame is None else self.frame.slice(start, stop - start),
                first=start,
            )
            for start, stop in _ranges(0, count, step)
        ]

    def read(self, schema: Schema) -> Iterator[Rows]:
        if self.frame is None:
            yield self.rows
            return
        if self.rows.label is not None:
            schema = dataclasses.replace(schema, label=None)
        names = table.Names(self.frame.column_names, self.name)
        columns = {name: self.frame.column(names.index(name)) for name in schema.wanted()}
        rows = table.to_rows(
            columns,
            len(self.rows),
            schema,
            self.notation,
            lambda row: f"X, row {self.first + row + 1}",
        )
        beside: dict[str, Any] = {"label": self.rows.label, "weight": self.rows.weight}
        yield dataclasses.replace(
            rows, **{name: array for name, array in beside.items() if array is not None}
        )


@dataclass(frozen=True)
class StagedPiece:
    """Rows that were in the driver's memory, written once to where the workers can read them."""

    file: File
    size: int

    @classmethod
    def of(cls, piece: Piece, schema: Schema, uri: str) -> "StagedPiece":
        storage.write(uri, plain.dumps(list(piece.read(schema))))
        return cls(File.at(uri, uri), piece.size)

    @property
    def key(self) -> str:
        return repr(self)

    def read(self, schema: Schema) -> Iterator[Rows]:
        with self.file.open() as stream:
            yield from plain.loads(stream.read())


def open_sources(locations: Sequence[str], options: FileOptions) -> list[Source]:
    """The files that hold rows, each recognised by its content and not by its name."""
    found = [file for location in locations for file in find(location)]
    dialects: dict[bytes, Dialect] = {}
    opened = spread(
        lambda file: _open(file, options, dialects), [file for file in found if file.size]
    )
    sources = [source for source in opened if source]
    if not sources:
        raise InputError(f"{', '.join(locations)}: there are no rows")
    if any(not source.columns for source in sources):
        sources = [_as_libsvm(source) for source in sources]
    return sources


def _as_libsvm(source: Source) -> Source:
    """A LIBSVM file whose first rows have only labels looks like a table of one column."""
    if not source.columns:
        return source
    if (
        isinstance(source, TextSource)
        and source.header
        and not source.header.is_written
        and len(source.header.names) == 1
    ):
        return dataclasses.replace(source, columns=(), header=None)
    raise InputError(
        f"{source.name}: this is a table, but other files of the data set are LIBSVM text"
    )


def _open(file: File, options: FileOptions, dialects: dict[bytes, Dialect]) -> Source | None:
    with file.open() as stream:
        magic = stream.read(8)
    partition = tuple((key, kind_of([value])) for key, value in file.partition)

    def with_partition(names: Sequence[str], kinds: Sequence[str | None]) -> Any:
        return (
            *zip(names, kinds, strict=True),
            *(pair for pair in partition if pair[0] not in names),
        )

    if kind := next(
        (kind for start, kind in columnar.MAGIC.items() if magic.startswith(start)), None
    ):
        sample, groups = columnar.inspect(file, kind)
        if not any(rows for rows, _ in groups):
            return None
        columns = with_partition(sample.column_names, table.kinds_of(sample))
        size, notation = (
            sum(length for _, length in groups),
            table.notation_of(sample, options.decimal, options.dates),
        )
        return ColumnarSource(
            file.name,
            size,
            columns,
            file,
            kind,
            notation,
            tuple(groups),
            columnar.SHUFFLED in (sample.schema.metadata or {}),
        )
    codec = next((codec for start, codec in CODECS.items() if magic.startswith(start)), None)
    file = dataclasses.replace(file, codec=codec)
    head, size = file.head(), file.size * (INFLATION if codec else 1)
    if head.startswith((b"PAR1", b"PK\x03\x04", b"\xfd7zXZ")):
        raise InputError(
            f"{file.name}: unpack this archive or workbook first; gzip, bzip2 and zstd text is"
            " read as it is"
        )
    if libsvm.looks_like(head) and options.delimiter is None and not options.columns:
        return TextSource(file.name, size, (), file, None)
    # Files that start with the same line, as one job's output does, share a dialect.
    first_line = head.partition(b"\n")[0]
    header = read_header(
        head, file.name, options, None if b'"' in head else dialects.get(first_line)
    )
    if header is None:
        return None
    if b'"' not in head:
        dialects[first_line] = header.dialect
    return TextSource(file.name, size, with_partition(header.names, header.kinds), file, header)
