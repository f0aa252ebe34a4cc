"""What the cells of a table mean: numbers, dates, categories and missing values."""

import functools
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfit.core.errors import quote
from mapfit.data import dates
from mapfit.data.dates import DATE_LIKE
from mapfit.data.rows import Coded

MISSING = [
    "", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "-nan", "NAN", "NaT", "NULL", "null",
    "\\N", "?", "__HIVE_DEFAULT_PARTITION__",
]  # fmt: skip
MISSING_NUMBER = [*MISSING, "na", "n.a.", "None", "none", "Null", "-", "--", "."]
"""Among words, these could be a category of their own."""
_MISSING = frozenset(MISSING_NUMBER)

NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
NUMBER_LIKE = re.compile(
    r"(?i)[-+\u2212(]?[$€£¥]?\s?[-+\u2212]?(\d[\d.,'\u2019_\s]*|[.,]\d+|inf(inity)?)(e[-+]?\d+)?\s?[$€£¥%)-]?|true|false"
)
NUMBER_LIST = re.compile(r"[-+]?\d[-+\d.eE]*([ \t;|]+[-+]?\d[-+\d.eE]*){2,}")
SEVERAL_NUMBERS = (
    "holds several numbers in each cell. Separate all columns alike, and name that character with"
    " --delimiter"
)


class BadValue(Exception):
    """Its arguments are the row, and what is wrong with the value there."""


@dataclass(frozen=True)
class Notation:
    decimal: str | None = "."
    """None while every number seen could be read either way, as 1,234 can."""
    days: tuple[str, ...] = dates.DAYS
    """The spellings of a date that the file's first rows allow."""
    open_to: str | None = None
    """If the first rows had only whole numbers, the file's delimiter. Later rows then decide."""

    @classmethod
    def of(
        cls,
        cells: Iterable[str],
        delimiter: str = ",",
        decimal: str | None = None,
        order: str | None = None,
    ) -> "Notation":
        """The notation that a sample of cells shows."""
        distinct = set(map(str.strip, set(cells)))
        dated = [cell for cell in distinct if DATE_LIKE.fullmatch(cell)]
        days = dates.spellings(pa.array(dated, pa.string()), order)
        if decimal is None:
            marked = [
                c
                for c in distinct.difference(dated)
                if ("," in c or "." in c) and NUMBER_LIKE.fullmatch(c)
            ]
            if not marked:
                return cls(".", days, delimiter)
            commas = sum(
                _proves(cell, ",") for cell in marked if "," in cell or cell.count(".") > 1
            )
            proofs = (cell for cell in marked if _proves(cell, "."))
            points = len(list(itertools.islice(proofs, commas + 1)))  # No more are needed.
            if points or commas:
                decimal = "," if commas > points else "."
            elif delimiter != ";" and not any("," in cell for cell in marked):
                decimal = "."
        return cls(decimal, days)

    def mark_in(self, cells: pa.Array) -> str | None:
        """The decimal mark for some of the file's cells."""
        if not self.open_to:
            return self.decimal
        marked = cells.filter(pc.match_substring_regex(cells, "[.,]"))[:1000]
        found = Notation.of(marked.to_pylist(), self.open_to).decimal
        return found or ("." if self.open_to == "," else None)


@functools.cache
def _grouped(decimal: str) -> str:
    """A pattern for numbers with thousands separators."""
    group = "." if decimal == "," else ","
    marks = f"{group}'\u2019 \u00a0\u202f"
    return rf"^[-+]?[1-9]\d{{0,2}}([{marks}]\d{{3}})+([{decimal}]\d*)?$"


def _proves(cell: str, mark: str) -> bool:
    """Whether a number makes sense only with this decimal mark."""
    other = "." if mark == "," else ","
    if re.match(_grouped(other), cell):
        return False
    plain = other not in cell and cell.count(mark) == 1
    return plain or (
        bool(re.match(_grouped(mark), cell)) and (mark in cell or cell.count(other) > 1)
    )


def kind_of(cells: Iterable[str]) -> str | None:
    """What most of a column's cells are: "number", "flag", "date" or "category". None if all are
    missing."""
    present = [cell for cell in map(str.strip, cells) if cell not in _MISSING]
    if not present:
        return None
    with suppress(ValueError):
        if all(map(math.isfinite, map(float, present))):
            return "number"
    if all(cell.lower() in ("true", "false") for cell in present):
        return "flag"
    if 2 * sum(bool(DATE_LIKE.fullmatch(cell)) for cell in present) > len(present):
        return "date"
    is_numeric = 2 * sum(bool(NUMBER_LIKE.fullmatch(cell)) for cell in present) > len(present)
    return "number" if is_numeric else "category"


def are_lists(cells: Sequence[str]) -> bool:
    """Whether most cells are several numbers, as a wrong or second separator leaves them."""
    some = [cell.strip() for cell in cells[:100]]
    lists = [c for c in some if NUMBER_LIST.fullmatch(c) and not re.match(_grouped("."), c)]
    return 2 * len(lists) > len(some)


def is_text(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)
    )


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def _present(column: pa.Array, missing: list[str]) -> pa.Array:
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    return pc.if_else(pc.is_in(text, pa.array(missing)), None, text)


def numbers(
    column: pa.Array | pa.ChunkedArray, notation: Notation, is_date: bool = False
) -> np.ndarray:
    """Float64 values, NaN where missing. Dates become seconds since 1970. Infinity is let
    through."""
    column = whole(column)
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if is_text(kind):
        text = _present(column, MISSING_NUMBER)
        return _dates(text, notation) if is_date else _parse(text, notation.mark_in(text))
    if pa.types.is_date(kind):
        return dates.to_seconds(column.cast(pa.timestamp("ms")))
    if pa.types.is_temporal(kind):
        return dates.to_seconds(column)
    try:
        return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    except pa.ArrowException:
        raise BadValue(0, f"its values are of type {kind}, not numbers") from None


def _parse(original: pa.Array, decimal: str | None) -> np.ndarray:
    text = pc.replace_substring(original, "\N{MINUS SIGN}", "-")
    if decimal:
        bare = pc.replace_substring_regex(text, rf"[^-+\d{decimal}]", "")
        is_grouped = pc.match_substring_regex(text, _grouped(decimal))
        # With a decimal comma, any other point makes the number unreadable, and not ten times
        # larger.
        text = pc.if_else(
            is_grouped, bare, pc.replace_substring(text, "." if decimal == "," else ",", "!")
        )
        text = pc.replace_substring(text, ",", ".")
    for word, digit in (("true", "1"), ("false", "0")):
        text = pc.if_else(pc.equal(pc.utf8_lower(text), word), digit, text)
    is_number = pc.match_substring_regex(text, NUMBER if decimal else r"^[-+]?\d+$")
    if (row := pc.index(is_number, False).as_py()) >= 0:
        cell = original[row].as_py()
        if re.fullmatch(r"[-+]?[\d.,]+", cell):
            problem = (
                "could be read in two ways"
                if decimal is None
                else f"does not fit the decimal mark {decimal!r}"
            )
            raise BadValue(row, f"{quote(cell)} {problem}. Give the mark with --decimal")
        raise BadValue(
            row,
            f"{quote(cell)} is not a finite number. Correct it, or name the column in"
            " --categorical or --ignore",
        )
    return np.asarray(text.cast(pa.float64()).to_numpy(zero_copy_only=False))


def _dates(text: pa.Array, notation: Notation) -> np.ndarray:
    for zone in (None, "UTC"):
        try:
            text[:100].cast(pa.timestamp("us", zone))  # Arrow takes long to fail on many.
            return dates.to_seconds(text.cast(pa.timestamp("us", zone)))
        except pa.ArrowInvalid:
            continue
    coded = text.dictionary_encode()
    spelt = coded.dictionary
    seconds, unclear = dates.parse(spelt, notation.days)
    remedy = "Write dates as 2024-01-31, or name the column in --categorical or --ignore"
    for bad, cause in (
        (np.isnan(seconds), f"is not a date. {remedy}"),
        (unclear, "has day and month in an unknown order. Give it with --dates dmy or mdy"),
    ):
        if bad.any():
            cell = spelt[int(bad.argmax())]
            raise BadValue(pc.index(text, cell).as_py(), f"{quote(cell.as_py())} {cause}")
    return np.asarray(np.append(seconds, np.nan)[coded.indices.fill_null(-1).to_numpy()])


def coded(column: pa.Array | pa.ChunkedArray) -> Coded:
    """A column as categories: trimmed text, or the numbers and flags that a typed file holds."""
    column = whole(column)
    if not pa.types.is_dictionary(column.type):
        try:
            column = (
                column.cast(pa.string()) if pa.types.is_null(column.type) else column
            ).dictionary_encode()
        except pa.ArrowException:
            raise BadValue(0, f"its values are of type {column.type}, not categories") from None
    values = column.dictionary
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    elif not (pa.types.is_boolean(values.type) or pa.types.is_integer(values.type)):
        values = pc.utf8_normalize(_present(values, MISSING), "NFC")
    merged = values.dictionary_encode()
    recode = np.append(merged.indices.fill_null(-1).to_numpy(), -1).astype(np.int32)
    codes = recode[column.indices.cast(pa.int32()).fill_null(-1).to_numpy()]
    return Coded(codes, merged.dictionary.to_numpy(zero_copy_only=False))
