"""From Arrow columns to `Rows`. Every table takes this path, whatever its format or engine."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from mapfit.core.block import Matrix
from mapfit.core.errors import BadValue, InputError, quote
from mapfit.data import values, vectors
from mapfit.data.arrow_types import decoded, is_string, kind_of_type
from mapfit.data.categories import MISSING_WORDS
from mapfit.data.notation import Notation
from mapfit.data.rows import INDEXED, Categorical, Label, Rows, Schema, as_label
from mapfit.data.text import BagOfWords

T = TypeVar("T")


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a table, with the values that their source holds."""

    columns: dict[str, Any]
    """An Arrow array for each column that the schema wants."""
    length: int
    where: Callable[[int], str]
    """Names a row's file and line."""
    notation: Notation = field(default_factory=Notation)
    """What the options say, and what the source's first rows show."""
    is_text: bool = False
    """Whether the source has no types, and so no nulls but those that it spells out."""

    def rows(self, schema: Schema) -> Rows:
        missing = MISSING_WORDS if self.is_text else ()
        categories = [
            self.read(name, values.coded, missing if name in schema.ids else ())
            for name in schema.categories
        ]
        rows = Rows(
            self.read(schema.vector, vectors.to_matrix) if schema.vector else self._matrix(schema),
            categories,
            [BagOfWords.of(self.read(name, values.text)) for name in schema.texts],
            self._label(schema.label, schema) if schema.label else None,
            np.array(self.numbers(schema.weight, schema, _weights)) if schema.weight else None,
            np.array(self.numbers(schema.order, schema)) if schema.order else None,
            {
                name: self.read(name, values.text).to_numpy(zero_copy_only=False)
                for name in schema.keep
            },
            indexed=schema.vector == INDEXED,
        )
        return unlabelled_where_no_id(rows, schema)

    def read(self, name: str, convert: Callable[..., T], *arguments: Any) -> T:
        """Convert a column, and name the place of a value that is wrong."""
        try:
            return convert(self.columns[name], *arguments)
        except BadValue as error:
            place = f"{self.where(error.row)}, column {quote(name)}"
            raise InputError(f"{place}: {error.cause}") from None

    def numbers(
        self, name: str, schema: Schema, check: Callable[[np.ndarray], None] | None = None
    ) -> np.ndarray:
        def convert(column: Any) -> np.ndarray:
            numbers = values.numbers(column, self._notation(name, schema), name in schema.dates)
            (check or _finite)(numbers)
            return numbers

        return self.read(name, convert)

    def _notation(self, name: str, schema: Schema) -> Notation:
        """The options count first, then what the source shows, and last what training stored."""
        own = self.notation
        # A model may take numbers where a typed source has strings. Only their cells can tell.
        if not self.is_text and kind_of_type(self.columns[name].type) == "category":
            cells = decoded(self.columns[name][:1000]).drop_null()
            own = own.completed(Notation.shown_by(cells.to_pylist() * is_string(cells.type)))
        return own.completed(schema.notation)

    def _matrix(self, schema: Schema) -> Matrix:
        # Arrow's allocator hands back the pages that the decoder has just freed.
        room = pa.allocate_buffer(8 * self.length * len(schema.numbers))
        matrix = np.frombuffer(room).reshape(len(schema.numbers), self.length).T
        for place, name in enumerate(schema.numbers):
            column = self.columns[name]
            is_whole = pa.types.is_integer(column.type) and not column.null_count
            matrix[:, place] = column.to_numpy() if is_whole else self.numbers(name, schema)
        return matrix

    def _label(self, label: Label, schema: Schema) -> np.ndarray | Categorical:
        if label.is_text:
            missing = MISSING_WORDS if self.is_text and not label.is_verbatim else ()
            return self.read(label.column, values.coded, missing)
        if not label.is_class or label.above is not None or label.column in schema.dates:
            return as_label(np.array(self.numbers(label.column, schema)), label)

        def classes(column: Any) -> Categorical:
            found = values.numeric_classes(column, self._notation(label.column, schema))
            if np.isinf(distinct := found.values.astype(float)).any():
                _finite(np.append(distinct, 0)[found.codes])
            return found

        return self.read(label.column, classes)


class TablePiece:
    """A `Piece` of a table. A subclass gives its batches."""

    def batches(self, schema: Schema) -> Iterator[Batch]:
        raise NotImplementedError

    def read(self, schema: Schema) -> Iterator[Rows]:
        return (batch.rows(schema) for batch in self.batches(schema))


def unlabelled_where_no_id(rows: Rows, schema: Schema) -> Rows:
    """A rating with no user or no item teaches nothing, so it is left out and counted."""
    ids = [rows.categories[schema.categories.index(name)].codes for name in schema.ids]
    if not ids or not isinstance(rows.label, np.ndarray):
        return rows
    return replace(rows, label=np.where(np.minimum.reduce(ids) < 0, np.nan, rows.label))


def constant(value: str | None, length: int) -> pa.Array:
    """The column that a key=value folder stands for."""
    if value is None:
        return pa.nulls(length)
    return pa.DictionaryArray.from_arrays(np.zeros(length, np.int32), [value])


def _finite(numbers: np.ndarray) -> None:
    if (infinite := np.isinf(numbers)).any():
        cause = "the value is infinite. Correct it, or --ignore the column"
        raise BadValue(int(infinite.argmax()), cause)


def _weights(numbers: np.ndarray) -> None:
    _finite(numbers)
    if (bad := ~(numbers >= 0)).any():
        raise BadValue(int(bad.argmax()), "a weight must be present and not negative")
