"""Parquet and Arrow files. A piece is a range of rows within some row groups or record batches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mapfit.core.errors import InputError
from mapfit.core.threads import budget
from mapfit.data.files import File
from mapfit.data.rows import Rows, Schema
from mapfit.data.table import Names, partition_columns, to_rows
from mapfit.data.values import Notation, is_text

CHUNK_BYTES = 1 << 24
SHUFFLED = b"mapfit.shuffled"
"""In a file's metadata, this says that its rows are a random part of the data."""
MAGIC = {b"PAR1": "parquet", b"ARROW1": "arrow"}


@contextmanager
def _opened(file: File, kind: str, coded: Sequence[str] = ()) -> Iterator[Any]:
    """The `coded` columns keep the dictionaries that Parquet stores them with."""
    with file.open(native=True) as stream:
        try:
            if kind == "arrow":
                yield pa.ipc.open_file(stream)
            else:
                # Without a buffer, Arrow would read each column of a row group whole.
                options = {"buffer_size": 1 << 16, "pre_buffer": False}
                reader = pq.ParquetFile(stream, **options)
                if words := [
                    f.name for f in reader.schema_arrow if f.name in coded and is_text(f.type)
                ]:
                    reader = pq.ParquetFile(
                        stream, metadata=reader.metadata, read_dictionary=words, **options
                    )
                yield reader
        except (pa.ArrowInvalid, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise InputError(f"{file.name}: damaged {kind.title()} file: {error}") from error


def inspect(file: File, kind: str) -> tuple[pa.Table, list[tuple[int, int]]]:
    """A sample of the file's first rows, and the rows and bytes of each of its groups."""
    with _opened(file, kind) as reader:
        if kind == "arrow":
            # Reading only the first column is enough to count a batch's rows.
            with file.open(native=True) as stream:
                thin = pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(included_fields=[0]))
                counts = [thin.get_batch(i).num_rows for i in range(thin.num_record_batches)]
            first = [reader.get_batch(0).slice(0, 1000)] if counts else []
            groups = [(count, file.size * count // max(sum(counts), 1)) for count in counts]
            return pa.Table.from_batches(first, reader.schema), groups
        metadata, fields = reader.metadata, reader.schema_arrow
        groups = [
            (group.num_rows, max(group.total_byte_size, 8 * group.num_rows * group.num_columns))
            for group in map(metadata.row_group, range(metadata.num_row_groups))
        ]
        stored_index = (fields.pandas_metadata or {}).get("index_columns", [])
        fields = pa.schema(
            f for f in fields if not (f.name in stored_index and f.name.startswith("__index"))
        )
        texts = [
            field.name
            for field in fields
            if not pa.types.is_primitive(field.type) and not pa.types.is_nested(field.type)
        ]
        batch = next(reader.iter_batches(1000, columns=texts), None) if texts else None
        count = batch.num_rows if batch else 0
        columns = [
            batch[f.name] if batch and f.name in texts else pa.nulls(count, f.type) for f in fields
        ]
        return pa.table(columns, names=fields.names), groups


@dataclass(frozen=True)
class ColumnarPiece:
    file: File
    kind: str
    notation: Notation
    groups: range
    first: int
    """The row of the file at which the first group starts."""
    rows: range
    """The rows of the file that belong to this piece."""
    size: int

    @property
    def key(self) -> str:
        return repr(self)

    def read(self, schema: Schema) -> Iterator[Rows]:
        with _opened(self.file, self.kind, schema.categories) as reader:
            own = (reader.schema if self.kind == "arrow" else reader.schema_arrow).names
            names = Names(
                [*own, *(key for key, _ in self.file.partition if key not in own)], self.file.name
            )
            stored = {name: names.exact(name) for name in schema.wanted()}
            at = self.first
            for whole in self._batches(reader, sorted(set(stored.values()) & set(own))):
                start, at = max(at, self.rows.start), at + whole.num_rows
                count = min(at, self.rows.stop) - start
                if count > 0:
                    batch = whole.slice(start - (at - whole.num_rows), count)
                    found = partition_columns(self.file.partition, count)
                    found |= dict(zip(batch.schema.names, batch.columns, strict=True))
                    yield to_rows(
                        {name: found[exact] for name, exact in stored.items()},
                        count,
                        schema,
                        self.notation,
                        lambda row, start=start: f"{self.file.name}, row {start + row + 1}",  # type: ignore[misc]
                    )
                if at >= self.rows.stop:
                    return

    def _batches(self, reader: Any, columns: list[str]) -> Iterator[pa.RecordBatch]:
        if self.kind == "arrow":
            return map(reader.get_batch, self.groups)
        rows = min(max(CHUNK_BYTES * len(self.rows) // max(self.size, 1), 64), 1 << 20)
        # A piece that starts within a group must decode the rows before it too, and would lag.
        threads = budget() > 1 or self.rows.start > self.first
        return iter(reader.iter_batches(rows, list(self.groups), columns, use_threads=threads))
