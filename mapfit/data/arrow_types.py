"""What a column's Arrow type says that it is. Sources with types are believed."""

import json
import uuid
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mapfit.core.errors import InputError

SPARK_VECTOR = ["type", "size", "indices", "values"]
"""The fields of the struct in which Spark ML stores dense and sparse vectors."""


def is_string(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_binary(kind: pa.DataType) -> bool:
    is_variable = kind in (pa.binary(), pa.large_binary(), pa.binary_view())
    return bool(is_variable or pa.types.is_fixed_size_binary(kind))


def is_vector(kind: pa.DataType) -> bool:
    """A list of numbers, or a Spark vector."""
    if pa.types.is_struct(kind):
        return [field.name for field in kind] == SPARK_VECTOR
    is_list = pa.types.is_nested(kind) and hasattr(kind, "value_field")
    return is_list and kind_of_type(kind.value_type) in ("number", "flag")


def kind_of_type(kind: pa.DataType) -> str | None:
    """One of "number", "flag", "date", "category", "vector" and "other", or None for all nulls."""
    if isinstance(kind, pa.BaseExtensionType):
        return kind_of_type(kind.storage_type)
    if pa.types.is_run_end_encoded(kind):
        return kind_of_type(kind.value_type)
    if pa.types.is_null(kind):
        return None
    if is_string(kind) or is_binary(kind) or pa.types.is_dictionary(kind):
        return "category"
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "date"
    if pa.types.is_boolean(kind):
        return "flag"
    if pa.types.is_nested(kind) or pa.types.is_interval(kind):
        return "vector" if is_vector(kind) else "other"
    return "number"


def simplified(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The same values in one array, of a type that Arrow's functions all take."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    kind = column.type
    if kind == pa.uuid():
        stored = column.storage.to_pylist()
        return pa.array([value and str(uuid.UUID(bytes=value)) for value in stored], pa.string())
    if isinstance(kind, pa.BaseExtensionType):
        return simplified(column.storage)
    if pa.types.is_run_end_encoded(kind):
        return simplified(pc.run_end_decode(column))
    plainer = {
        pa.string_view(): pa.large_string(),
        pa.binary_view(): pa.large_binary(),
        pa.float16(): pa.float32(),
    }
    return column.cast(plainer[kind]) if kind in plainer else column


def decoded(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """As `simplified`, and with no dictionary."""
    column = simplified(column)
    if pa.types.is_dictionary(column.type):
        return simplified(column.dictionary).take(column.indices)
    return column


def index_columns(schema: pa.Schema) -> tuple[str, ...]:
    """The columns that pandas marked as a frame's index."""
    marked = (schema.pandas_metadata or {}).get("index_columns", [])
    return tuple(name for name in marked if isinstance(name, str))


def spark_durations(schema: pa.Schema) -> set[str]:
    """The columns in which Spark wrote intervals to Parquet, as bare numbers of microseconds."""
    described = (schema.metadata or {}).get(b"org.apache.spark.sql.parquet.row.metadata", "{}")
    units = tuple(f"interval {unit}" for unit in ("day", "hour", "minute", "second"))
    fields = json.loads(described).get("fields", [])
    return {field["name"] for field in fields if str(field["type"]).startswith(units)}


def as_table(frame: Any) -> pa.Table | None:
    """A data frame as an Arrow table, or None if this is nothing with named columns."""
    is_arrow = isinstance(frame, pa.Table | pa.RecordBatch)
    names = frame.column_names if is_arrow else getattr(frame, "columns", None)
    if names is None or not len(names) or not all(isinstance(name, str) for name in names):
        return None
    try:
        table = frame
        if not isinstance(frame, pa.Table):
            table = _from_pandas(frame) if hasattr(frame, "iloc") else pa.table(frame)
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        raise InputError(f"X cannot be read as a table: {error}") from error
    if not table.num_rows:
        raise InputError("X has no rows")
    return table


def _from_pandas(frame: Any) -> pa.Table:
    """A named index comes along, marked as it would be in Parquet."""
    import pandas as pd

    converted = {}
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.SparseDtype):
            converted[name] = frame[name].sparse.to_dense()
        elif isinstance(getattr(dtype, "categories", frame.columns[:0]), pd.IntervalIndex) or (
            isinstance(dtype, pd.IntervalDtype)
        ):
            converted[name] = frame[name].astype("category").cat.rename_categories(str)
    if converted:
        frame = frame.copy(deep=False)
        for name, column in converted.items():
            frame[name] = column
    has_index = all(
        isinstance(name, str)
        and name not in frame
        and not frame.index.get_level_values(place).inferred_type.startswith("mixed")
        for place, name in enumerate(frame.index.names)
    )
    return pa.Table.from_pandas(frame, preserve_index=has_index)
