"""A model's categories and classes, from the survey's value counts."""

import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from mapfit.core.errors import InputError, quote
from mapfit.core.limits import MAX_CLASSES
from mapfit.data.categories import MISSING, names_in_text
from mapfit.data.columns import Columns
from mapfit.data.dates import DOTTED
from mapfit.data.notation import is_number
from mapfit.data.rows import Label
from mapfit.data.values import EXACT_IN_FLOAT, SEVERAL_NUMBERS, are_lists, kind_of_text
from mapfit.reducers.value_counts import ValueCounts


def categories_of(
    column: str, counts: ValueCounts, columns: Columns
) -> tuple[dict[str, int], list[str]]:
    """Each category's row count, sorted by name, and the spellings that were merged in."""
    if counts.is_over:
        raise InputError(
            f"column {quote(column)} has more than the limit of {counts.limit:,} categories: name"
            " it in --text, or leave it out with --ignore"
        )
    totals = counts.totals
    if columns.is_text:
        totals = _merged(totals, names_in_text(totals))
    if column not in columns.declared:
        _check_categories(column, totals, columns.is_text)
    return dict(sorted(totals.items())), sorted(counts.totals.keys() - totals.keys())


def classes_of(
    counts: ValueCounts | None, label: Label | None, columns: Columns
) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
    """The classes in order, and each one's rows and weight."""
    if counts is None or label is None:
        return None, np.zeros(0), np.zeros(0)
    name = f"the label {quote(label.column)}"
    remedy = f"use a regression learner, or make classes with --label '{label.column}>NUMBER'"
    totals = counts.totals
    fractions = [value for value in totals if isinstance(value, float) and not value.is_integer()]
    if fractions and not label.is_text:
        raise InputError(f"{name} is continuous, with values such as {fractions[0]}: {remedy}")
    if counts.is_over:
        raise InputError(f"{name} has more than the limit of {MAX_CLASSES:,} classes: {remedy}")
    types = set(map(type, totals))
    if len(types) > 1 and types != {int, float}:
        raise InputError(f"{name} has different types in different files")
    if types == {str} and label.column not in columns.declared:
        _check_spelling(label.column, totals)
    if types == {str} and columns.is_text:
        totals = _merged(totals, names_in_text(totals, are_classes=True))
    values = sorted(totals)
    rows, weights = np.array([totals[value] for value in values]).T
    if not label.is_text and float in types and len(values) > max(20, rows.sum() / 2):
        raise InputError(f"{name} has {len(values):,} values in {int(rows.sum()):,} rows: {remedy}")
    return _as_array(values), rows, weights


def _merged(totals: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for spelling, total in totals.items():
        merged[names[spelling]] = merged.get(names[spelling], 0) + total
    return merged


def _as_array(classes: list[Any]) -> np.ndarray:
    """Sorted classes. Whole numbers are integers, whichever type they came in."""
    if isinstance(classes[0], str | bool):
        return np.array(classes, object if isinstance(classes[0], str) else bool)
    if any(
        isinstance(value, float) and (value % 1 or abs(value) >= EXACT_IN_FLOAT)
        for value in classes
    ):
        return np.array(classes, float)
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= classes[0] and classes[-1] <= np.iinfo(dtype).max:
            return np.array(list(map(int, classes)), dtype)
    return np.array([str(int(value)) for value in classes], object)


def _check_categories(column: str, totals: dict[str, int], is_text: bool) -> None:
    """Refuse a column that was probably not meant as categories."""
    name = quote(column)
    values = [value for value in totals if value != MISSING]
    rows = sum(totals[value] for value in values)
    if is_text and values and all(map(DOTTED.fullmatch, values)):
        raise InputError(
            f"column {name} holds values such as {quote(values[0])}, which could be dates or"
            " version numbers. Pass --dates dmy, or name the column in --categorical"
        )
    numeric = [value for value in values if is_number(value)]
    is_numeric = len(numeric) > max(10, 0.9 * len(values))
    if len(values) >= 20 and len(values) > rows / 2:
        if are_lists(values):
            raise InputError(f"column {name} {SEVERAL_NUMBERS}")
        what = "an identifier:"
        if np.median([value.count(" ") for value in values[:1000]]) >= 3:
            what = "free text: name it in --text, or"
        elif not is_text and kind_of_text(values[:1000]) != "category":
            what = "numbers or dates that are stored as strings: give it its type, or"
        raise InputError(
            f"column {name} has {len(values):,} different values in {rows:,} rows, so it looks like"
            f" {what} leave it out with --ignore, or insist with --categorical"
        )
    _check_spelling(column, values)
    if is_text and is_numeric and sum(totals[value] for value in numeric) > rows / 2:
        stray = next((f", but also {quote(value)}" for value in values if not is_number(value)), "")
        raise InputError(
            f"column {name} holds mostly numbers{stray}: correct it, or name it in --categorical"
            " or --ignore"
        )


def _check_spelling(column: str, values: Iterable[str]) -> None:
    """Refuse words that differ only in case or form. Codes of one or two letters may do so."""
    seen: dict[str, str] = {}
    for value in sorted(value for value in values if len(value) > 2):
        first = seen.setdefault(unicodedata.normalize("NFKC", value).casefold().rstrip("."), value)
        if first != value:
            raise InputError(
                f"column {quote(column)} holds both {quote(first)} and {quote(value)}: spell them"
                " alike, or if they differ, name the column in --categorical"
            )
