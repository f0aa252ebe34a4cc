"""From a column of cells to numbers, categories or text."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfit.core.errors import BadValue, quote
from mapfit.data import dates
from mapfit.data.arrow_types import decoded, is_binary, is_string, kind_of_type, simplified
from mapfit.data.categories import MISSING_WORDS, canonical
from mapfit.data.notation import Notation, grouped, is_number
from mapfit.data.rows import Categorical

MISSING_NUMBER = ["", *MISSING_WORDS, "na", "n.a.", "None", "none", "Null", "-", "--", "."]
"""The last of these are missing values only among numbers. Among words they are categories."""
_MISSING_NUMBER = frozenset(MISSING_NUMBER)

NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
NUMBER_LIST = re.compile(r"[-+]?\d[-+\d.eE]*([ \t;|]+[-+]?\d[-+\d.eE]*){2,}")
SEVERAL_NUMBERS = (
    "holds several numbers in each cell. Separate all columns alike, and name that character with"
    " --delimiter"
)
EXACT_IN_FLOAT = 2**53
"""Whole numbers from here on lose digits in float64."""


def kind_of_text(cells: Iterable[str], order: str | None = None) -> str | None:
    """What most cells are: "number", "flag", "date" or "category". None if all are missing.

    `order` is the order of day and month, if the user gave one.
    """
    present = [cell for cell in map(str.strip, cells) if cell not in _MISSING_NUMBER]
    if not present:
        return None
    with suppress(ValueError):
        if all(map(math.isfinite, map(float, present))):
            return "number"
    if all(cell.lower() in ("true", "false") for cell in present):
        return "flag"
    spelt = [cell for cell in present if cell[-1].isdigit() or not cell.isalpha()]
    if 2 * sum(dates.is_date(cell, order) for cell in spelt) > len(present):
        return "date"
    if all(re.match(dates.CLOCK, cell) for cell in present):
        return "number"
    return "number" if 2 * sum(map(is_number, present)) > len(present) else "category"


def are_lists(cells: Sequence[str]) -> bool:
    """Whether most cells are several numbers, as a wrong or second separator leaves them."""
    some = [cell.strip() for cell in cells[:100]]
    lists = [c for c in some if NUMBER_LIST.fullmatch(c) and not re.match(grouped("."), c)]
    return 2 * len(lists) > len(some)


def numbers(
    column: pa.Array | pa.ChunkedArray, notation: Notation, is_date: bool = False
) -> np.ndarray:
    """Float64 values, NaN where missing. Times become seconds. Infinity is let through."""
    column = decoded(column)
    if is_string(column.type):
        return _parse_dates(column, notation) if is_date else _parse_numbers(column, notation)
    if kind_of_type(column.type) not in ("number", "flag", "date", None):
        raise BadValue(0, f"its values are of type {column.type}, not numbers")
    if pa.types.is_temporal(column.type):
        return dates.to_seconds(column)
    return _floats(column)


def numeric_classes(column: pa.Array | pa.ChunkedArray, notation: Notation) -> Categorical:
    """A column of numbers as classes. Integers that float64 would merge stay apart."""
    floats = numbers(column, notation)
    found = Categorical.of_numbers(floats)
    if np.abs(found.values).max(initial=0) < EXACT_IN_FLOAT:
        return found
    spelt = coded(decoded(column).filter(~np.isnan(floats)))
    codes = found.codes.copy()
    codes[codes >= 0] = spelt.codes
    firsts = np.unique(spelt.codes, return_index=True)[1]
    rounded = floats[~np.isnan(floats)][firsts].tolist()
    exact = [
        int(name) if re.fullmatch(r"[-+]?\d+", name) else number
        for name, number in zip(map(canonical, spelt.values), rounded, strict=True)
    ]
    distinct, recode = np.unique(np.array(exact, object), return_inverse=True)
    return Categorical(np.append(recode, -1).astype(np.int32)[codes], distinct)


def coded(column: pa.Array | pa.ChunkedArray, missing: Sequence[str] = ()) -> Categorical:
    """A column as categories. Strings are trimmed and brought to Unicode's NFC.

    Empty strings are missing, and so are those in `missing`.
    """
    column = simplified(column)
    if kind_of_type(column.type) in ("vector", "other"):
        raise BadValue(0, f"its values are of type {column.type}, not categories")
    if not pa.types.is_dictionary(column.type):
        is_hashable = pa.types.is_primitive(column.type) or is_string(column.type)
        is_null = pa.types.is_null(column.type)
        column = (column if is_hashable and not is_null else _spelt(column)).dictionary_encode()
    distinct = simplified(column.dictionary)
    if pa.types.is_floating(distinct.type):
        distinct = pc.if_else(pc.is_nan(distinct), None, distinct)
    elif not (pa.types.is_boolean(distinct.type) or pa.types.is_integer(distinct.type)):
        distinct = _normalised(_without(_spelt(distinct), ["", *missing]))
    merged = distinct.dictionary_encode()
    recode = np.append(merged.indices.fill_null(-1).to_numpy(), -1).astype(np.int32)
    codes = recode[column.indices.cast(pa.int32()).fill_null(-1).to_numpy()]
    return Categorical(codes, merged.dictionary.to_numpy(zero_copy_only=False))


def text(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A column as strings. Bytes that are not UTF-8, as in a hash, are spelt in hexadecimal."""
    column = decoded(column)
    if is_binary(column.type):
        return pa.array(map(_bytes_as_text, column.to_pylist()), pa.large_string())
    try:
        return column.cast(pa.large_string())
    except pa.ArrowException:
        raise BadValue(0, f"values of type {column.type} cannot be read as text") from None


def _bytes_as_text(value: bytes | None) -> str | None:
    if value is None:
        return None
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.hex()


def _spelt(column: pa.Array) -> pa.Array:
    """Strings that do not depend on a type's unit, zone or scale."""
    if is_string(column.type):
        return column
    if pa.types.is_duration(column.type):
        column = column.cast(pa.duration("us"), safe=False)
    elif pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp(column.type.unit))  # In UTC.
    elif is_binary(column.type):
        return text(column)
    distinct = text(column).dictionary_encode()
    names = pa.array(map(canonical, distinct.dictionary.to_pylist()), pa.string())
    return names.take(distinct.indices)


def _normalised(strings: pa.Array) -> pa.Array:
    """In NFC. Before version 27, Arrow's own function gives NFD when it is asked for NFC."""
    is_odd = pc.invert(pc.string_is_ascii(strings)).fill_null(False)
    odd = [unicodedata.normalize("NFC", cell) for cell in strings.filter(is_odd).to_pylist()]
    return pc.replace_with_mask(strings, is_odd, pa.array(odd, strings.type)) if odd else strings


def _without(strings: pa.Array, missing: Sequence[str]) -> pa.Array:
    """Trimmed, and null where missing."""
    trimmed = pc.utf8_trim_whitespace(strings.cast(pa.string()))
    return pc.if_else(pc.is_in(trimmed, pa.array(missing)), None, trimmed)


def _floats(column: pa.Array) -> np.ndarray:
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _each_distinct(cells: pa.Array, parse: Callable[[pa.Array], np.ndarray]) -> np.ndarray:
    """Parse each different cell once. An error is given the cell's text and its first row."""
    distinct = _without(cells, MISSING_NUMBER).dictionary_encode()
    codes = distinct.indices.fill_null(-1).to_numpy()
    try:
        parsed = parse(distinct.dictionary) if len(distinct.dictionary) else np.zeros(0)
    except BadValue as error:
        cause = f"{quote(distinct.dictionary[error.row].as_py())} {error.cause}"
        raise BadValue(int((codes == error.row).argmax()), cause) from None
    return np.asarray(np.append(parsed, np.nan)[codes])


def _cast(cells: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Arrow's own quick reading, or None if some cell is beyond it."""
    try:
        cells[:100].cast(kind)  # Arrow takes long to fail on many.
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None


def _parse_dates(cells: pa.Array, notation: Notation) -> np.ndarray:
    def parse(distinct: pa.Array) -> np.ndarray:
        order = notation.order or Notation.shown_by(distinct[:100_000].to_pylist()).order
        return dates.parse(distinct, order, notation.pivot)

    present = _without(cells, MISSING_NUMBER)
    for zone in (None, "UTC"):
        if (instants := _cast(present, pa.timestamp("us", zone))) is not None:
            return dates.to_seconds(instants)
    return _each_distinct(cells, parse)


def _parse_numbers(cells: pa.Array, notation: Notation) -> np.ndarray:
    def parse(distinct: pa.Array) -> np.ndarray:
        if pc.all(pc.match_substring_regex(distinct, dates.CLOCK)).as_py():
            return dates.parse_clocks(distinct)
        return _decimals(distinct, notation.decimal or _likely_mark(distinct, notation.delimiter))

    if notation.decimal == "." and (plain := _cast(cells, pa.float64())) is not None:
        return _floats(plain)
    return _each_distinct(cells, parse)


def _likely_mark(cells: pa.Array, delimiter: str | None) -> str | None:
    """For a file whose samples held no decimals: the mark that these cells prove, if any."""
    marked = cells.filter(pc.match_substring_regex(cells, "[.,]"))[:1000].to_pylist()
    is_plain = delimiter != ";" and not any("," in cell for cell in marked)
    return Notation.shown_by(marked).decimal or ("." if is_plain else None)


def _decimals(cells: pa.Array, mark: str | None) -> np.ndarray:
    """With no decimal mark, only whole numbers can be read."""
    plain = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
    if mark:
        bare = pc.replace_substring_regex(plain, rf"[^-+\d{mark}]", "")
        # The other mark, unless it separates thousands, must make the cell unreadable.
        spoilt = pc.replace_substring(plain, "." if mark == "," else ",", "!")
        plain = pc.if_else(pc.match_substring_regex(plain, grouped(mark)), bare, spoilt)
        plain = pc.replace_substring(plain, ",", ".")
    for word, digit in (("true", "1"), ("false", "0")):
        plain = pc.if_else(pc.equal(pc.ascii_lower(plain), word), digit, plain)
    is_read = pc.match_substring_regex(plain, NUMBER if mark else r"^[-+]?\d+$")
    if (row := pc.index(is_read, False).as_py()) < 0:
        return _floats(plain)
    cell = cells[row].as_py()
    if re.fullmatch(r"[-+]?[\d.,]+", cell) and is_number(cell):
        problem = f"does not fit the decimal mark {mark!r}" if mark else "could be read in two ways"
        raise BadValue(row, f"{problem}. Give the mark with --decimal")
    raise BadValue(
        row, "is not a finite number. Correct it, or name the column in --categorical or --ignore"
    )
