"""Dates and times as people spell them."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_WEEKDAY = r"(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?,? )?"
DATE_LIKE = re.compile(
    rf"(?i){_WEEKDAY}"
    r"(\d{1,4}([-/.])\d\d?\2\d{1,4}|\d\d?[- ][a-z]{3,9}[- ]\d{2,4}|[a-z]{3,9} \d\d?,? \d{4})"
    r"(,?[T ]\s*\d\d?:\d\d.*)?"
)
ORDERS = {"dmy": "%d", "mdy": "%m"}
"""For a spelling that could be either, what comes first."""
_EITHER = [
    mark.join(parts)
    for mark in "/-"
    for year in ("%Y", "%y")
    for parts in (("%d", "%m", year), ("%m", "%d", year))
]
_CLEAR = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y"]
_CLEAR += ["%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%b %d %Y"]
DAYS = (*_CLEAR, *_EITHER)
_TIMES = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_EARLIEST = -30_000_000_000
"""A date before the year 1019 is a two-digit year that was read as four digits."""


def spellings(cells: pa.Array, order: str | None, days: Sequence[str] = DAYS) -> tuple[str, ...]:
    """Those of `days` that have this order, or else that put no cell's month above 12."""
    parts = pc.extract_regex(cells, rf"(?i)^{_WEEKDAY}(?P<m>\d\d?)[-/](?P<d>\d\d?)[-/]").drop_null()
    firsts = {
        f"%{name}" for name in "md" if (pc.max(parts.field(name).cast(pa.int8())).as_py() or 0) < 13
    }
    firsts = {ORDERS[order]} if order else firsts
    return tuple(day for day in days if day not in _EITHER or day[:2] in firsts)


def to_seconds(column: pa.Array) -> np.ndarray:
    """Of a column of Arrow's own times."""
    ticks = column.view(pa.int64() if column.type.bit_width == 64 else pa.int32())
    unit = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}[column.type.unit]
    return np.asarray(ticks.to_numpy(zero_copy_only=False) / unit)


def parse(distinct: pa.Array, days: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each text's seconds since 1970 (NaN if it is no date), and whether it has two readings."""
    text = pc.replace_substring_regex(distinct, rf"(?i)^{_WEEKDAY}|,| (UTC|GMT)$", "")
    fractions = pc.struct_field(pc.extract_regex(text, r":\d\d:\d\d(?P<part>\.\d+)"), "part")
    text = pc.replace_substring_regex(text, r"(:\d\d:\d\d)\.\d+", r"\1")
    seconds, unclear = np.full(len(text), np.nan), np.zeros(len(text), bool)
    numbers = pc.extract_regex(text, r"(?P<a>\d+)\D+(?P<b>\d+)\D*(?P<c>\d*)")
    written = [pc.utf8_ltrim(numbers.field(part), "0") for part in "abc"]
    narrower = spellings(text, None, days)
    for day, time in itertools.product(narrower if {*narrower} & {*_EITHER} else days, _TIMES):
        parsed = pc.strptime(text, day + time, "s", error_is_null=True)
        if parsed.null_count == len(parsed):
            continue
        # strptime rolls 30 February over into March, so the day must be among those written.
        found, reading = pc.day(parsed).cast(pa.string()), to_seconds(parsed)
        is_real = np.any([pc.equal(part, found).fill_null(False) for part in written], axis=0)
        is_read = is_real & (reading > _EARLIEST)
        unclear |= is_read & (np.abs(reading - seconds) > 0)
        seconds = np.where(is_read, reading, seconds)
    return seconds + np.asarray(fractions.cast(pa.float64()).fill_null(0)), unclear
