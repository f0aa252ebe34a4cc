"""Writing rows: as CSV in which text stays text, and as Arrow files."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfit.data.arrow_types import is_string
from mapfit.data.columnar import CHUNK_BYTES
from mapfit.data.values import NUMBER


def csv_header(names: Iterable[str]) -> bytes:
    return csv_rows([pa.array([name]) for name in names])


def csv_rows(columns: list[pa.Array]) -> bytes:
    """Lines of CSV, with quotes only where they are needed, which Arrow's writer does not offer."""
    lines = pc.binary_join_element_wise(*map(_cells, columns), ",", null_handling="replace")
    lines = pc.if_else(pc.equal(lines, ""), '""', lines)  # Readers skip an empty line.
    whole = pa.ListArray.from_arrays(np.array([0, len(lines)], np.int32), lines)
    return bytes(pc.binary_join(whole, "\n")[0].as_buffer()) + b"\n"


def _cells(column: pa.Array) -> pa.Array:
    text = column.cast(pa.string())
    if not is_string(column.type):
        return text
    # A spreadsheet would run these as formulas. An apostrophe makes it show them instead.
    is_formula = pc.and_not(
        pc.match_substring_regex(text, r"(?s)^\s*[-+=@]."),
        pc.match_substring_regex(pc.replace_substring(text, ",", "."), NUMBER),
    )
    text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, r'[",;\t\r\n]'), quoted, text)


def arrow_file(table: pa.Table) -> bytes:
    """An uncompressed Arrow file, in batches of the size that a worker decodes at once."""
    rows = max(1, CHUNK_BYTES * table.num_rows // max(table.nbytes, 1))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks(), max_chunksize=rows)
    return bytes(sink.getvalue())
