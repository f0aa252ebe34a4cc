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
from mapfit.data.delimited import DelimitedPiece, is_written_in
from mapfit.data.dialect import Dialect, FileOptions
from mapfit.data.files import CODECS, File
from mapfit.data.header import Header, read_header
from mapfit.data.listing import find
from mapfit.data.names import Names
from mapfit.data.notation import Notation
from mapfit.data.rows import Piece, Rows, Schema
from mapfit.data.small_files import SmallFilesPiece, starting_like
from mapfit.data.table import Batch, unlabelled_where_no_id
from mapfit.data.values import kind_of_text

TEXT_BYTES = 1 << 24
"""The most text that a worker parses at once."""
SAMPLE_BYTES = 1 << 15
AS_FOUND = FileOptions()
INFLATION = 8
"""How much larger a compressed file is assumed to be once it is read."""
SMALL_FILE_BYTES = 1 << 22
MOST_INSPECTED = 32
"""Of more small files than this that start alike, only some are inspected on the driver."""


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
class SmallFilesSource(Source):
    """Consecutive small files of a table whose other files have been inspected."""

    files: tuple[File, ...]
    header: Header
    options: FileOptions

    def cut(self, size: int, finely: bool) -> Sequence[Piece]:
        step = max(1, len(self.files) * min(size, TEXT_BYTES) // self.size)
        runs = (self.files[start:stop] for start, stop in _ranges(0, len(self.files), step))
        return [
            SmallFilesPiece(run, self.header, self.options, sum(map(_text_size, run)))
            for run in runs
        ]


def _text_size(file: File) -> int:
    return file.size * (INFLATION if file.codec else 1)


@dataclass(frozen=True)
class ColumnarSource(Source):
    file: File
    kind: str
    groups: tuple[tuple[int, int], ...]
    is_shuffled: bool

    def cut(self, size: int, finely: bool) -> Sequence[Piece]:
        pieces = []
        first = 0
        ends = np.cumsum([length for _, length in self.groups])
        for _, run in itertools.groupby(
            range(len(ends)), lambda i: (ends[i] - self.groups[i][1] // 2) // size
        ):
            numbers = list(run)
            rows, length = map(int, np.sum([self.groups[i] for i in numbers], axis=0))
            groups = range(numbers[0], numbers[-1] + 1)
            step = -(-rows * size // max(length, 1)) if finely and len(groups) == 1 else rows
            spans = _ranges(first, first + rows, step)
            for start, stop in spans:
                pieces.append(
                    columnar.ColumnarPiece(
                        self.file,
                        self.kind,
                        self.origin,
                        groups,
                        first,
                        range(start, stop),
                        size=length * (stop - start) // max(rows, 1),
                        is_shared=len(spans) > 1,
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
    found = [file for location in locations for file in find(location) if file.size]
    inspector = _Inspector(options, _partition_kinds(found))
    tables = inspector.shared_headers(found)
    parallel_map(inspector.inspect, [file for file in found if file not in tables])
    sources: list[Source] = []
    for table, run in itertools.groupby(found, tables.get):
        if table is None:
            sources += filter(None, map(inspector.inspect, run))
        else:
            sources.append(_small_files(table, list(run), options))
    if not sources:
        raise InputError(f"{', '.join(locations)}: there are no rows")
    if any(not source.columns for source in sources):
        sources = [_as_libsvm(source) for source in sources]
    return sources


def _small_files(table: TextSource, run: list[File], options: FileOptions) -> SmallFilesSource:
    assert table.header
    files = tuple(dataclasses.replace(file, codec=table.file.codec) for file in run)
    size = sum(map(_text_size, files))
    return SmallFilesSource(
        files[0].name, size, table.columns, files, table.header, options, origin=table.origin
    )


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


class _Inspector:
    """Finds the format and the columns of a data set's files, and looks at none of them twice."""

    def __init__(self, options: FileOptions, partition_kinds: dict[str, str | None]) -> None:
        self._options = options
        self._partition_kinds = partition_kinds
        self._dialects: dict[tuple[bytes, bool], Dialect] = {}
        self._inspected: dict[File, Source | None] = {}

    def shared_headers(self, found: list[File]) -> dict[File, TextSource]:
        """The small files that need no inspection, each with a source that it is read like."""
        tables: dict[File, TextSource] = {}
        rest = [file for file in found if file.size <= SMALL_FILE_BYTES]
        while len(rest) > MOST_INSPECTED:
            leader = self.inspect(max(rest[len(rest) // 2 :][:8], key=lambda file: file.size))
            if not (isinstance(leader, TextSource) and leader.header and leader.header.names[1:]):
                break
            most = SMALL_FILE_BYTES // (INFLATION if leader.file.codec else 1)
            small = [file for file in rest if file.size <= most]
            alike = starting_like(leader.file, leader.header, small)
            if len(alike) <= MOST_INSPECTED:
                break
            if table := self._sampled(leader, alike):
                tables |= {file: table for file in alike if file not in self._inspected}
            taken = set(alike)
            rest = [file for file in rest if file not in taken]
        return tables

    def _sampled(self, leader: TextSource, alike: list[File]) -> TextSource | None:
        """The leader with the notation of some evenly spaced files, or None if they disagree."""
        header = leader.header
        assert header
        count = min(len(alike) // 12, MOST_INSPECTED)
        some = [alike[at] for at in np.linspace(0, len(alike) - 1, count).astype(int)]
        notations = [header.notation]
        for source in filter(None, (self.inspect(file, header.dialect) for file in some)):
            own = source.header if isinstance(source, TextSource) else None
            if not own or (own.names, own.start) != (header.names, header.start):
                return None
            notations.append(own.notation)
        agreed = Notation.agreed(notations)
        if any(own.completed(agreed) != agreed for own in notations):
            return None
        return dataclasses.replace(leader, header=dataclasses.replace(header, notation=agreed))

    def inspect(self, file: File, likely: Dialect | None = None) -> Source | None:
        """The file as a source, or None if it has no rows. Text may be in the `likely` dialect."""
        if file not in self._inspected:
            with file.open() as stream:
                magic = stream.read(8)
            kind, codec = (
                next((name for start, name in known.items() if magic.startswith(start)), None)
                for known in (columnar.MAGIC, CODECS)
            )
            self._inspected[file] = (
                self._columnar(file, kind)
                if kind
                else self._text(dataclasses.replace(file, codec=codec), likely)
            )
        return self._inspected[file]

    def _columnar(self, file: File, kind: str) -> Source | None:
        fields, kinds, groups = columnar.inspect(file, kind)
        if not any(rows for rows, _ in groups):
            return None
        return ColumnarSource(
            file.name,
            sum(length for _, length in groups),
            self._with_partition(file, fields.names, kinds),
            file,
            kind,
            tuple(groups),
            is_shuffled=columnar.SHUFFLED in (fields.metadata or {}),
            origin=_origin(fields, self._options),
        )

    def _text(self, file: File, likely: Dialect | None) -> Source | None:
        options = self._options
        head = file.head()
        if head.startswith((b"PAR1", b"PK\x03\x04", b"\xfd7zXZ")):
            raise InputError(
                f"{file.name}: unpack this archive or workbook first; gzip, bzip2 and zstd text is"
                " read as it is"
            )
        if libsvm.looks_like(head) and options.delimiter is None and not options.columns:
            return TextSource(file.name, _text_size(file), (), file, None)
        # Files that start with the same line, as one job's output does, mostly share a dialect.
        has_quotes = b'"' in head
        family = (head.partition(b"\n")[0], has_quotes)
        known = likely or self._dialects.get(family)
        if known and has_quotes and not is_written_in(known, head):
            known = None
        header = read_header(head, file.name, options, known)
        if header is None:
            return None
        self._dialects.setdefault(family, header.dialect)
        columns = self._with_partition(file, header.names, header.kinds)
        origin = Origin(True, header.index, header.notation)
        return TextSource(file.name, _text_size(file), columns, file, header, origin=origin)

    def _with_partition(
        self, file: File, names: Sequence[str], kinds: Sequence[str | None]
    ) -> tuple[tuple[str, str | None], ...]:
        keys = (key for key, _ in file.partition if key not in names)
        return (
            *zip(names, kinds, strict=True),
            *((key, self._partition_kinds[key]) for key in keys),
        )
