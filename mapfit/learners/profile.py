"""What the survey round tells: the encoding, and the statistics of the encoded features."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from mapfit.core.errors import InputError, quote
from mapfit.core.limits import MAX_CLASSES
from mapfit.data.columns import Columns
from mapfit.data.dataset import Dataset
from mapfit.data.encoding import Encoding
from mapfit.data.rows import Label, Schema
from mapfit.data.steps import Scaling
from mapfit.data.text import Vocabulary
from mapfit.data.values import NUMBER_LIKE, SEVERAL_NUMBERS, are_lists
from mapfit.mappers.survey import Survey
from mapfit.reducers.moments import Moments
from mapfit.reducers.tally import Tally

DENSE_SHARE = 0.25
"""Features with more non-zeros than this are held densely, where BLAS is faster."""
CENTRED_WIDTH = 20_000
"""Wider sparse features are never centred, since that fills them."""


@dataclass(frozen=True)
class Features:
    """Statistics of each encoded feature, without weights."""

    mean: np.ndarray
    variance: np.ndarray
    low: np.ndarray
    high: np.ndarray
    nonzero: np.ndarray

    @classmethod
    def of(cls, moments: Moments) -> "Features":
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

    def scaled(self, scaling: Scaling, rows: int) -> "Features":
        mean, low, high = scaling.apply(np.array([self.mean, self.low, self.high]))
        variance = self.variance / (1 if scaling.scale is None else scaling.scale**2)
        return Features(
            mean,
            variance,
            low,
            high,
            self.nonzero if scaling.offset is None else np.full(len(mean), rows),
        )

    def with_categories(self, counts: np.ndarray, rows: int) -> "Features":
        shares = counts / rows
        more = (shares, shares * (1 - shares), counts == rows, counts > 0, counts)
        return Features(*map(np.append, vars(self).values(), more))


@dataclass(frozen=True)
class Totals:
    """Of the rows that a fit trains on."""

    rows: int
    """Those that have weight."""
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
        return int(self.classes.argmax()) if len(self.classes) else self.mean


@dataclass(frozen=True)
class Profile:
    encoding: Encoding
    features: Features
    rows: int
    unlabelled: int
    imputed: int
    totals: Totals
    class_rows: np.ndarray
    target: Features | None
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
        cause = (
            "no row has a label" if any(survey.rows.values()) else "there are no rows to train on"
        )
        raise InputError(f"{name}: {cause}")
    if survey.weight <= 0:
        raise InputError(f"{name}: all sample weights are zero")
    if survey.widths and survey.widths.is_over:
        raise InputError(f"{name}: the vectors differ in length: {sorted(survey.widths.totals)}")
    if survey.target and not survey.target.squares[0] < 1e290:
        raise InputError(f"{name}: the label holds values too large to square")
    base = None if survey.widths else 0 if survey.zero_indices else 1
    moments = survey.numbers.columns(base or 0, len(survey.numbers.mean))
    rows, tallies = moments.rows, survey.categories or []
    _check_numbers(moments, schema, name)
    for column, tally in zip(schema.categories, tallies, strict=True):
        _check_categories(column, tally, rows, column in columns.declared)
    categories = [sorted(tally.totals) for tally in tallies]
    counts = [
        t.totals[value] for t, values in zip(tallies, categories, strict=True) for value in values
    ]

    numbers = Features.of(moments)
    scaling = numbers.scaling(scale, bool(survey.sparse_chunks))
    features = numbers.scaled(scaling, rows).with_categories(np.array(counts), rows)
    vocabularies = _vocabularies(survey, schema, columns.data, rows)
    if not len(features.mean) and not vocabularies:
        raise InputError(f"{name}: there are no features")
    is_sparse = bool(vocabularies) or bool(
        (survey.sparse_chunks or categories) and features.nonzero.mean() < DENSE_SHARE * rows
    )
    classes, class_rows, class_weights = _classes(survey.classes, schema.label)
    if (
        classes is not None
        and classes.dtype == object
        and schema.label
        and schema.label.column not in columns.declared
    ):
        _check_spelling(schema.label.column, classes)
    deviation = np.sqrt(numbers.variance)
    held = (survey.shard_classes or {}).values()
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
        ),
        features,
        rows,
        unlabelled=sum(survey.rows.values()) - rows,
        imputed=int((rows - moments.count).sum()),
        totals=Totals(survey.weighted_rows, survey.weight, class_weights, survey.weighted_target),
        class_rows=class_rows,
        target=Features.of(survey.target) if survey.target else None,
        is_mixed=all(count in (0, len(class_rows)) for count in held),
    )


def _vocabularies(survey: Survey, schema: Schema, data: Dataset, rows: int) -> list[Vocabulary]:
    if data.text_mode == "hashing":
        return [Vocabulary("hashing", data.vocabulary, np.zeros(0, object)) for _ in schema.texts]
    found = [
        words.vocabulary(data.text_mode, data.vocabulary, rows) for words in survey.words or ()
    ]
    for column, words in zip(schema.texts, found, strict=True):
        if not words.size:
            raise InputError(f"{data.name}: the text column {quote(column)} holds no words")
    return found


def _check_numbers(numbers: Moments, schema: Schema, name: str) -> None:
    """Files are checked as they are read. Arrays are checked here, which saves a pass."""
    if not schema.is_named and (
        (numbers.count < numbers.rows).any() or np.isnan(numbers.mean).any()
    ):
        raise InputError(
            f"{name} contains NaN or infinity. Pass a data frame to have missing values imputed"
        )
    if (wild := ~(numbers.squares < 1e290) | (np.abs(numbers.mean) > 1e140)).any():
        place = int(wild.argmax())
        column = quote(schema.numbers[place]) if schema.numbers else f"number {place + 1}"
        raise InputError(f"{name}: feature {column} holds infinity, or values too large to square")


def _check_categories(column: str, tally: Tally, rows: int, trusted: bool) -> None:
    values, name = list(tally.totals), quote(column)
    if tally.is_over:
        raise InputError(
            f"column {name} has more than the limit of {tally.limit:,} categories: name it in"
            " --text, or leave it"
            " out with --ignore"
        )
    if trusted:
        return
    if len(values) >= 20 and len(values) > (rows - tally.totals.get("", 0)) / 2:
        if are_lists(values):
            raise InputError(f"column {name} {SEVERAL_NUMBERS}")
        is_prose = np.median([value.count(" ") for value in values[:1000]]) >= 3
        what = "free text: name it in --text, or" if is_prose else "an identifier:"
        raise InputError(
            f"column {name} has {len(values):,} different values in {rows:,} rows, so it looks like"
            f" {what} leave it out with --ignore, or insist with --categorical"
        )
    _check_spelling(column, values)
    numeric = [value for value in values if NUMBER_LIKE.fullmatch(value)]
    if (
        len(numeric) > max(10, 0.9 * len(values))
        and sum(tally.totals[value] for value in numeric) > rows / 2
    ):
        stray = next(
            (f", but also {quote(value)}" for value in values if value and value not in numeric), ""
        )
        raise InputError(
            f"column {name} holds mostly numbers{stray}: correct it, or name it in --categorical"
            " or --ignore"
        )


def _check_spelling(column: str, values: Iterable[str]) -> None:
    """Short codes may well differ in case alone. Longer words that do are probably one value."""
    seen: dict[str, str] = {}
    for value in sorted(value for value in values if len(value) > 2):
        first = seen.setdefault(unicodedata.normalize("NFKC", value).casefold().rstrip("."), value)
        if first != value:
            raise InputError(
                f"column {quote(column)} holds both {quote(first)} and {quote(value)}: spell them"
                " alike, or if they differ, name the column in --categorical"
            )


def _classes(
    tally: Tally | None, label: Label | None
) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
    if tally is None or label is None:
        return None, np.zeros(0), np.zeros(0)
    remedy = f"use a regression learner, or make classes with --label '{label.column}>NUMBER'"
    fractions = [
        value for value in tally.totals if isinstance(value, float) and not value.is_integer()
    ]
    if fractions and not label.is_text:
        raise InputError(
            f"the label {quote(label.column)} is continuous, with values such as {fractions[0]}:"
            f" {remedy}"
        )
    if tally.is_over:
        raise InputError(
            f"the label {quote(label.column)} has more than the limit of {MAX_CLASSES:,} classes:"
            f" {remedy}"
        )
    if len({type(value) for value in tally.totals}) > 1:
        raise InputError(f"the label {quote(label.column)} has different types in different files")
    values = sorted(tally.totals)
    rows, weights = np.array([tally.totals[value] for value in values]).T
    if (
        not label.is_text
        and len(values) > max(20, rows.sum() / 2)
        and not isinstance(values[0], int)
    ):
        raise InputError(
            f"the label {quote(label.column)} has {len(values):,} values in {int(rows.sum()):,}"
            f" rows: {remedy}"
        )
    classes = np.array(values, object if isinstance(values[0], str) else None)
    is_whole = classes.dtype == float and not fractions and np.abs(classes).max() < 2**53
    return classes.astype(np.int64) if is_whole else classes, rows, weights
