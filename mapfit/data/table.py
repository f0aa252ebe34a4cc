"""From an Arrow table to `Rows`, whichever format the table came from."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from mapfit.core.block import Matrix
from mapfit.core.errors import InputError, quote
from mapfit.core.limits import MAX_FEATURE_INDEX
from mapfit.data import values
from mapfit.data.rows import INDEXED, Coded, Rows, Schema, as_label
from mapfit.data.text import Bag
from mapfit.data.values import BadValue, Notation

T = TypeVar("T")


def folded(name: str) -> str:
    return "_".join(name.casefold().replace("_", " ").split())


class Names:
    """A table's column names. A name matches exactly, or else apart from letter case and spaces."""

    def __init__(self, names: Sequence[str], owner: str) -> None:
        self.names, self._owner = list(names), owner
        self._places: dict[tuple[bool, str], list[int]] = {}
        for place, name in enumerate(names):
            for key in ((True, name), (False, folded(name))):
                self._places.setdefault(key, []).append(place)

    def _matches(self, name: str) -> list[int]:
        return self._places.get((True, name)) or self._places.get((False, folded(name)), [])

    def __contains__(self, name: str) -> bool:
        return bool(self._matches(name))

    def index(self, name: str) -> int:
        matches = self._matches(name)
        if len(matches) > 1:
            raise InputError(f"{self._owner}: {len(matches)} columns are named {quote(name)}")
        if not matches:
            shown = ", ".join(map(quote, self.names[:30])) + (
                ", ..." if len(self.names) > 30 else ""
            )
            raise InputError(
                f"{self._owner}: no column is named {quote(name)}. The columns are {shown}"
            )
        return matches[0]

    def exact(self, name: str) -> str:
        return self.names[self.index(name)]


def partition_columns(partition: Sequence[tuple[str, str]], rows: int) -> dict[str, pa.Array]:
    """The constant columns that key=value folders stand for."""
    codes = pa.array(np.zeros(rows, np.int32))
    return {key: pa.DictionaryArray.from_arrays(codes, [value]) for key, value in partition}


def to_rows(
    columns: dict[str, Any],
    count: int,
    schema: Schema,
    notation: Notation,
    where: Callable[[int], str],
) -> Rows:
    """`columns` holds each of `schema.wanted()`. `where(row)` names a row's file and line."""

    def read(name: str, convert: Callable[[Any], T]) -> T:
        try:
            return convert(columns[name])
        except BadValue as error:
            row, cause = error.args
            raise InputError(f"{where(row)}, column {quote(name)}: {cause}") from None

    def number(name: str, check: Callable[[np.ndarray], np.ndarray] = _finite) -> np.ndarray:
        return read(
            name, lambda column: check(values.numbers(column, notation, name in schema.dates))
        )

    room = pa.allocate_buffer(8 * count * len(schema.numbers))  # It reuses the decoder's pages.
    matrix: Matrix = np.frombuffer(room).reshape(len(schema.numbers), count).T
    for place, name in enumerate(schema.numbers):
        column = columns[name]
        is_whole = pa.types.is_integer(column.type) and not column.null_count
        matrix[:, place] = column.to_numpy() if is_whole else number(name)
    if schema.vector:
        matrix = read(schema.vector, _vectors)
    label: np.ndarray | Coded | None = None
    if schema.label and schema.label.is_text:
        label = read(schema.label.column, values.coded)
    elif schema.label:
        label = as_label(np.array(number(schema.label.column)), schema.label)
    return Rows(
        matrix,
        [read(name, values.coded) for name in schema.categories],
        [Bag.of(read(name, _text)) for name in schema.texts],
        label,
        np.array(number(schema.weight, _weights)) if schema.weight else None,
        np.array(number(schema.order)) if schema.order else None,
        {name: read(name, _text).to_numpy(zero_copy_only=False) for name in schema.keep},
        indexed=schema.vector == INDEXED,
    )


def _finite(numbers: np.ndarray) -> np.ndarray:
    if (infinite := np.isinf(numbers)).any():
        raise BadValue(
            int(infinite.argmax()), "the value is infinite. Correct it, or --ignore the column"
        )
    return numbers


def _weights(numbers: np.ndarray) -> np.ndarray:
    if (bad := ~(_finite(numbers) >= 0)).any():
        raise BadValue(int(bad.argmax()), "a weight must be present and not negative")
    return numbers


def _text(column: Any) -> pa.Array:
    try:
        return values.whole(column.cast(pa.large_string()))
    except pa.ArrowException:
        raise BadValue(0, f"values of type {column.type} cannot be read as text") from None


def as_table(frame: Any) -> pa.Table | None:
    """A data frame as an Arrow table, or None if this is nothing with named columns."""
    names = getattr(frame, "column_names", None) or getattr(frame, "columns", None)
    if names is None or not len(names) or not all(isinstance(name, str) for name in names):
        return None
    try:
        is_pandas = hasattr(frame, "iloc")
        table = pa.Table.from_pandas(frame, preserve_index=False) if is_pandas else pa.table(frame)
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise InputError(f"X cannot be read as a table: {error}") from error
    if not table.num_rows:
        raise InputError("X has no rows")
    return table


def is_vector(kind: pa.DataType) -> bool:
    """A list of numbers, or the struct in which Spark ML stores dense and sparse vectors."""
    if pa.types.is_struct(kind):
        return [field.name for field in kind] == ["type", "size", "indices", "values"]
    is_list = (
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )
    return bool(
        is_list and (pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type))
    )


def _vectors(column: Any) -> Matrix:
    column = values.whole(column)
    if not is_vector(column.type):
        raise BadValue(0, f"its values are of type {column.type}, not vectors")
    if column.null_count:
        raise BadValue(pc.index(column.is_null(), True).as_py(), "the vector is missing")
    is_struct = pa.types.is_struct(column.type)
    lists = column.field("values") if is_struct else column
    data = np.array(values.numbers(lists.flatten(), Notation()))
    lengths = pc.list_value_length(lists).to_numpy()
    indptr = np.append(0, np.cumsum(lengths))
    if not (finite := np.isfinite(data)).all():
        row = int(np.searchsorted(indptr, finite.argmin(), "right")) - 1
        raise BadValue(row, "the vector holds a value that is not a finite number")
    is_sparse = column.field("type").to_numpy() == 0 if is_struct else np.zeros(len(column), bool)
    widths = (
        np.where(is_sparse, column.field("size").fill_null(0), lengths) if is_struct else lengths
    )
    if (odd := widths != widths[0]).any():
        raise BadValue(
            int(odd.argmax()), f"a vector of length {widths[odd][0]} follows one of {widths[0]}"
        )
    if widths[0] > MAX_FEATURE_INDEX:
        raise BadValue(0, f"the vector is longer than the limit of {MAX_FEATURE_INDEX:,}")
    if not is_sparse.any():
        return data.reshape(len(column), widths[0])
    indices = np.arange(len(data)) - np.repeat(indptr[:-1], lengths)
    indices[np.repeat(is_sparse, lengths)] = column.field("indices").filter(is_sparse).flatten()
    if len(indices) and not 0 <= indices.min() <= indices.max() < widths[0]:
        raise BadValue(0, "a sparse vector has an index beyond its size")
    matrix = sparse.csr_matrix((data, indices, indptr), shape=(len(column), widths[0]))
    matrix.sum_duplicates()
    return matrix


def kinds_of(table: pa.Table) -> list[str | None]:
    """What each column of a typed table is, judging text by a sample of its cells."""

    def kind(column: pa.ChunkedArray) -> str | None:
        if values.is_text(column.type):
            return values.kind_of(column.slice(0, 1000).drop_null().to_pylist())
        if pa.types.is_dictionary(column.type):
            return "category"
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            return "date"
        if pa.types.is_boolean(column.type):
            return "flag"
        return (
            None
            if pa.types.is_null(column.type)
            else "vector"
            if is_vector(column.type)
            else "number"
        )

    return [kind(column) for column in table.columns]


def notation_of(table: pa.Table, decimal: str | None = None, order: str | None = None) -> Notation:
    texts = (
        column.slice(0, 1000).drop_null() for column in table.columns if values.is_text(column.type)
    )
    return Notation.of(
        (cell for column in texts for cell in column.to_pylist()), decimal=decimal, order=order
    )
