"""Parquet and Arrow files. A piece is a range of rows within some row groups or record batches."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mapfit.core.errors import InputError
from mapfit.core.threads import budget
from mapfit.data.arrow_types import index_columns, is_string, kind_of_type, spark_durations
from mapfit.data.cached_stream import CachedStream
from mapfit.data.files import File
from mapfit.data.names import Names
from mapfit.data.notation import Notation
from mapfit.data.rows import Schema
from mapfit.data.table import Batch, TablePiece, constant
from mapfit.data.values import kind_of_text

CHUNK_BYTES = 1 << 24
SHUFFLED = b"mapfit.shuffled"
"""In a file's metadata, this says that its rows are a random part of the data."""
MAGIC = {b"PAR1": "parquet", b"ARROW1": "arrow"}


@dataclass(frozen=True)
class Origin:
    """What a source's columns do not say. mapfit's copies of a source keep it as metadata."""

    is_text: bool = False
    """Whether the cells had no types. A copy's plain strings then have none either."""
    index: Sequence[str] = ()
    """The columns that only label the rows, and are no features."""
    notation: Notation = field(default_factory=Notation)

    @classmethod
    def of(cls, schema: pa.Schema) -> "Origin":
        metadata = schema.metadata or {}
        if b"mapfit.origin" not in metadata:
            return cls(SHUFFLED in metadata, index_columns(schema))
        stored = json.loads(metadata[b"mapfit.origin"])
        return cls(stored["is_text"], tuple(stored["index"]), Notation(**stored["notation"]))

    @property
    def metadata(self) -> dict[bytes, bytes]:
        return {b"mapfit.origin": json.dumps(asdict(self)).encode()}


@contextmanager
def _opened(
    file: File, kind: str, coded: Sequence[str] = (), is_shared: bool = False
) -> Iterator[Any]:
    """A reader of the file. The `coded` columns keep the dictionaries that Parquet stores.

    `is_shared` says that other pieces need the same bytes.
    """
    with file.open(native=True) as stream:
        shared = stream if file.is_local else CachedStream(file, stream)
        try:
            if kind == "arrow":
                yield pa.ipc.open_file(shared if is_shared else stream)
                return
            # Spark's timestamps would wrap around in nanoseconds, which end in 2262.
            options: dict[str, Any] = {"coerce_int96_timestamp_unit": "us"}
            # A disk is read in small steps, which saves memory, and a server in few requests.
            options |= {"pre_buffer": not file.is_local, "buffer_size": file.is_local << 16}
            options["metadata"] = _footer(shared, file.size)
            source = shared if is_shared else stream
            reader = pq.ParquetFile(source, **options)
            if words := [
                f.name for f in reader.schema_arrow if f.name in coded and is_string(f.type)
            ]:
                reader = pq.ParquetFile(source, read_dictionary=words, **options)
            yield reader
        except (pa.ArrowInvalid, OSError) as error:
            if getattr(error, "errno", None) or isinstance(error, TimeoutError):
                raise
            raise InputError(f"{file.name}: damaged {kind.title()} file: {error}") from error


def _footer(stream: Any, size: int) -> pq.FileMetaData:
    """A Parquet file's metadata. Arrow would fetch 64 KB for it, which may be the whole file."""
    stream.seek(max(size - 8, 0))
    ending = stream.read(8)
    length = int.from_bytes(ending[:4], "little")
    if not (ending.endswith(b"PAR1") and length <= size - 12):
        raise pa.ArrowInvalid("it has no footer, so it may have been cut short")
    stream.seek(size - 8 - length)
    return pq.read_metadata(pa.BufferReader(b"PAR1" + stream.read(length) + ending))


def inspect(file: File, kind: str) -> tuple[pa.Schema, list[str | None], list[tuple[int, int]]]:
    """The file's fields, their kinds, and the rows and bytes of each of its groups."""
    with _opened(file, kind) as reader:
        fields = reader.schema if kind == "arrow" else reader.schema_arrow
        kinds = [kind_of_type(field.type) for field in fields]
        if kind == "parquet":
            groups = map(reader.metadata.row_group, range(reader.metadata.num_row_groups))
            sizes = [
                (group.num_rows, max(group.total_byte_size, 8 * group.num_rows * group.num_columns))
                for group in groups
            ]
            return fields, kinds, sizes
        # Reading only the first column is enough to count a batch's rows.
        with _some_columns(file, [0]) as thin:
            counts = [thin.get_batch(i).num_rows for i in range(thin.num_record_batches)]
        strings = [place for place, field in enumerate(fields) if is_string(field.type)]
        if counts and strings and Origin.of(fields).is_text:
            with _some_columns(file, strings) as thin:
                for place, column in zip(strings, thin.get_batch(0).columns, strict=True):
                    kinds[place] = kind_of_text(column.drop_null()[:1000].to_pylist())
        return (
            fields,
            kinds,
            [(count, file.size * count // max(sum(counts), 1)) for count in counts],
        )


@contextmanager
def _some_columns(file: File, places: list[int]) -> Iterator[pa.ipc.RecordBatchFileReader]:
    with file.open(native=True) as stream:
        yield pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(included_fields=places))


@dataclass(frozen=True)
class ColumnarPiece(TablePiece):
    file: File
    kind: str
    origin: Origin
    groups: range
    first: int
    """The row of the file at which the first group starts."""
    rows: range
    """The rows of the file that belong to this piece."""
    size: int
    is_shared: bool
    """Whether other pieces have rows of the same group."""

    @property
    def key(self) -> str:
        return repr(self)

    def batches(self, schema: Schema) -> Iterator[Batch]:
        with _opened(self.file, self.kind, schema.categories, self.is_shared) as reader:
            fields = reader.schema if self.kind == "arrow" else reader.schema_arrow
            own = set(fields.names)
            partition = {key: value for key, value in self.file.partition if key not in own}
            names = Names([*fields.names, *partition], self.file.name)
            stored = {name: names.exact(name) for name in schema.wanted()}
            durations = spark_durations(fields)

            def column(batch: pa.RecordBatch, name: str, length: int) -> pa.Array:
                if name in partition:
                    return constant(partition[name], length)
                return batch[name].cast(pa.duration("us")) if name in durations else batch[name]

            at = self.first
            for whole in self._stored_batches(reader, sorted(own.intersection(stored.values()))):
                start = max(at, self.rows.start)
                length = min(at + whole.num_rows, self.rows.stop) - start
                if length > 0:
                    part = whole.slice(start - at, length)
                    yield Batch(
                        {name: column(part, exact, length) for name, exact in stored.items()},
                        length,
                        lambda row, start=start: f"{self.file.name}, row {start + row + 1}",  # type: ignore[misc]
                        self.origin.notation,
                        self.origin.is_text,
                    )
                at += whole.num_rows
                if at >= self.rows.stop:
                    return

    def _stored_batches(self, reader: Any, columns: list[str]) -> Iterator[pa.RecordBatch]:
        if self.kind == "arrow":
            return map(reader.get_batch, self.groups)
        rows = min(max(CHUNK_BYTES * len(self.rows) // max(self.size, 1), 64), 1 << 20)
        # A piece that starts within a group must decode the rows before it too, and would lag.
        threads = budget() > 1 or self.rows.start > self.first
        return iter(reader.iter_batches(rows, list(self.groups), columns, use_threads=threads))
