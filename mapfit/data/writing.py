"""Writing rows: as CSV in which text stays text, and as Arrow files."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from mapfit.data.columnar import CHUNK_BYTES
from mapfit.data.rows import INDEXED, Coded, Rows, Schema
from mapfit.data.values import NUMBER, is_text


def csv_rows(columns: list[pa.Array]) -> bytes:
    """Lines of CSV, with quotes only where they are needed, which Arrow's writer does not offer."""
    lines = pc.binary_join_element_wise(*map(_cells, columns), ",", null_handling="replace")
    whole = pa.ListArray.from_arrays(np.array([0, len(lines)], np.int32), lines)
    return bytes(pc.binary_join(whole, "\n")[0].as_buffer()) + b"\n"


def _cells(column: pa.Array) -> pa.Array:
    text = column.cast(pa.string())
    if not is_text(column.type):
        return text
    # A spreadsheet would run these as formulas. An apostrophe makes it show them instead.
    is_formula = pc.and_not(
        pc.match_substring_regex(text, r"(?s)^\s*[-+=@]."),
        pc.match_substring_regex(pc.replace_substring(text, ",", "."), NUMBER),
    )
    text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, r'[",;\t\r\n]'), quoted, text)


def to_table(rows: Rows, schema: Schema) -> pa.Table:
    """The rows as the typed table that would be read as the same rows."""
    columns = {}
    if schema.is_named:
        for name, numbers in zip(schema.numbers, rows.numbers.T, strict=True):
            column = pa.array(numbers, from_pandas=True)
            if name in schema.dates:
                column = (
                    pc.round(pc.multiply(column, 1e6)).cast(pa.int64()).cast(pa.timestamp("us"))
                )
            columns[name] = column
        for name, coded in zip(schema.categories, rows.categories, strict=True):
            columns[name] = _text(coded)
        return pa.table(columns)
    if schema.label:
        columns[schema.label.column] = (
            _text(rows.label) if isinstance(rows.label, Coded) else pa.array(rows.label)
        )
    X = sparse.csr_matrix(rows.numbers)
    parts = {
        "type": np.zeros(len(rows), np.int8),
        "size": np.full(len(rows), X.shape[1], np.int32),
        "indices": pa.LargeListArray.from_arrays(X.indptr, X.indices),
        "values": pa.LargeListArray.from_arrays(X.indptr, X.data),
    }
    columns[schema.vector or INDEXED] = pa.StructArray.from_arrays(parts.values(), list(parts))
    return pa.table(columns)


def _text(coded: Coded) -> pa.Array:
    return (
        pa.array(coded.values).cast(pa.string()).take(pa.array(coded.codes, mask=coded.codes < 0))
    )


def arrow_file(table: pa.Table) -> bytes:
    """An uncompressed Arrow file, in batches of the size that a worker decodes at once."""
    sink, rows = (
        pa.BufferOutputStream(),
        max(1, CHUNK_BYTES * table.num_rows // max(table.nbytes, 1)),
    )
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks(), max_chunksize=rows)
    return bytes(sink.getvalue())
