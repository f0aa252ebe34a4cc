"""What the survey round tells: the encoding, and the statistics of the encoded features."""

from dataclasses import dataclass

import numpy as np

from mapfit.core.errors import InputError, quote
from mapfit.core.limits import MAX_CATEGORIES, MAX_CLASSES
from mapfit.data.encoding import Encoding
from mapfit.data.rows import Label, Schema
from mapfit.data.values import NUMBER_LIKE
from mapfit.mappers.survey import Survey
from mapfit.reducers.moments import Moments
from mapfit.reducers.tally import Tally

DENSE_SHARE = 0.25
"""Features with more non-zeros than this are held densely, where BLAS is faster."""
CENTRED_WIDTH = 20_000
"""Wider sparse features are never centred, since that fills them."""


@dataclass(frozen=True)
class Profile:
    encoding: Encoding
    rows: int
    unlabelled: int
    imputed: int
    weight: float
    mean: np.ndarray
    variance: np.ndarray
    span: np.ndarray
    nonzero: np.ndarray
    """These four describe each encoded feature, without weights."""
    class_rows: np.ndarray
    class_weights: np.ndarray
    guess: float
    target_variance: float
    is_mixed: bool
    """Whether every shard that has rows has every class."""

    @property
    def size(self) -> int:
        """The bytes of all encoded rows."""
        return int(
            12 * self.nonzero.sum() if self.encoding.is_sparse else 8 * self.rows * len(self.mean)
        )


def profile(survey: Survey, schema: Schema, name: str, scale: str, trusted: set[str]) -> Profile:
    """`trusted` columns are categories by the user's word."""
    if survey.numbers is None:
        cause = (
            "no row has a label" if any(survey.rows.values()) else "there are no rows to train on"
        )
        raise InputError(f"{name}: {cause}")
    if survey.weight <= 0:
        raise InputError(f"{name}: all sample weights are zero")
    if survey.widths and survey.widths.is_over:
        raise InputError(f"{name}: the vectors differ in length: {sorted(survey.widths.totals)}")
    base = None if survey.widths else 0 if survey.zero_indices else 1
    numbers = survey.numbers.columns(base or 0, len(survey.numbers.mean))
    rows, tallies = numbers.rows, survey.categories or []
    _check_numbers(numbers, schema, name)
    for column, tally in zip(schema.categories, tallies, strict=True):
        _check_categories(column, tally, rows, column in trusted)
    categories = [sorted(tally.totals) for tally in tallies]
    counts = np.array(
        [t.totals[value] for t, values in zip(tallies, categories, strict=True) for value in values]
    )
    if survey.target and not survey.target.squares[0] < 1e290:
        raise InputError(f"{name}: the label holds values too large to square")
    if not len(numbers.mean) + len(counts):
        raise InputError(f"{name}: there are no features")

    dense = not survey.sparse_chunks
    is_constant = ~(numbers.high > numbers.low)
    deviation = np.where(is_constant, 0.0, np.sqrt(numbers.squares / rows))
    offset, divisor = _scaling(scale, numbers, deviation)
    if offset is not None and len(offset) > CENTRED_WIDTH and not dense:
        raise InputError(f"--scale {scale} would fill {len(offset):,} sparse features: use maxabs")
    mean = (numbers.mean - (0 if offset is None else offset)) / (1 if divisor is None else divisor)
    variance = (deviation / (1 if divisor is None else divisor)) ** 2
    nonzero = np.append(numbers.nonzero if offset is None else np.full(len(mean), rows), counts)
    is_sparse = bool(nonzero.mean() < DENSE_SHARE * rows) and not (dense and not categories)
    classes, class_rows, class_weights = _classes(survey.classes, schema.label)
    return Profile(
        Encoding(
            schema, numbers.mean, deviation, offset, divisor, categories, classes, base, is_sparse
        ),
        rows,
        unlabelled=sum(survey.rows.values()) - rows,
        imputed=int((rows - numbers.count).sum()),
        weight=survey.weight,
        mean=np.append(mean, counts / rows),
        variance=np.append(variance, counts / rows * (1 - counts / rows)),
        span=np.append(
            np.where(is_constant, 0, numbers.high - numbers.low)
            / (1 if divisor is None else divisor),
            counts < rows,
        ),
        nonzero=nonzero,
        class_rows=class_rows,
        class_weights=class_weights,
        guess=survey.weighted_target / survey.weight
        if classes is None
        else int(class_weights.argmax()),
        target_variance=float(survey.target.squares[0] / rows) if survey.target else 0.0,
        is_mixed=all(
            held in (0, len(class_rows)) for held in (survey.shard_classes or {}).values()
        ),
    )


def _scaling(
    scale: str, numbers: Moments, deviation: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray | None]:
    low, high = (np.where(numbers.count > 0, end, 0.0) for end in (numbers.low, numbers.high))
    offset, divisor = {
        "none": (None, None),
        "standard": (numbers.mean, deviation),
        "minmax": (low, high - low),
        "maxabs": (None, np.maximum(-low, high)),
    }[scale]
    if offset is not None and not offset.any():
        offset = None
    return offset, None if divisor is None else np.where(divisor > 0, divisor, 1.0)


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
            f"column {name} has more than the limit of {MAX_CATEGORIES:,} categories: leave it"
            " out with --ignore"
        )
    if trusted:
        return
    if len(values) >= 20 and len(values) > (rows - tally.totals.get("", 0)) / 2:
        is_prose = np.median([value.count(" ") for value in values[:1000]]) >= 3
        what = "free text, which one-hot columns cannot learn from" if is_prose else "an identifier"
        raise InputError(
            f"column {name} has {len(values):,} different values in {rows:,} rows, so it looks"
            f" like {what}:"
            " leave it out with --ignore, or insist with --categorical"
        )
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
