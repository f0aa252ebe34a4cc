"""Dates, times of day and durations, as people and programs spell them."""

import datetime
import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfit.core.errors import BadValue

ORDERS = ("dmy", "mdy")

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_WEEKDAY = r"(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?,? +)?"
_ORDINAL = r"\d\d?(?:st|nd|rd|th)?"
_DAY = "|".join(
    [
        rf"\d{{4}}[-/.](?:\d\d?|{_MONTH})[-/.]\d\d?",
        r"\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)",
        rf"{_ORDINAL}[-/ ]*{_MONTH}[-/, ]*(?:\d{{4}}|\d\d)",
        rf"{_MONTH}[- ]+{_ORDINAL}[-, ]+\d{{4}}",
    ]
)
_HALF = "[ \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]*(?P<half>[ap]m)"
_SECOND = r"(?P<second>[0-5]\d(?:[.,]\d+)?)"
_INSTANT = (
    rf"(?i)^{_WEEKDAY}(?P<day>{_DAY})"
    rf"(?:[T:, ]+(?P<hour>\d\d?)[:.](?P<minute>[0-5]\d)(?:[:.]{_SECOND})?"
    rf"(?:{_HALF})?(?P<zone>.*))?$"
)
_REWRITES = {
    # As C's ctime and the `date` command write it: Fri Jan  5 10:00:00 UTC 2024.
    rf"(?i)^{_WEEKDAY}({_MONTH} +\d\d?) (\d\d:\d\d:\d\d.*) (\d{{4}})$": r"\1 \3 \2",
    # ISO 8601's basic format: 20240105T100000Z.
    r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)": r"\1-\2-\3 \4:\5:\6",
}
_DATE_PATTERNS = [re.compile(pattern) for pattern in (_INSTANT, *_REWRITES)]
_DAY_AND_MONTH = re.compile(rf"(?i){_WEEKDAY}(\d\d?)[-/](\d\d?)[-/]\d\d")
_OFFSET = re.compile(r"(?i)(?:z|utc?|gmt)?(?:([-+])(\d\d?):?(\d\d)?)? *(\[.*\]|\(.*\)|(?<= )\w+)?")
_ZONE_HOURS = {
    "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9,
    "EDT": -4, "EST": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8,
}  # fmt: skip
"""CST, IST, BST and others stand for several zones, so they are refused."""

DOTTED = re.compile(r"(0?[1-9]|[12]\d|3[01])\.(0?[1-9]|1[0-2])\.\d\d")
"""1.2.10 is a day in Germany, and a version number everywhere."""
CLOCK = (
    r"(?i)^(?:(?P<days>-?\d+) days?,? \+?)?(?P<sign>-?)(?P<hour>\d+):(?P<minute>[0-5]\d)"
    rf"(?::{_SECOND})?(?:{_HALF})?$"
)
"""A time of day, or a duration such as `2 days 01:30:00`."""
POSIX_PIVOT = 69
"""In POSIX, a two-digit year below this is of the 21st century."""


def is_date(cell: str, order: str | None = None) -> bool:
    """Whether a cell is spelt as a date. 1.2.10 is only if the user gave the `order` of dates."""
    if re.fullmatch(r"\d\d?\.\d\d?\.\d\d", cell):
        return order is not None or len(cell) == len("01.02.10")
    return any(pattern.match(cell) for pattern in _DATE_PATTERNS)


def possible_orders(cells: Iterable[str]) -> list[str]:
    """The orders of day and month in which no cell has a month above 12."""
    pairs = [found.groups() for found in map(_DAY_AND_MONTH.match, cells) if found]
    months = {"dmy": (second for _, second in pairs), "mdy": (first for first, _ in pairs)}
    return [order for order in ORDERS if all(int(month) <= 12 for month in months[order])]


def to_seconds(column: pa.Array) -> np.ndarray:
    """A column of any of Arrow's temporal types in seconds, with NaN for null."""
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    ticks = column.view(pa.int64() if column.type.bit_width == 64 else pa.int32())
    unit = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}[column.type.unit]
    return np.asarray(ticks.to_numpy(zero_copy_only=False) / unit)


def parse_clocks(cells: pa.Array) -> np.ndarray:
    """The seconds of cells that all match `CLOCK`."""
    parts = pc.extract_regex(cells, CLOCK)
    sign = np.where(pc.equal(parts.field("sign"), "-"), -1, 1)
    return np.asarray(86400 * _numbers(parts.field("days")) + sign * _seconds_of_day(parts))


def parse(cells: pa.Array, order: str | None, pivot: int | None) -> np.ndarray:
    """Each cell's seconds since 1970. `order` and `pivot` are those of a `Notation`."""
    for pattern, standard in _REWRITES.items():
        cells = pc.replace_substring_regex(cells, pattern, standard)
    parts = pc.extract_regex(cells, _INSTANT)
    if parts.null_count:
        raise BadValue(pc.index(parts.is_null(), True).as_py(), _NO_DATE)
    hours = _numbers(parts.field("hour"))
    if (is_late := hours > np.where(pc.equal(parts.field("half"), ""), 24, 12)).any():
        raise BadValue(int(is_late.argmax()), _NO_DATE)

    days = parts.field("day").dictionary_encode()
    midnights = []
    for day in days.dictionary.to_pylist():
        try:
            midnights.append((_day(day, order, pivot) - datetime.date(1970, 1, 1)).total_seconds())
        except ValueError as error:
            raise BadValue(pc.index(parts.field("day"), day).as_py(), str(error)) from None
    seconds = np.array(midnights)[days.indices.to_numpy()] + _seconds_of_day(parts)

    zones = parts.field("zone").dictionary_encode()
    for code, zone in enumerate(zones.dictionary.to_pylist()):
        rows = np.flatnonzero(zones.indices.to_numpy() == code)
        try:
            seconds[rows] -= _offset(zone.strip(), seconds[rows])
        except ValueError:
            cause = "has an unknown or ambiguous time zone. Write its offset, as in +01:00"
            raise BadValue(int(rows[0]), cause) from None
    return np.asarray(seconds)


_NO_DATE = (
    "is not a date. Write dates as 2024-01-31, or name the column in --categorical or --ignore"
)


def _numbers(digits: pa.Array) -> np.ndarray:
    """An absent part counts as 0."""
    filled = pc.if_else(pc.equal(digits, ""), "0", pc.replace_substring(digits, ",", "."))
    return np.asarray(filled.cast(pa.float64()))


def _seconds_of_day(parts: pa.StructArray) -> np.ndarray:
    hour, minute, second = (_numbers(parts.field(name)) for name in ("hour", "minute", "second"))
    half = pc.ascii_lower(parts.field("half"))
    hour = np.where(pc.equal(half, ""), hour, hour % 12 + 12 * np.asarray(pc.equal(half, "pm")))
    return np.asarray(3600 * hour + 60 * minute + second)


def _day(text: str, order: str | None, pivot: int | None) -> datetime.date:
    """A day that matches `_DAY`. The ValueError says what is wrong with it."""
    first, second, third = re.findall(r"\d+|[a-z]{3,}", text.lower())
    if first.isdigit() and len(first) == 4:
        year, month, day = first, second, third
    elif first.isalpha():
        month, day, year = first, second, third
    elif second.isalpha() or "." in text or order == "dmy" or (not order and int(first) > 12):
        day, month, year = first, second, third
    elif order == "mdy" or int(second) > 12 or int(first) == int(second):
        month, day, year = first, second, third
    else:
        raise ValueError("has day and month in an unknown order. Give it with --dates dmy or mdy")
    century = _century(int(year), pivot) if len(year) == 2 else 0
    month_number = _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
    try:
        return datetime.date(century + int(year), month_number, int(day))
    except ValueError:
        raise ValueError(_NO_DATE) from None


def _century(year: int, pivot: int | None) -> int:
    """With no pivot, a year that POSIX puts over ten years ahead may as well be one of birth."""
    if pivot is None and datetime.date.today().year + 10 < 2000 + year < 2000 + POSIX_PIVOT:
        raise ValueError(f"may be of 19{year} or of 20{year}. Write years with four digits")
    return 2000 if year < (pivot or POSIX_PIVOT) else 1900


def _offset(zone: str, wall_clock: np.ndarray) -> np.ndarray | float:
    """The seconds by which a zone is ahead of UTC at these local times."""
    if zone in _ZONE_HOURS:
        return 3600 * _ZONE_HOURS[zone]
    if (found := _OFFSET.fullmatch(zone)) and (found[1] or not found[4] or found[4] == "[UTC]"):
        sign, hours, minutes, _ = found.groups("0")
        return (-60 if sign == "-" else 60) * (60 * int(hours) + int(minutes))
    if "/" not in zone:
        raise ValueError(zone)
    local = pa.array(np.floor(wall_clock).astype(np.int64), pa.timestamp("s"))
    return np.asarray(to_seconds(local) - to_seconds(pc.assume_timezone(local, zone)))
