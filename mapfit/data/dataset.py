"""A lazy description of the input."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mapfit.core.errors import InputError
from mapfit.core.limits import MAX_CATEGORIES, MAX_FEATURE_INDEX, MAX_IDS
from mapfit.data.arrow_types import as_table
from mapfit.data.cells import Cells
from mapfit.data.dialect import FileOptions
from mapfit.data.encoding import Encoding
from mapfit.data.sources import MemorySource, Source, open_sources
from mapfit.data.text import TEXT_MODES

SCALINGS = ("none", "standard", "minmax", "maxabs")
VOCABULARY = 1 << 18
LABEL_NAMES = ("label", "target", "class", "y")
"""The names under which a label need not be named."""


@dataclass(frozen=True)
class Holdout:
    fraction: float
    by: str | None
    seed: int
    is_test: bool


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows in files or in memory. Nothing is read until a job needs it. See `read`."""

    locations: tuple[str, ...] = ()
    memory: MemorySource | None = None
    options: FileOptions = field(default_factory=FileOptions)
    label: str | None = None
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    weight: str | None = None
    categorical: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    text_mode: str = "tfidf"
    vocabulary: int = VOCABULARY
    scale: str | None = None
    holdout: Holdout | None = None
    ids: tuple[str, ...] = ()
    """The columns of a recommender's users and items."""
    classes: np.ndarray | None = None
    """The classes of an array of labels, which the rows know by number."""
    cells: Cells | None = None
    through: Encoding | None = None
    """Fitted steps that the rows pass through as they are read. A learner sees only their
    output."""
    sources: tuple[Source, ...] = ()
    """Its files, once `opened`."""

    def __post_init__(self) -> None:
        if self.scale not in (None, *SCALINGS):
            raise InputError(f"scale must be one of {', '.join(SCALINGS)}, not {self.scale!r}")
        if self.text_mode not in TEXT_MODES:
            raise InputError(
                f"text_mode must be one of {', '.join(TEXT_MODES)}, not {self.text_mode!r}"
            )
        if not 0 < self.vocabulary <= MAX_FEATURE_INDEX:
            raise InputError(
                f"the vocabulary must hold 1 to {MAX_FEATURE_INDEX:,} words, not {self.vocabulary}"
            )

    @property
    def name(self) -> str:
        return ", ".join(self.locations) or "X"

    @property
    def most_categories(self) -> int:
        return MAX_IDS if self.ids else MAX_CATEGORIES

    def split(
        self, fraction: float, by: str | None = None, seed: int = 0
    ) -> tuple["Dataset", "Dataset"]:
        """Training rows, and about `fraction` held out: at random by `seed`, or the latest in
        `by`.
        """
        if not 0 < fraction < 1:
            raise InputError(
                f"the share of rows to hold out must lie between 0 and 1, not {fraction}"
            )
        if self.holdout:
            raise InputError("this data set is already one side of a split")
        train, test = (
            replace(self, holdout=Holdout(fraction, by, seed, side)) for side in (False, True)
        )
        return train, test

    def open(self, expected: Sequence[str] = ()) -> list[Source]:
        """Inspect the files. `expected` are a model's columns, by which a header can be told."""
        if self.memory:
            return [self.memory]
        # A lone y may as well be a cell that says yes.
        labels = [self.label, self.label.rpartition(">")[0]] if self.label else LABEL_NAMES[:-1]
        named = [*labels, self.weight, *self.features, *self.ignore, *self.categorical, *self.text]
        options = replace(self.options, expected=tuple(filter(None, [*named, *expected])))
        return list(self.sources) or open_sources(self.locations, options)

    def opened(self) -> "Dataset":
        """Fixed to the files as they are now, which spares each later job from inspecting them."""
        return self if self.memory else replace(self, sources=tuple(self.open()))


def read(
    *locations: Any,
    label: str | None = None,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    weight: str | None = None,
    categorical: Sequence[str] = (),
    text: Sequence[str] = (),
    text_mode: str = "tfidf",
    vocabulary: int = VOCABULARY,
    scale: str | None = None,
    columns: Sequence[str] = (),
    delimiter: str | None = None,
    decimal: str | None = None,
    quote: str | None = None,
    dates: str | None = None,
    header: bool | str | None = None,
) -> Dataset:
    """Describe a data set. Files are not read until a job needs them.

    Parameters
    ----------
    *locations : str, path or data frame
        Any files, folders, globs and URIs, or one data frame.
    label : str
        The column to predict, or "COLUMN>NUMBER". None is the one named label, target, class or y.
    features : sequence of str
        Use only these columns.
    ignore : sequence of str
        Leave these columns out.
    weight : str
        The column of row weights.
    categorical : sequence of str
        One-hot encode these, though they hold numbers, dates or many different values.
    text : sequence of str
        Read these as free text.
    text_mode : {"tfidf", "counts", "hashing"}
        How words become features.
    vocabulary : int
        The most words, or hash buckets, of a text column.
    scale : {"none", "standard", "minmax", "maxabs"}
        How to scale numbers. With None, learners that use distances or hidden layers standardise a
        table.
    columns : sequence of str
        Names for the columns of delimited text.
    delimiter : str
        One character, "tab" or "space". This and the rest are found from the file unless given.
    decimal : {".", ","}
        The decimal mark.
    quote : str
        The quote character, or "none".
    dates : {"dmy", "mdy"}
        How to read 01/02/2024.
    header : bool, "yes" or "no"
        Whether the first row holds names.

    Returns
    -------
    Dataset
        What estimators take as `X`. Its `split` holds rows out.

    Examples
    --------
    >>> _ = open("line.csv", "w").write("x,y\\n0,1\\n1,3\\n2,5\\n")
    >>> mapfit.LinearRegression().fit(mapfit.read("line.csv")).coef_.round(1).tolist()
    [2.0]
    """
    frame: Any = locations[0] if len(locations) == 1 else None
    table = as_table(frame.rename(columns=str) if hasattr(frame, "itertuples") else frame)
    groups = (
        ()
        if table is not None
        else ([some] if isinstance(some, str | os.PathLike) else some for some in locations)
    )
    paths = tuple(os.fspath(one) for some in groups for one in some)
    if not paths and table is None:
        raise InputError("name at least one file, folder or URI to read")

    def listed(names: Sequence[str]) -> tuple[str, ...]:
        return (names,) if isinstance(names, str) else tuple(names)

    if header not in (None, True, False, "yes", "no"):
        raise InputError(f"--header takes yes or no, not {header!r}")
    has_header = None if header is None else header in (True, "yes")
    delimiter = {"\\t": "\t", "tab": "\t", "space": " "}.get(delimiter or "", delimiter)
    quote = "" if quote == "none" else quote
    options = FileOptions(listed(columns), delimiter, decimal, quote, dates, has_header)
    return Dataset(
        paths,
        None if table is None else MemorySource.of(table, options=options),
        options,
        label,
        listed(features),
        listed(ignore),
        weight,
        listed(categorical),
        listed(text),
        text_mode,
        vocabulary,
        scale,
    )
