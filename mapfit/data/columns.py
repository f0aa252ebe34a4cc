"""Choosing a data set's columns: for training, for copying, and for a model that is trained."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from mapfit.core.errors import InputError, quote
from mapfit.data.categories import MISSING_WORDS
from mapfit.data.dataset import LABEL_NAMES, Dataset
from mapfit.data.encoding import Encoding
from mapfit.data.names import Names
from mapfit.data.notation import Notation
from mapfit.data.rows import Label, Schema
from mapfit.data.sources import TextSource
from mapfit.data.values import SEVERAL_NUMBERS

Task: TypeAlias = Literal["classify", "regress", "unsupervised"]
LATER_SAMPLES = 16
"""How many more places are sampled where the first rows do not show the notation."""


class Columns:
    """A data set's opened files, and the schemas by which to read them."""

    def __init__(self, data: Dataset, expected: Sequence[str] = ()) -> None:
        """`expected` are the columns of the model that the data is for."""
        self.data = data
        self.sources = data.open(expected)
        first = self.sources[0]
        self._name = first.name
        self._is_table = bool(first.columns)
        self._index = {name for source in self.sources for name in source.origin.index}
        self._names = names = Names([name for name, _ in first.columns], first.name)
        self._kinds = kinds = dict(first.columns)
        for source in self.sources[1:]:  # A column is of the kind that its first values show.
            for name, kind in source.columns:
                if name in names and kinds[names.exact(name)] is None:
                    kinds[names.exact(name)] = kind
        # With arrays and data frames, the labels may come as a separate array.
        self._has_label_array = data.memory is not None and data.memory.rows.label is not None
        if not self._is_table:
            self._refuse_column_options()

    @property
    def is_libsvm(self) -> bool:
        return not self._is_table and not self.data.memory

    @property
    def is_text(self) -> bool:
        """Whether any source is text, whose cells have no types."""
        return any(source.origin.is_text for source in self.sources)

    @property
    def declared(self) -> set[str]:
        """The columns that the user declared to be categories, as the data spells them."""
        return {self._names.exact(name) for name in (*self.data.categorical, *self.data.ids)}

    def for_training(self, task: Task | None) -> Schema:
        """With no task, a label is optional, and is a class if it is text."""
        label = self._label(task)
        weight = self._names.exact(self.data.weight) if self.data.weight else None
        taken = {weight, label.column if label and not self._has_label_array else None}
        through = self.data.through
        schema = self._features_of(through) if through else self._features(taken)
        if clash := taken.intersection(schema.features):
            remedy = ". Name it before the first step is fitted" if through else ""
            raise InputError(
                f"{quote(clash.pop())} is the label or the weight, so it cannot be a feature"
                f" too{remedy}"
            )
        label = None if task == "unsupervised" else label
        return self._completed(replace(schema, label=label, weight=weight))

    def for_copying(self, only: Sequence[str] = ()) -> tuple[Schema, dict[str, str | None]]:
        """A schema that reads the chosen columns' cells as they are, and those columns' kinds.

        `only` takes the place of the data set's choice. LIBSVM text has no columns, so its schema
        gives labels and vectors.
        """
        if not self._is_table:
            return Schema(label=Label("label")), {}
        data = self.data
        names = self._names
        if not (only or data.features):
            self._check_same_columns()
        ignored = {names.exact(name) for name in data.ignore} - set(only)
        words = [*self.declared, *map(names.exact, data.text)]
        kinds = self._kinds | dict.fromkeys(words, "category")
        every = [
            name for name in kinds if name in self._index or not self._is_filler(name, kinds[name])
        ]
        chosen = [names.exact(name) for name in only or data.features or every]
        if not (kinds := {name: kinds[name] for name in chosen if name not in ignored}):
            raise InputError(f"{self._name}: no column is left to copy")
        dates = [name for name, kind in kinds.items() if kind == "date"]
        return self._completed(Schema(dates=dates, keep=list(kinds), notation=Notation())), kinds

    def for_model(self, encoding: Encoding, labelled: bool) -> Schema:
        label = encoding.schema.label if labelled else None
        if label and self.data.label:
            column, above = self._parsed_label()
            label = replace(label, column=column or label.column, above=above)
        if label and encoding.classes is not None:
            is_verbatim = not set(MISSING_WORDS).isdisjoint(encoding.classes.tolist())
            # Classes that came as an array have not said yet whether they are words.
            is_text = label.is_text or (
                encoding.classes.dtype.kind in "OUb" and label.above is None
            )
            label = replace(label, is_text=is_text, is_verbatim=is_verbatim)
        schema = self._features_of(self.data.through or encoding, encoding.schema.label)
        weight = self.data.weight if labelled else None
        # A hold-out goes by position, so it must count the rows as training did.
        every_record = not (labelled or self.data.holdout or self.data.cells)
        return self._completed(
            replace(schema, label=label, weight=weight, every_record=every_record)
        )

    def for_folds(self, column: str, is_time: bool) -> Schema:
        """A schema that reads only this column, and the hold-out's order column if any."""
        if not self._is_table:
            raise InputError(f"{self._name}: only a table has a column to make folds by")
        name = self._names.exact(column)
        dates = [name] if self._kinds[name] == "date" else []
        schema = Schema([name], dates=dates) if is_time else Schema(categories=[name])
        return self._completed(schema)

    def _features(self, taken: set[str | None]) -> Schema:
        data = self.data
        names = self._names
        if not self._is_table:
            return Schema()
        kinds = self._kinds | dict.fromkeys(self.declared, "category")
        texts = [names.exact(name) for name in data.text]
        kinds |= dict.fromkeys(texts, "text")
        chosen = [names.exact(name) for name in data.features]
        if not chosen and kinds.get("features") == "vector":
            chosen = ["features"]
        if not chosen:
            self._check_same_columns()
            named = (name for name in names.names if not self._is_filler(name, kinds[name]))
            chosen = [names.exact(name) for name in named if name not in taken]
        ignored = {names.exact(name) for name in data.ignore}
        chosen = [name for name in dict.fromkeys(chosen + texts) if name not in ignored]
        if not chosen:
            raise InputError(f"{self._name}: no column is left to be a feature")

        def of_kind(*wanted: str | None) -> list[str]:
            return [name for name in chosen if kinds[name] in wanted]

        if of_kind("other"):
            raise InputError(
                f"{self._name}: column {quote(of_kind('other')[0])} holds lists, maps or structs,"
                " which cannot be features. Flatten it, or leave it out with --ignore"
            )
        if of_kind("vector") and len(chosen) > 1:
            raise InputError(
                f"{quote(of_kind('vector')[0])} holds vectors, so it must be the only feature: see"
                " --features"
            )
        return Schema(
            numbers=of_kind("number", "flag", "date", None),
            categories=of_kind("category"),
            texts=of_kind("text"),
            dates=of_kind("date"),
            vector=next(iter(of_kind("vector")), None),
            ids=[names.exact(name) for name in data.ids],
            notation=Notation(),
        )

    def _is_filler(self, name: str, kind: str | None) -> bool:
        """Whether it is an index, or the unnamed empty column that a trailing separator makes."""
        return name in self._index or (kind is None and bool(re.fullmatch(r"column\d+", name)))

    def _features_of(self, encoding: Encoding, label: Label | None = None) -> Schema:
        """Where this data has the features that an encoding was fitted to."""
        data = self.data
        names = self._names
        trained = replace(encoding.schema, order=None)
        if not self._is_table:
            if trained.categories or trained.texts or (trained.is_named and not data.memory):
                raise InputError(
                    f"{self._name}: the model needs a table with named columns, such as"
                    f" {quote(trained.features[0])}"
                )
            return trained
        if trained.is_named:
            return trained
        # The model knows only positions: take the table's vector, or its columns in order.
        not_features = [data.weight, *data.ignore, self._parsed_label()[0]]
        not_features += [label.column] if label and not data.memory else []
        left_out = {names.exact(name) for name in not_features if name and name in names}
        left_out |= {name for name, kind in self._kinds.items() if self._is_filler(name, kind)}
        chosen = list(data.features) or [name for name in names.names if name not in left_out]
        candidates = (trained.vector, "features", *chosen)
        vector = next(
            (name for name in candidates if self._kinds.get(name or "") == "vector"), None
        )
        if not vector and len(chosen) != len(encoding.mean):
            raise InputError(
                f"{self._name} has {len(chosen)} features, but the model is expecting"
                f" {len(encoding.mean)} features as input"
            )
        return replace(trained, vector=vector, numbers=[] if vector else chosen)

    def _completed(self, schema: Schema) -> Schema:
        """The schema with what these files decide: the hold-out's order, and the notation."""
        holdout = self.data.holdout
        order = self._names.exact(holdout.by) if holdout and holdout.by else None
        label = schema.label and not schema.label.is_text and schema.label.column
        others = [name for name in (order, label) if name and name in self._names]
        dated = [name for name in others if self._kinds[self._names.exact(name)] == "date"]
        dates = list(dict.fromkeys([*schema.dates, *dated]))
        notation = self._notation(bool(dates)).completed(schema.notation)
        return replace(schema, order=order, dates=dates, notation=notation)

    def _notation(self, has_dates: bool) -> Notation:
        """The notation that the files agree on. It also applies to files that show none."""
        shown = [source.origin.notation for source in self.sources]
        tables = [source for source in self.sources if isinstance(source, TextSource)]
        tables = tables[:: len(tables) // LATER_SAMPLES + 1]
        for source in tables:
            for piece in source.later_samples(LATER_SAMPLES // len(tables)):
                has_order = not has_dates or any(notation.order for notation in shown)
                if has_order and any(notation.decimal for notation in shown):
                    break
                shown.append(piece.notation())
        return Notation.agreed(shown)

    def _label(self, task: Task | None) -> Label | None:
        column, above = self._parsed_label()
        names = self._names
        if self._has_label_array or self.is_libsvm:
            return Label("y" if self._is_table else "label", above, is_class=task == "classify")
        if not column:
            # Among coordinates to cluster, "y" is no label.
            conventional = LABEL_NAMES[:-1] if task == "unsupervised" else LABEL_NAMES
            usual = [name for name in conventional if name in names]
            if task in (None, "unsupervised") and (not usual or self.data.memory):
                return None
            if len(usual) != 1:
                listed = ", ".join(map(quote, names.names[:30]))
                raise InputError(
                    f"{self._name}: name the label's column with --label. The columns are"
                    f" {listed}{self._hint()}"
                )
            column = usual[0]
        try:
            column = names.exact(column)
        except InputError as error:
            raise InputError(f"{error}{self._hint()}") from None
        kind = "category" if column in self.declared else self._kinds[column]
        if task == "regress" and kind == "category":
            raise InputError(
                f"the label {quote(column)} holds words or strings, and this learner predicts"
                " numbers: use a classifier, or give the column a numeric type"
            )
        is_class = above is None and task == "classify"
        is_text = above is None and kind in ("category", "flag") and task != "regress"
        is_text |= is_class and kind == "date"
        is_verbatim = column in self.declared and self._kinds[column] == "category"
        return Label(column, above, is_text, is_text or task == "classify", is_verbatim)

    def _parsed_label(self) -> tuple[str, float | None]:
        """The column of `--label`, and the N of COLUMN>N."""
        text = self.data.label or ""
        column, sign, number = text.rpartition(">")
        if not sign or text in self._kinds:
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

    def _hint(self) -> str:
        if not (isinstance(first := self.sources[0], TextSource) and first.header):
            return ""
        if first.header.has_lists:
            return f". The last {SEVERAL_NUMBERS}"
        if not first.header.is_written:
            return ". Name them with --columns, or if the first row does, pass --header yes"
        return ". If the file has no header, name its columns with --columns"

    def _check_same_columns(self) -> None:
        ignored = Names(self.data.ignore, "--ignore")
        for source in self.sources[1:]:
            for name, kind in source.columns:
                if not (name in self._names or name in ignored or self._is_filler(name, kind)):
                    raise InputError(
                        f"{source.name} has a column {quote(name)} that {self._name} lacks:"
                        " choose columns with --features"
                    )

    def _refuse_column_options(self) -> None:
        data = self.data
        named = {
            "--label": self._parsed_label()[0] not in ("", "label"),
            "--features": data.features,
            "--ignore": data.ignore,
            "--weight": data.weight,
            "--categorical": data.categorical,
            "--text": data.text,
            "--split-by": data.holdout and data.holdout.by,
        }
        if option := next((option for option, value in named.items() if value), None):
            raise InputError(
                f"{self._name}: {option} names columns of a table, and LIBSVM text has none"
            )
