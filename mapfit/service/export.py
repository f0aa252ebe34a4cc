"""Stored rows as the text that `mapfit.read` reads back: CSV, or for vectors LIBSVM text."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from mapfit.data.writing import csv_header, csv_rows

ROWS = 20_000


def text(batches: list[pa.RecordBatch], as_table: bool) -> Iterator[bytes]:
    if as_table:
        yield csv_header(batches[0].schema.names)
    for batch in batches:
        for at in range(0, len(batch), ROWS):
            columns = [
                column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
                for column in batch.slice(at, ROWS).columns
            ]
            yield csv_rows(columns) if as_table else _libsvm(*columns)


def _libsvm(label: pa.Array, vectors: pa.Array) -> bytes:
    indices, values = vectors.field("indices"), vectors.field("values")
    pairs = pc.binary_join_element_wise(
        indices.flatten().cast(pa.string()), values.flatten().cast(pa.string()), ":"
    )
    starts = indices.offsets.to_numpy()
    joined = pc.binary_join(pa.LargeListArray.from_arrays(starts - starts[0], pairs), " ")
    lines = pc.binary_join_element_wise(label.cast(pa.string()), joined, " ")
    return "".join(f"{line}\n" for line in lines.to_pylist()).encode()
