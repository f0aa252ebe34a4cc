"""Which spellings are one category or class.

A value that training saw is always itself. Any other is matched by its canonical spelling, so that
3.0 finds 3 and TRUE finds true, whichever format they come in.
"""

import datetime
import re
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

MISSING = ""
"""The category of a missing value, where training saw one."""
MISSING_WORDS = (
    "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "-nan", "NAN", "NaT", "NULL", "null", "\\N",
    "?", "__HIVE_DEFAULT_PARTITION__",
)  # fmt: skip
"""What programs write in text for a missing value."""

_DECIMAL = re.compile(r"(-?\d+)\.(\d*)")
_TIME = re.compile(r"(\d{4}-\d\d-\d\d[ T])?\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d(:?\d\d)?)?")
_TYPED = re.compile(r"(?i)true|false|[-+\d][-+\d.:eTZ ]*")


def canonical(value: object) -> str:
    """One spelling for a value, whichever file format or number type it came in."""
    text = unicodedata.normalize("NFC", str(value).strip())
    if text.isdigit():
        return text
    if decimal := _DECIMAL.fullmatch(text):
        whole, fraction = decimal.groups()
        if not fraction.strip("0"):
            return whole
        # A float32 that was widened, as 0.10000000149011612 for 0.1.
        is_widened = 12 < len(text) < 30 and repr(float(np.float32(text))) == text
        return str(np.float32(text)) if is_widened else text
    if time := _TIME.fullmatch(text):
        with suppress(ValueError, OverflowError):
            if not time[1]:
                return str(datetime.time.fromisoformat(text))
            instant = datetime.datetime.fromisoformat(text)
            in_utc = instant.replace(tzinfo=None) - (instant.utcoffset() or datetime.timedelta())
            return str(in_utc).removesuffix(" 00:00:00")
    return text.lower() if text.lower() in ("true", "false") else text


def names_in_text(spellings: Collection[str], are_classes: bool = False) -> dict[str, str]:
    """The category or class that each spelling in one column of a text file stands for.

    Numbers, flags and times get the canonical spelling that a typed file would give them. Words
    and classes keep their own. `NA` and its like are missing values, unless they stand among words
    and empty cells: then the file spells a missing value as an empty cell, and `NA` is Namibia.
    """
    missing = set() if are_classes else {MISSING, *MISSING_WORDS}.intersection(spellings)
    present = sorted(spelling for spelling in spellings if spelling not in missing)
    is_typed = not are_classes and all(map(_TYPED.fullmatch, present))
    first: dict[str, str] = {}
    names = {
        spelling: canonical(spelling)
        if is_typed
        else first.setdefault(canonical(spelling), spelling)
        for spelling in present
    }
    keeps_words = MISSING in missing and not is_typed
    return names | {word: word if keeps_words else MISSING for word in missing}


class Lookup:
    """Numbers for the categories of one column, or for the classes."""

    def __init__(self, names: Sequence[str]) -> None:
        self._numbers = {name: number for number, name in enumerate(names)}

    def number(self, spelling: str) -> int:
        """The number of the category, or -1 if training did not see it."""
        if spelling in self._numbers:
            return self._numbers[spelling]
        if spelling == MISSING or spelling in MISSING_WORDS:
            return self._numbers.get(MISSING, -1)
        return self._canonical.get(canonical(spelling), -1)

    @cached_property
    def _canonical(self) -> dict[str, int]:
        return {canonical(name): number for name, number in reversed(self._numbers.items())}
