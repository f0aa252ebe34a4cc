"""The feature encoding that a model stores: from rows as they were read to a matrix."""

import functools
from collections import Counter
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mapfit.core.block import Block, Matrix, dense
from mapfit.core.errors import InputError
from mapfit.core.plain import plain
from mapfit.data.categories import Lookup
from mapfit.data.rows import Categorical, Rows, Schema, spellings
from mapfit.data.steps import Scaling, Step, apply_steps
from mapfit.data.text import Vocabulary


@plain("encoding")
@dataclass(frozen=True)
class Encoding:
    """The scaled numbers, a column for each category and one for each word; then any steps."""

    schema: Schema
    mean: np.ndarray
    """The mean of each numeric column in training. Missing values are imputed with it."""
    deviation: np.ndarray
    scaling: Scaling
    categories: list[list[str]]
    vocabularies: list[Vocabulary]
    classes: np.ndarray | None
    index_base: int | None
    """The LIBSVM index of the first feature, if training read LIBSVM text."""
    is_sparse: bool
    steps: list[Step] = field(default_factory=list)
    spellings: dict[str, list[str]] = field(default_factory=dict)
    """For a column of categories, how else training spelt them. A graph must know each."""
    examples: np.ndarray | None = field(default=None, repr=False)
    """The raw numbers of a few training rows, on which a graph is checked. They stay in the process
    that fitted it: they are neither stored nor pickled."""

    def to_plain(self) -> dict[str, Any]:
        names = (entry.name for entry in fields(self))
        return {name: getattr(self, name) for name in names if name != "examples"}

    __getstate__ = to_plain

    @property
    def base_width(self) -> int:
        """The width before the steps."""
        return self._table_width + sum(words.size for words in self.vocabularies)

    @property
    def width(self) -> int:
        return functools.reduce(lambda width, step: step.width(width), self.steps, self.base_width)

    @property
    def feature_names(self) -> list[str]:
        base = self.index_base or 0
        names = list(self.schema.numbers) or [f"x{base + i}" for i in range(len(self.mean))]
        for name, values in zip(self.schema.categories, self.categories, strict=True):
            names += [f"{name}={value}" for value in values]
        for name, words in zip(self.schema.texts, self.vocabularies, strict=True):
            names += [f"{name}:{word}" for word in words.names]
        for step in self.steps:
            names = step.names(names)
        return names

    def then(self, *steps: Step) -> "Encoding":
        return replace(self, steps=[*self.steps, *steps])

    def before(self, later: "Encoding") -> "Encoding":
        """This encoding merged with `later`, which was fitted to its output."""
        schema = replace(self.schema, label=later.schema.label, weight=later.schema.weight)
        return replace(self.then(*later.steps), schema=schema, classes=later.classes)

    def block(self, rows: Rows, verbatim: bool = False) -> Block:
        """Rows with their positions, encoded. If `verbatim`, their numbers are the features."""
        assert rows.position is not None
        weight = np.ones(len(rows)) if rows.weight is None else rows.weight
        X = rows.numbers if verbatim else self.features(rows)
        return Block(X, self.targets(rows), weight, rows.position)

    def targets(self, rows: Rows) -> np.ndarray:
        """Numbers, or class numbers, with -1 for a class that training did not see."""
        if not isinstance(rows.label, Categorical):
            return np.zeros(len(rows)) if rows.label is None else rows.label
        numbers = map(self._class_lookup.number, spellings(rows.label.values))
        return np.array([*numbers, -1])[rows.label.codes]

    def features(self, rows: Rows, counts: Counter[str] | None = None) -> Matrix:
        """Adds to `counts` the values that were "imputed", and those "unseen" in training."""
        counts = Counter() if counts is None else counts
        X = self._aligned(rows, counts)
        if isinstance(X, np.ndarray) and not np.isfinite(X.sum()):
            missing = np.isnan(X)
            counts["imputed"] += int(missing.sum())
            X = np.where(missing, self.mean, X)
        X = self.scaling.apply(X)
        if self.categories:
            X = self._with_categories(dense(X), rows.categories, counts)
        if self.vocabularies:
            bags = zip(self.vocabularies, rows.texts, strict=True)
            texts = [words.features(bag) for words, bag in bags]
            X = sparse.hstack([sparse.csr_matrix(X), *texts], "csr")
        if sparse.issparse(X):
            X = X.astype(np.float64, copy=False) if self.is_sparse else dense(X)
        return apply_steps(self.steps, X)

    def passed(self, rows: Rows) -> Rows:
        """The rows with their features in place of their columns."""
        X = self.features(rows)
        return replace(rows, numbers=X, categories=[], texts=[], indexed=False)

    def excess(self, rows: Rows) -> np.ndarray | None:
        """Each row's squared length in LIBSVM features that training never saw."""
        if not rows.indexed or self.steps:
            return None
        X = rows.numbers
        squares = sparse.csr_matrix((X.data**2 * ~self._is_known(X), X.indices, X.indptr), X.shape)
        return np.asarray(squares.sum(axis=1)).ravel()

    @property
    def _table_width(self) -> int:
        return len(self.mean) + sum(map(len, self.categories))

    def _is_known(self, X: sparse.csr_matrix) -> np.ndarray:
        base = self.index_base or 0
        return np.asarray((X.indices >= base) & (X.indices < base + len(self.mean)))

    def _aligned(self, rows: Rows, counts: Counter[str]) -> Matrix:
        X = rows.numbers
        width = len(self.mean)
        if not rows.indexed:
            if X.shape[1] != width:
                raise InputError(
                    f"X has {X.shape[1]} features, but the model is expecting {width} features as"
                    " input"
                )
            return X
        data, indices, indptr = X.data, X.indices, X.indptr
        if not (known := self._is_known(X)).all():
            counts["unseen"] += int(np.count_nonzero(data[~known]))
            data, indices = data[known], indices[known]
            indptr = np.append(0, np.cumsum(known))[indptr]
        indices = indices - (self.index_base or 0)
        return sparse.csr_matrix((data, indices, indptr), (len(rows), width))

    def _with_categories(
        self, X: np.ndarray, columns: list[Categorical], counts: Counter[str]
    ) -> Matrix:
        """A category that training never saw sets none of its columns."""
        n_rows, n_numbers = X.shape
        indices = np.empty((n_rows, n_numbers + len(columns)), np.int32)
        indices[:, :n_numbers] = np.arange(n_numbers)
        first = n_numbers
        for at, (column, lookup) in enumerate(zip(columns, self.lookups, strict=True)):
            known = np.array([*map(lookup.number, column.names())])
            indices[:, n_numbers + at] = np.where(known < 0, -1, first + known)[column.codes]
            first += len(self.categories[at])
        is_known = indices >= 0
        counts["unseen"] += int(is_known.size - np.count_nonzero(is_known))
        data = np.hstack([X, np.ones((n_rows, len(columns)))])
        stored = is_known & (data != 0)
        indptr = np.append(0, np.cumsum(np.count_nonzero(stored, axis=1)))
        return sparse.csr_matrix(
            (data[stored], indices[stored], indptr), (n_rows, self._table_width)
        )

    @cached_property
    def lookups(self) -> list[Lookup]:
        """One for each column of categories."""
        return [Lookup(names) for names in self.categories]

    @cached_property
    def _class_lookup(self) -> Lookup:
        return Lookup([] if self.classes is None else spellings(self.classes))
