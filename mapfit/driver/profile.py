"""The encoding, and the statistics of the encoded features, as derived from the survey round."""

from dataclasses import dataclass

import numpy as np

from mapfit.core.errors import InputError, quote
from mapfit.data.columns import Columns
from mapfit.data.dataset import Dataset
from mapfit.data.encoding import Encoding
from mapfit.data.rows import Schema
from mapfit.data.steps import Scaling
from mapfit.data.text import Vocabulary
from mapfit.driver.categories import categories_of, classes_of
from mapfit.mappers.survey import Survey
from mapfit.reducers.moments import Moments

DENSE_SHARE = 0.25
"""Features with more non-zeros than this are held densely, where BLAS is faster."""
CENTRED_WIDTH = 20_000
"""Wider sparse features are never centred, since that fills them."""


@dataclass(frozen=True)
class FeatureStats:
    """Statistics of each encoded feature, without weights."""

    mean: np.ndarray
    variance: np.ndarray
    low: np.ndarray
    high: np.ndarray
    nonzero: np.ndarray

    @classmethod
    def of(cls, moments: Moments) -> "FeatureStats":
        low, high = (np.where(moments.count > 0, end, 0.0) for end in (moments.low, moments.high))
        return cls(moments.mean, moments.variance, low, high, moments.nonzero)

    def scaling(self, kind: str, is_sparse: bool) -> Scaling:
        offset, divisor = {
            "none": (None, None),
            "standard": (self.mean, np.sqrt(self.variance)),
            "minmax": (self.low, self.high - self.low),
            "maxabs": (None, np.maximum(-self.low, self.high)),
        }[kind]
        if offset is not None and not offset.any():
            offset = None
        if offset is not None and len(offset) > CENTRED_WIDTH and is_sparse:
            raise InputError(
                f"{kind} scaling would fill {len(offset):,} sparse features: use maxabs"
            )
        return Scaling(offset, None if divisor is None else np.where(divisor > 0, divisor, 1.0))

    def scaled(self, scaling: Scaling, rows: int) -> "FeatureStats":
        mean, low, high = scaling.apply(np.array([self.mean, self.low, self.high]))
        variance = self.variance / (1 if scaling.scale is None else scaling.scale**2)
        nonzero = self.nonzero if scaling.offset is None else np.full(len(mean), rows)
        return FeatureStats(mean, variance, low, high, nonzero)

    def with_categories(self, counts: np.ndarray, rows: int) -> "FeatureStats":
        shares = counts / rows
        more = (shares, shares * (1 - shares), counts == rows, counts > 0, counts)
        return FeatureStats(*map(np.append, vars(self).values(), more))


@dataclass(frozen=True)
class Totals:
    """Sums over the rows that a fit trains on."""

    rows: int
    """The rows whose weight is not zero."""
    weight: float
    classes: np.ndarray
    """Each class's weight."""
    target: float
    """The weighted sum of a numeric label."""

    @property
    def mean(self) -> float:
        return self.target / self.weight

    @property
    def guess(self) -> float:
        """The best constant prediction: the commonest class's number, or the mean."""
        return int(self.classes.argmax()) if len(self.classes) else self.mean


@dataclass(frozen=True)
class Profile:
    encoding: Encoding
    features: FeatureStats
    rows: int
    unlabelled: int
    imputed: int
    totals: Totals
    class_rows: np.ndarray
    target: FeatureStats | None
    is_mixed: bool
    """Whether every shard that has rows has every class."""

    @property
    def size(self) -> int:
        """The bytes of all encoded rows."""
        stored = self.features.nonzero
        return int(12 * stored.sum() if self.encoding.is_sparse else 8 * self.rows * len(stored))


def profile(survey: Survey, schema: Schema, columns: Columns, scale: str) -> Profile:
    """The features of text columns are left out of `features`: measuring them takes a round."""
    name = columns.data.name
    if survey.numbers is None:
        if any(survey.rows.values()):
            raise InputError(f"{name}: no row has a label")
        raise InputError(f"{name}: there are no rows to train on")
    if survey.weight <= 0:
        raise InputError(f"{name}: all sample weights are zero")
    if survey.widths and survey.widths.is_over:
        raise InputError(f"{name}: the vectors differ in length: {sorted(survey.widths.totals)}")
    if survey.target and not survey.target.squares[0] < 1e290:
        raise InputError(f"{name}: the label holds values too large to square")
    is_libsvm = survey.widths is None
    base = (0 if survey.zero_indices else 1) if is_libsvm else None
    moments = survey.numbers.columns(base or 0, len(survey.numbers.mean))
    rows = moments.rows
    _check_numbers(moments, schema, name)
    by_column = {
        column: categories_of(column, counts, columns)
        for column, counts in zip(schema.categories, survey.categories or [], strict=True)
    }
    categories = [list(totals) for totals, _ in by_column.values()]
    counts = [count for totals, _ in by_column.values() for count in totals.values()]

    numbers = FeatureStats.of(moments)
    scaling = numbers.scaling(scale, bool(survey.sparse_chunks))
    features = numbers.scaled(scaling, rows).with_categories(np.array(counts), rows)
    vocabularies = _vocabularies(survey, schema, columns.data, rows)
    if not len(features.mean) and not vocabularies:
        raise InputError(f"{name}: there are no features")
    is_sparse = bool(vocabularies) or bool(
        (survey.sparse_chunks or categories) and features.nonzero.mean() < DENSE_SHARE * rows
    )
    classes, class_rows, class_weights = classes_of(survey.classes, schema.label, columns)
    deviation = np.sqrt(numbers.variance)
    classes_per_shard = (survey.shard_classes or {}).values()
    return Profile(
        Encoding(
            schema,
            numbers.mean,
            deviation,
            scaling,
            categories,
            vocabularies,
            classes,
            base,
            is_sparse,
            spellings={column: others for column, (_, others) in by_column.items() if others},
            examples=survey.examples[len(numbers.mean)].values if survey.examples else None,
        ),
        features,
        rows,
        unlabelled=sum(survey.rows.values()) - rows,
        imputed=int((rows - moments.count).sum()),
        totals=Totals(survey.weighted_rows, survey.weight, class_weights, survey.weighted_target),
        class_rows=class_rows,
        target=FeatureStats.of(survey.target) if survey.target else None,
        is_mixed=all(count in (0, len(class_rows)) for count in classes_per_shard),
    )


def _vocabularies(survey: Survey, schema: Schema, data: Dataset, rows: int) -> list[Vocabulary]:
    if data.text_mode == "hashing":
        return [Vocabulary("hashing", data.vocabulary, np.zeros(0, object)) for _ in schema.texts]
    vocabularies = [
        words.vocabulary(data.text_mode, data.vocabulary, rows) for words in survey.words or ()
    ]
    for column, words in zip(schema.texts, vocabularies, strict=True):
        if not words.size:
            raise InputError(f"{data.name}: the text column {quote(column)} holds no words")
    return vocabularies


def _check_numbers(numbers: Moments, schema: Schema, name: str) -> None:
    """Files are checked as they are read. Arrays are checked here, which saves a pass."""
    if not schema.is_named and (
        (numbers.count < numbers.rows).any() or np.isnan(numbers.mean).any()
    ):
        raise InputError(
            f"{name} contains NaN or infinity. Pass a data frame to have missing values imputed"
        )
    if (too_large := ~(numbers.squares < 1e290) | (np.abs(numbers.mean) > 1e140)).any():
        place = int(too_large.argmax())
        column = quote(schema.numbers[place]) if schema.numbers else f"number {place + 1}"
        raise InputError(f"{name}: feature {column} holds infinity, or values too large to square")
