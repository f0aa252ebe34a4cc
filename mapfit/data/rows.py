"""Rows as they were read, before any encoding, and the schema that says what to read."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from mapfit.core.block import Matrix, some_rows
from mapfit.core.plain import plain
from mapfit.data.categories import MISSING, canonical
from mapfit.data.dates import POSIX_PIVOT
from mapfit.data.notation import Notation
from mapfit.data.text import BagOfWords

INDEXED = "libsvm_features"
"""The vector column in which `mapfit shard` keeps LIBSVM rows, under their own indices."""


@plain("label")
@dataclass(frozen=True)
class Label:
    column: str
    above: float | None = None
    """If set, the label is 1 where the column exceeds this, and 0 elsewhere."""
    is_text: bool = False
    is_class: bool = False
    is_verbatim: bool = False
    """Whether `NA` and its like are classes in a text file too, and not missing labels."""

    def __str__(self) -> str:
        return self.column if self.above is None else f"{self.column}>{canonical(self.above)}"


@plain("schema")
@dataclass(frozen=True)
class Schema:
    """With no named columns, the features are a vector: an array's row, or a LIBSVM line."""

    numbers: list[str] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    dates: list[str] = field(default_factory=list)
    """Of the columns that are read as numbers, those that are dates: seconds since 1970."""
    vector: str | None = None
    """The column of a table that holds whole vectors, as Spark's `features` does."""
    label: Label | None = None
    weight: str | None = None
    order: str | None = None
    """The column whose latest values are held out."""
    keep: list[str] = field(default_factory=list)
    """Columns to copy next to predictions."""
    ids: list[str] = field(default_factory=list)
    """The columns of `categories` that hold ids. A row that lacks one counts as unlabelled."""
    notation: Notation = Notation(pivot=POSIX_PIVOT)  # noqa: RUF009  It is frozen.
    """For text that does not show its own. The default applies to models that store none."""
    every_record: bool = False
    """Whether a line of empty cells is a row, as it must be when predicting."""

    @property
    def features(self) -> list[str]:
        return [*self.numbers, *self.categories, *self.texts]

    @property
    def date_features(self) -> list[str]:
        return [name for name in self.dates if name in self.numbers]

    @property
    def is_named(self) -> bool:
        return bool(self.features)

    def wanted(self) -> dict[str, bool]:
        """Each column to read, and whether all of its uses are as a plain number."""
        label = self.label
        as_number = [*self.numbers, self.weight, label.column if label else None]
        as_text = [*self.categories, *self.texts, *self.keep, self.vector, self.order]
        as_text += [name for name in self.dates if name in as_number]
        as_text += [label.column] if label and label.is_class and label.above is None else []
        wanted = dict.fromkeys(as_number, True) | dict.fromkeys(as_text, False)
        return {name: is_number for name, is_number in wanted.items() if name is not None}


@plain("coded")
@dataclass(frozen=True)
class Categorical:
    """A column of few distinct values. Code -1 is a missing value."""

    codes: np.ndarray
    values: np.ndarray

    @classmethod
    def of_numbers(cls, numbers: np.ndarray) -> "Categorical":
        values = np.unique(numbers)
        codes = np.searchsorted(values, numbers).astype(np.int32)
        if len(values) and np.isnan(values[-1]):
            return cls(np.where(np.isnan(numbers), np.int32(-1), codes), values[:-1])
        return cls(codes, values)

    def __getitem__(self, rows: slice | np.ndarray) -> "Categorical":
        return Categorical(self.codes[rows], self.values)

    def names(self) -> list[str]:
        """Each value's spelling, and last that of a missing one."""
        return [*spellings(self.values), MISSING]

    def counts(self) -> dict[str, int]:
        """The number of rows that have each name, for the names that occur."""
        counts: dict[str, int] = {}
        for name, count in zip(self.names(), self.totals().tolist(), strict=True):
            if count:
                counts[name] = counts.get(name, 0) + count
        return counts

    def totals(self, weight: np.ndarray | None = None) -> np.ndarray:
        """The count or weight of each value, and last that of the missing ones."""
        return np.roll(np.bincount(self.codes + 1, weight, len(self.values) + 1), -1)


@plain("rows")
@dataclass(frozen=True)
class Rows:
    numbers: Matrix
    """NaN where a value is missing."""
    categories: list[Categorical] = field(default_factory=list)
    texts: list[BagOfWords] = field(default_factory=list)
    label: np.ndarray | Categorical | None = None
    weight: np.ndarray | None = None
    order: np.ndarray | None = None
    kept: dict[str, np.ndarray] = field(default_factory=dict)
    position: np.ndarray | None = None
    indexed: bool = False
    """Whether the columns are a LIBSVM file's own indices, whose base is not yet settled."""
    file_number: np.ndarray | None = None
    """If their piece holds several files, which of them each row is from."""

    def __len__(self) -> int:
        return int(self.numbers.shape[0])

    def __getitem__(self, rows: slice | np.ndarray) -> "Rows":
        if isinstance(rows, np.ndarray) and rows.dtype == bool and rows.all():
            return self

        names = ("label", "weight", "order", "position", "file_number")
        optional = {name: getattr(self, name) for name in names}
        return dataclasses.replace(
            self,
            numbers=some_rows(self.numbers, rows),
            texts=[bag[rows] for bag in self.texts],
            categories=[column[rows] for column in self.categories],
            kept={name: column[rows] for name, column in self.kept.items()},
            **{name: column[rows] for name, column in optional.items() if column is not None},
        )

    def is_labelled(self) -> np.ndarray:
        """Whether training can use each row: it has a label, or there is no label column."""
        if isinstance(self.label, Categorical):
            return self.label.codes >= 0
        return np.ones(len(self), bool) if self.label is None else ~np.isnan(self.label)

    def labelled(self) -> "Rows":
        return self if self.label is None else self[self.is_labelled()]


class Piece(Protocol):
    """A small description of consecutive rows, which any worker can read."""

    @property
    def size(self) -> int:
        """Roughly the bytes of its rows."""

    @property
    def key(self) -> str | None:
        """What identifies its content, or None if the rows are in memory already."""

    def read(self, schema: Schema) -> Iterator[Rows]:
        """The rows, in chunks of bounded size."""


def as_label(numbers: np.ndarray, label: Label) -> np.ndarray | Categorical:
    if label.above is not None:
        numbers = np.where(np.isnan(numbers), np.nan, numbers > label.above)
    return Categorical.of_numbers(numbers) if label.is_class else numbers


def spellings(values: np.ndarray) -> list[str]:
    return list(map(str if values.dtype.kind in "iu" else spelling, values.tolist()))


def spelling(value: object) -> str:
    """A string as it is, and any other value in its canonical spelling."""
    return value if isinstance(value, str) else canonical(value)
