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
from mapfit.core.threads import parallel_map
from mapfit.data import columnar, libsvm
from mapfit.data.arrow_types import kind_of_type
from mapfit.data.columnar import Origin
from mapfit.data.delimited import DelimitedPiece
from mapfit.data.dialect import Dialect, FileOptions
from mapfit.data.files import CODECS, File
from mapfit.data.header import Header, read_header
from mapfit.data.listing import find
from mapfit.data.names import Names
from mapfit.data.notation import Notation
from mapfit.data.rows import Piece, Rows, Schema
from mapfit.data.table import Batch, unlabelled_where_no_id
from mapfit.data.values import kind_of_text

TEXT_BYTES = 1 << 24
"""The most text that a worker parses at once."""
SAMPLE_BYTES = 1 << 15
AS_FOUND = FileOptions()
INFLATION = 8
"""How much larger a compressed file is assumed to be once it is read."""


@dataclass(frozen=True)
class Source:
    name: str
    size: int
    columns: tuple[tuple[str, str | None], ...]
    """Each column's name and kind. Empty for LIBSVM files and arrays."""
    origin: Origin = dataclasses.field(default=Origin(), kw_only=True)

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

    def later_samples(self, count: int) -> list[DelimitedPiece]:
        """A few lines from each of some evenly spaced places. A compressed file has no places."""
        if not self.header or self.file.codec:
            return []
        step = max(SAMPLE_BYTES, self.file.size // count)
        stops = range(self.file.size, self.header.start + SAMPLE_BYTES, -step)
        return [DelimitedPiece(self.file, stop - SAMPLE_BYTES, stop, self.header) for stop in stops]


@dataclass(frozen=True)
class ColumnarSource(Source):
    file: File
    kind: str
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
                        self.file, self.kind, self.origin, groups, first, range(*span), share
                    )
                )
            first += rows
        return pieces


@dataclass(frozen=True)
class MemorySource(Source):
    """Arrays, or a data frame's columns with `rows` holding only its label and weight."""

    rows: Rows
    frame: pa.Table | None = None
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
        columns = tuple((field.name, kind_of_type(field.type)) for field in X.schema)
        rows = Rows(np.empty((X.num_rows, 0)), label=label, weight=weight)
        size = 8 * X.num_rows * X.num_columns
        return cls("X", size, columns, rows, X, origin=_origin(X.schema, options))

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
        names = Names(self.frame.column_names, self.name)
        rows = Batch(
            {name: self.frame.column(names.index(name)) for name in schema.wanted()},
            len(self.rows),
            lambda row: f"X, row {self.first + row + 1}",
            self.origin.notation,
        ).rows(schema)
        beside: dict[str, Any] = {"label": self.rows.label, "weight": self.rows.weight}
        given = {name: array for name, array in beside.items() if array is not None}
        yield unlabelled_where_no_id(dataclasses.replace(rows, **given), schema)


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
    partition_kinds = _partition_kinds(found)
    opened = parallel_map(
        lambda file: _open(file, options, dialects, partition_kinds),
        [file for file in found if file.size],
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


def _origin(fields: pa.Schema, options: FileOptions) -> Origin:
    origin = Origin.of(fields)
    given = Notation(options.decimal, options.dates)
    return dataclasses.replace(origin, notation=given.completed(origin.notation))


def _partition_kinds(files: list[File]) -> dict[str, str | None]:
    """The kind of each column that folders name. One word among its values makes it categories."""
    cells: dict[str, set[str]] = {}
    for key, value in {pair for file in files for pair in file.partition}:
        cells.setdefault(key, set()).add(value or "")
    kinds = {
        key: "category"
        if "category" in (kind_of_text([cell]) for cell in some)
        else kind_of_text(some)
        for key, some in cells.items()
    }
    return kinds | {key: kind for file in files for key, kind in file.declared_kinds}


def _open(
    file: File,
    options: FileOptions,
    dialects: dict[bytes, Dialect],
    partition_kinds: dict[str, str | None],
) -> Source | None:
    with file.open() as stream:
        magic = stream.read(8)

    def with_partition(names: Sequence[str], kinds: Sequence[str | None]) -> Any:
        folders = ((key, partition_kinds[key]) for key, _ in file.partition if key not in names)
        return (*zip(names, kinds, strict=True), *folders)

    if kind := next(
        (kind for start, kind in columnar.MAGIC.items() if magic.startswith(start)), None
    ):
        fields, kinds, groups = columnar.inspect(file, kind)
        if not any(rows for rows, _ in groups):
            return None
        return ColumnarSource(
            file.name,
            sum(length for _, length in groups),
            with_partition(fields.names, kinds),
            file,
            kind,
            tuple(groups),
            is_shuffled=columnar.SHUFFLED in (fields.metadata or {}),
            origin=_origin(fields, options),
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
    columns = with_partition(header.names, header.kinds)
    origin = Origin(True, header.index, header.notation)
    return TextSource(file.name, size, columns, file, header, origin=origin)
