"""Copying rows to Arrow tables that read as their source does."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from mapfit.data import values
from mapfit.data.arrow_types import SPARK_VECTOR, decoded, is_string, kind_of_type
from mapfit.data.columnar import Origin
from mapfit.data.columns import Columns
from mapfit.data.rows import INDEXED, Piece, Rows, Schema
from mapfit.data.sources import TextSource
from mapfit.data.table import Batch, TablePiece


class Copier:
    """Typed columns are copied as they are. Of text, numbers and dates are parsed.

    Words, flags and codes such as 02134 keep their spelling, because a later job may take them for
    categories or classes.
    """

    def __init__(self, columns: Columns, schema: Schema, kinds: dict[str, str | None]) -> None:
        """`kinds` names the columns to copy. It is empty for LIBSVM text."""
        self._schema = schema
        self._kinds = kinds
        headers = (source.header for source in columns.sources if isinstance(source, TextSource))
        self._codes = {name for header in headers if header for name in header.codes}
        index = [name for name in columns.sources[0].origin.index if name in kinds]
        self._origin = Origin(columns.is_text, index, schema.notation)

    def tables(self, pieces: Sequence[Piece]) -> Iterator[pa.Table]:
        for piece in pieces:
            if isinstance(piece, TablePiece):
                for batch in piece.batches(self._schema):
                    yield pa.table({name: self._column(batch, name) for name in self._kinds})
            else:
                yield from map(_vector_table, piece.read(self._schema))

    def finished(self, table: pa.Table, metadata: dict[bytes, bytes] | None = None) -> pa.Table:
        """A table as it is stored: categories as dictionaries, and with its origin."""
        columns = dict(zip(table.column_names, map(decoded, table.columns), strict=True))
        for name, column in columns.items():
            if self._kinds.get(name) == "category" and not pa.types.is_null(column.type):
                is_plain = pa.types.is_primitive(column.type) or is_string(column.type)
                columns[name] = (column if is_plain else values.text(column)).dictionary_encode()
        return pa.table(columns, metadata=self._origin.metadata | (metadata or {}))

    def _column(self, batch: Batch, name: str) -> pa.Array:
        column = decoded(batch.columns[name])
        kind = self._kinds[name]
        if not is_string(column.type) or kind == "category":
            return column
        numbers = batch.numbers(name, self._schema)  # This refuses a cell that is none.
        is_missing = np.isnan(numbers)
        if kind == "date":
            microseconds = np.round(np.nan_to_num(numbers) * 1e6).astype(np.int64)
            return pa.array(microseconds, pa.timestamp("us"), mask=is_missing)
        is_long = (np.abs(numbers) >= values.EXACT_IN_FLOAT).any()
        if self._origin.is_text and (kind == "flag" or name in self._codes):
            return pc.if_else(is_missing, None, column)
        if is_long and _are_integers(cells := pc.utf8_trim_whitespace(column.filter(~is_missing))):
            integers = np.zeros(len(column), np.int64)
            integers[~is_missing] = cells.cast(pa.int64())
            return pa.array(integers, mask=is_missing)
        if kind == "flag":
            return pa.array(numbers != 0, mask=is_missing)
        if not is_long and (np.nan_to_num(numbers) % 1 == 0).all():
            return pa.array(np.nan_to_num(numbers).astype(np.int64), mask=is_missing)
        return pa.array(numbers, mask=is_missing)


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    """Tables of the same columns as one. Where their types differ, it has one that holds all."""
    names = tables[0].column_names
    return pa.table([_joined([table[name] for table in tables]) for name in names], names=names)


def _joined(parts: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    arrays = list(map(decoded, parts))
    types = {array.type for array in arrays} - {pa.null()}
    common = _common_type(types) if len(types) > 1 else next(iter(types), pa.null())
    return pa.chunked_array([array.cast(common, safe=False) for array in arrays], common)


def _common_type(types: Collection[pa.DataType]) -> pa.DataType:
    kinds = set(map(kind_of_type, types))
    if kinds == {"date"}:
        return pa.timestamp("us")
    if all(map(pa.types.is_signed_integer, types)):
        return pa.int64()
    if kinds <= {"number", "flag"} and not any(map(pa.types.is_temporal, types)):
        return pa.float64()
    if "category" in kinds:
        return pa.large_string()
    schemas = [pa.schema([("column", kind)]) for kind in types]
    return pa.unify_schemas(schemas, promote_options="permissive").field(0).type


def _are_integers(cells: pa.Array) -> bool:
    """Whether int64 holds them all."""
    return all(
        re.fullmatch(r"-?\d+", cell) and abs(int(cell)) < 2**63 for cell in cells.to_pylist()
    )


def _vector_table(rows: Rows) -> pa.Table:
    """LIBSVM rows as labels and Spark's sparse vectors, under the file's own indices."""
    X = sparse.csr_matrix(rows.numbers)
    parts = [
        np.zeros(len(rows), np.int8),
        np.full(len(rows), X.shape[1], np.int32),
        pa.LargeListArray.from_arrays(X.indptr, X.indices),
        pa.LargeListArray.from_arrays(X.indptr, X.data),
    ]
    columns: dict[str, Any] = {"label": rows.label}
    return pa.table(columns | {INDEXED: pa.StructArray.from_arrays(parts, SPARK_VECTOR)})
