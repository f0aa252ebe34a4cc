"""A lazy description of the input, and the choice of its columns."""

import dataclasses
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from mapfit.core.errors import InputError, quote
from mapfit.core.files import PathLike
from mapfit.data.dialect import FileOptions
from mapfit.data.rows import Label, Schema
from mapfit.data.sources import MemorySource, Source, TextSource, open_sources
from mapfit.data.table import Names

Task: TypeAlias = Literal["classify", "regress"]
SCALINGS = ("none", "standard", "minmax", "maxabs")
LABEL_NAMES = ("label", "target", "class", "y")


@dataclass(frozen=True)
class Holdout:
    fraction: float
    by: str | None
    seed: int
    is_test: bool


@dataclass(frozen=True)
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
    scale: str | None = None
    holdout: Holdout | None = None

    def split(
        self, fraction: float, by: str | None = None, seed: int = 0
    ) -> tuple["Dataset", "Dataset"]:
        """Training rows, and about `fraction` held out: at random, or those latest in `by`."""
        if not 0 < fraction < 1:
            raise InputError(
                f"the share of rows to hold out must lie between 0 and 1, not {fraction}"
            )
        if self.holdout:
            raise InputError("this data set is already one side of a split")
        train, test = (
            dataclasses.replace(self, holdout=Holdout(fraction, by, seed, side))
            for side in (False, True)
        )
        return train, test

    def open(self) -> list[Source]:
        return [self.memory] if self.memory else open_sources(self.locations, self.options)

    def schema(self, sources: list[Source], task: Task | None) -> Schema:
        """What training reads. With no task, a label is optional, and is a class if it is text."""
        is_class = task == "classify"
        if not sources[0].columns:
            self._refuse_column_options(sources[0])
            _, above = _split_label(self.label or "")
            has_label = self.memory is None or self.memory.rows.label is not None
            return Schema(label=Label("label", above, is_class=is_class) if has_label else None)

        names, kinds = _columns(sources)
        kinds |= {names.exact(name): "category" for name in self.categorical}
        if self.memory:
            label = Label("y", is_class=is_class) if self.memory.rows.label is not None else None
            taken = set()
        else:
            label = self._label(names, kinds, task, sources[0])
            taken = {label.column} if label else set()
        weight = names.exact(self.weight) if self.weight else None
        taken |= {weight} if weight else set()
        chosen = list(dict.fromkeys(names.exact(name) for name in self.features))
        if clash := taken.intersection(chosen):
            raise InputError(
                f"{quote(clash.pop())} is the label or the weight, so it cannot be a feature too"
            )
        taken |= {names.exact(name) for name in self.ignore}
        if not chosen and kinds.get("features") == "vector":
            chosen = ["features"]
        if not chosen:
            _check_same_columns(sources, names, self.ignore)
        chosen = [names.exact(name) for name in chosen or names.names if name not in taken]
        if not chosen:
            raise InputError(f"{sources[0].name}: no column is left to be a feature")
        vectors = [name for name in chosen if kinds[name] == "vector"]
        if vectors and len(chosen) > 1:
            raise InputError(
                f"{quote(vectors[0])} holds vectors, so it must be the only feature: see --features"
            )
        schema = Schema(
            numbers=[name for name in chosen if kinds[name] not in ("category", "vector")],
            categories=[name for name in chosen if kinds[name] == "category"],
            dates=[name for name in chosen if kinds[name] == "date"],
            vector=vectors[0] if vectors else None,
            label=label,
            weight=weight,
        )
        return self._ordered(schema, sources)

    def schema_of_everything(self, sources: list[Source]) -> Schema:
        """Every column, for copying. Flags are read as categories, which keeps their spelling."""
        if not sources[0].columns:
            return self.schema(sources, None)
        flags = tuple(name for name, kind in _columns(sources)[1].items() if kind == "flag")
        whole = dataclasses.replace(self, categorical=self.categorical + flags)
        schema = whole.schema(sources, None)
        if schema.vector or not schema.label:
            return schema
        return dataclasses.replace(whole, label="").schema(sources, None)

    def declared(self, sources: list[Source]) -> set[str]:
        """The columns that `categorical` names, as the data spells them."""
        return {_columns(sources)[0].exact(name) for name in self.categorical}

    def schema_like(
        self, sources: list[Source], trained: Schema, width: int, labelled: bool
    ) -> Schema:
        """What to read for a model that was trained with another schema."""
        label = trained.label if labelled else None
        if label and self.label:
            column, above = _split_label(self.label)
            label = dataclasses.replace(label, column=column or label.column, above=above)
        schema = dataclasses.replace(
            trained, label=label, weight=self.weight if labelled else None, order=None
        )
        if not sources[0].columns:
            self._refuse_column_options(sources[0])
            if trained.categories or (trained.is_named and not self.memory):
                raise InputError(
                    f"{sources[0].name}: the model needs a table with named columns, such as"
                    f" {quote([*trained.numbers, *trained.categories][0])}"
                )
            return schema
        names, kinds = _columns(sources)
        if not trained.is_named:
            # The model knows only positions: take the table's vector, or its columns in order.
            spare = [
                self.weight,
                *self.ignore,
                label.column if label else trained.label and trained.label.column,
            ]
            spare += [_split_label(self.label or "")[0]]
            left_out = (
                set()
                if self.memory
                else {names.exact(name) for name in spare if name and name in names}
            )
            chosen = list(self.features) or [name for name in names.names if name not in left_out]
            vectors = [
                name
                for name in (trained.vector, "features", *chosen)
                if kinds.get(name or "") == "vector"
            ]
            if not vectors and len(chosen) != width:
                raise InputError(
                    f"{sources[0].name} has {len(chosen)} features, but the model is expecting"
                    f" {width} features as input"
                )
            schema = dataclasses.replace(
                schema, vector=next(iter(vectors), None), numbers=[] if vectors else chosen
            )
        return self._ordered(schema, sources)

    def _ordered(self, schema: Schema, sources: list[Source]) -> Schema:
        if not (self.holdout and self.holdout.by):
            return schema
        names, kinds = _columns(sources)
        order = names.exact(self.holdout.by)
        dates = (
            [*schema.dates, order]
            if kinds[order] == "date" and order not in schema.dates
            else schema.dates
        )
        return dataclasses.replace(schema, order=order, dates=dates)

    def _label(
        self, names: Names, kinds: dict[str, str | None], task: Task | None, source: Source
    ) -> Label | None:
        column, above = (
            (self.label, None) if self.label in kinds else _split_label(self.label or "")
        )
        if not column:
            usual = [name for name in LABEL_NAMES if name in names]
            if task is None and (not usual or self.label == ""):
                return None
            if len(usual) != 1:
                listed = ", ".join(map(quote, names.names[:30]))
                raise InputError(
                    f"{source.name}: name the label's column with --label. The columns are"
                    f" {listed}{_no_header(source)}"
                )
            column = usual[0]
        try:
            column = names.exact(column)
        except InputError as error:
            raise InputError(f"{error}{_no_header(source)}") from None
        is_text = above is None and kinds[column] in ("category", "flag") and task != "regress"
        if task == "regress" and kinds[column] == "category":
            raise InputError(
                f"the label {quote(column)} holds words, and this learner predicts numbers: use a"
                " classifier"
            )
        return Label(column, above, is_text, is_class=is_text or task == "classify")

    def _refuse_column_options(self, source: Source) -> None:
        named = {
            "--label": _split_label(self.label or "")[0] not in ("", "label"),
            "--features": self.features,
            "--ignore": self.ignore,
            "--weight": self.weight,
            "--categorical": self.categorical,
            "--split-by": self.holdout and self.holdout.by,
        }
        if option := next((option for option, value in named.items() if value), None):
            raise InputError(
                f"{source.name}: {option} names columns of a table, and LIBSVM text has none"
            )


def _no_header(source: Source) -> str:
    if isinstance(source, TextSource) and source.header:
        return ". If the file has no header, name its columns with --columns"
    return ""


def _split_label(text: str) -> tuple[str, float | None]:
    column, sign, number = text.rpartition(">")
    if not sign:
        return text, None
    try:
        above = float(number)
    except ValueError:
        above = math.nan
    if not math.isfinite(above):
        raise InputError(
            f"the label {quote(text)} must be a column, or have the form COLUMN>NUMBER"
        )
    return column.strip(), above


def _columns(sources: list[Source]) -> tuple[Names, dict[str, str | None]]:
    """The first source's columns, each of the kind shown by the first source that has a value."""
    names = Names([name for name, _ in sources[0].columns], sources[0].name)
    kinds = dict(sources[0].columns)
    for source in sources[1:]:
        for name, kind in source.columns:
            if name in names and kinds[names.exact(name)] is None:
                kinds[names.exact(name)] = kind
    return names, kinds


def _check_same_columns(sources: list[Source], names: Names, ignore: Sequence[str]) -> None:
    ignored = Names(ignore, "--ignore")
    for source in sources[1:]:
        for name, _ in source.columns:
            if name not in names and name not in ignored:
                raise InputError(
                    f"{source.name} has a column {quote(name)} that {sources[0].name} lacks:"
                    " choose columns with --features"
                )


def read(
    *locations: PathLike | Sequence[PathLike],
    label: str | None = None,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    weight: str | None = None,
    categorical: Sequence[str] = (),
    scale: str | None = None,
    columns: Sequence[str] = (),
    delimiter: str | None = None,
    decimal: str | None = None,
    quote: str | None = None,
) -> Dataset:
    """Describe a data set: files, folders, globs or URIs of LIBSVM, CSV, TSV, Parquet or Arrow.

    The keywords are the column and file options of `mapfit train`; see docs/data.md.
    """
    flat = [
        os.fspath(one)
        for some in locations
        for one in ([some] if isinstance(some, str | os.PathLike) else some)
    ]
    if not flat:
        raise InputError("name at least one file, folder or URI to read")
    if scale not in (None, *SCALINGS):
        raise InputError(f"scale must be one of {', '.join(SCALINGS)}, not {scale!r}")

    def listed(names: Sequence[str]) -> tuple[str, ...]:
        return (names,) if isinstance(names, str) else tuple(names)

    delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
    options = FileOptions(listed(columns), delimiter, decimal, "" if quote == "none" else quote)
    return Dataset(
        tuple(flat),
        None,
        options,
        label,
        listed(features),
        listed(ignore),
        weight,
        listed(categorical),
        scale,
    )
