"""Where a delimited file's rows start, and what its columns are, from its first lines."""

import io
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mapfit.core.errors import InputError
from mapfit.data.dialect import Dialect, FileOptions, is_blank, sniff
from mapfit.data.files import BOM
from mapfit.data.names import folded
from mapfit.data.notation import Notation
from mapfit.data.values import are_lists, kind_of_text

SAMPLE_ROWS = 1000
SAMPLE_CELLS = 30_000
NOT_TEXT = "this is not UTF-8 text, Parquet or Arrow. In a spreadsheet, save it as CSV UTF-8"
TYPED = ("number", "flag", "date")
CODE = re.compile(r"0\d+|-?\d{16,}")
"""Digits that a number would not keep: a leading zero, or more than float64 holds."""

Cells = list[str]


@dataclass(frozen=True)
class Header:
    dialect: Dialect
    names: tuple[str, ...]
    is_written: bool
    """False if the file has no header line, and the user gave no names."""
    start: int
    """The offset of the first row of data."""
    kinds: tuple[str | None, ...]
    notation: Notation
    index: tuple[str, ...]
    """An unnamed first column of row numbers or row names, as pandas and R write."""
    codes: tuple[str, ...]
    """The columns of numbers that may be zip codes or ids."""
    has_lists: bool
    """Whether the last column's cells are several numbers each."""


def read_header(
    head: bytes, name: str, options: FileOptions, known: Dialect | None
) -> Header | None:
    """The header of a file that starts with these whole lines, or None if it has no rows."""
    text = _decoded(head, name)
    if not text.strip():
        return None
    dialect = known or sniff(text, replace(options, expected=()))
    records = dialect.records(text)
    filled = [(line, cells) for line, cells in records if not is_blank(cells)]
    if not filled:
        return None
    sample = [cells for _, cells in filled[:SAMPLE_ROWS]]
    first, has_header, width = _first_row(sample, name, dialect, options)
    written = [cell.strip() for cell in sample[first]] if has_header else [""] * width
    if has_header and dialect.is_aligned and len(written) == width - 1:
        written = ["", *written]  # R's write.table gives the row names no heading.
    names = options.columns or [cell or f"column{at}" for at, cell in enumerate(written, 1)]

    below = [record for record in records if record[0] >= filled[first][0]]
    if has_header and len(below) == 1:
        return None
    lines = io.StringIO(text, newline="").readlines()
    if has_header:
        skipped = below[0][0] + 1 + sum(len(re.findall(r"\r\n?|\n", cell)) for cell in below[0][1])
    else:
        skipped = below[0][0] if first else 0
    start = len("".join(lines[:skipped]).encode()) + len(BOM) * head.startswith(BOM)

    body = [cells for _, cells in filled[first + has_header :] if len(cells) == len(names)]
    columns = _columns(body, len(names))
    kinds = [kind_of_text(column, options.dates) for column in columns]
    for place in [place for place, kind in enumerate(kinds) if kind is None]:  # Look further.
        columns[place] = [cells[place] for cells in body if cells[place]][:SAMPLE_ROWS]
        kinds[place] = kind_of_text(columns[place], options.dates)
    shown = notation_of(columns, kinds, dialect)
    is_indexed = has_header and not options.columns and _is_index(written[0], columns[0], kinds[0])
    return Header(
        dialect,
        tuple(names),
        is_written=has_header or bool(options.columns),
        start=start,
        kinds=tuple(kinds),
        notation=Notation(options.decimal, options.dates, shown.delimiter).completed(shown),
        index=(names[0],) if is_indexed else (),
        codes=tuple(
            name
            for name, column, kind in zip(names, columns, kinds, strict=True)
            if kind == "number" and any(map(CODE.fullmatch, column))
        ),
        has_lists=are_lists(columns[-1]),
    )


def notation_of(
    columns: Sequence[Sequence[str]], kinds: Sequence[str | None], dialect: Dialect
) -> Notation:
    """What the cells of the number and date columns show."""
    typed = (column for column, kind in zip(columns, kinds, strict=True) if kind != "category")
    delimiter = dialect.delimiter if len(columns) > 1 else None
    return Notation.shown_by(itertools.chain.from_iterable(typed), delimiter)


def _decoded(head: bytes, name: str) -> str:
    try:
        text = head.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = head.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}, line {line}: {NOT_TEXT}") from None
    if "\0" in text:
        raise InputError(f"{name}: {NOT_TEXT}")
    return text


def _columns(rows: list[Cells], width: int) -> list[Sequence[str]]:
    """The first cells of each column."""
    some = rows[: min(SAMPLE_ROWS, max(20, SAMPLE_CELLS // width))]
    return list(zip(*some, strict=True)) or [()] * width


def _first_row(
    rows: list[Cells], name: str, dialect: Dialect, options: FileOptions
) -> tuple[int, bool, int]:
    """The table's first row, whether it is a header, and how many cells most rows have."""
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda length: (widths[length], length))
    if options.columns and len(options.columns) != width:
        raise InputError(
            f"{name}: --columns names {len(options.columns)} columns, but rows have {width}"
        )
    usual = statistics.median_high(map(_filled, rows[:50] + rows[-50:]))

    def is_remark(cells: Cells) -> bool:
        """A line that cannot be a row of the table."""
        is_words = len(cells) == 1 and kind_of_text(cells) == "category"
        return len(cells) != width and (is_words or cells[0].lower().startswith(("#", "sep=")))

    def is_title(cells: Cells) -> bool:
        """A few cells, which a spreadsheet may have padded. Only a header below proves a title."""
        is_short = _filled(cells) < usual and _filled(cells) <= max(1, usual // 2)
        is_index_heading = len(cells) == width and not cells[0].strip()
        return is_remark(cells) or (is_short and not is_index_heading)

    remarks = len(list(itertools.takewhile(is_remark, rows[:-1])))
    titles = len(list(itertools.takewhile(is_title, rows[:-1])))
    for first in dict.fromkeys([titles, remarks]):
        cells = [cell.strip() for cell in rows[first]]
        others = [row for row in rows[first + 1 :] if len(row) == width and row != rows[first]]
        is_header = options.header
        if is_header is None and dialect.is_aligned and len(cells) == width - 1:
            is_header = _is_header(["", *cells], _columns(others, width), options)
        elif is_header is None:
            is_header = _is_header(cells, _columns(others, width), options)
        if is_header is None:
            raise InputError(
                f"{name}: the first row could be names or data. Say whether it is a header with"
                " --header yes or --header no"
            )
        if is_header:
            return first, True, width
    return remarks, False, width


def _filled(cells: Cells) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_header(cells: Cells, columns: list[Sequence[str]], options: FileOptions) -> bool | None:
    """Whether a row holds the names of the columns below it. None if both readings are likely."""
    if len(cells) != len(columns):  # The reader will name the first row that disagrees with it.
        return kind_of_text(cells) == "category"
    given = zip(cells, options.columns, strict=False)
    if options.columns and all(folded(cell) == folded(name) for cell, name in given if cell):
        return True
    expected = set() if options.columns else set(map(folded, options.expected))
    if expected.intersection(map(folded, cells)):
        return True
    typed, words = [], []
    lacks_number = False
    for place, (cell, column) in enumerate(zip(cells, columns, strict=True)):
        kind = kind_of_text(column[len(column) // 2 :], options.dates)
        if kind in TYPED and kind_of_text([cell]):
            typed.append((cell, column))
        elif kind in TYPED:
            lacks_number |= bool(place or cell)  # An index column has an empty heading.
        elif kind == "category" and cell:
            words.append((cell, Counter(map(str.strip, column))))
    recurs = any(cell in counts for cell, counts in words)
    is_word = [kind_of_text([cell], options.dates) == "category" for cell, _ in typed]
    if any(is_word):
        # As data the row would be refused, but --columns says that the file may have no header.
        is_plain = all(is_word) and not (recurs or lacks_number)
        return True if is_plain or not options.columns else None
    if any(re.fullmatch(r"column\d+", name) for name in expected):
        return False
    if not (typed or lacks_number or options.columns):
        return None if recurs else True  # All is words, and those of this row stand alone.

    # Numbers above numbers are data, unless they look like years or wavelengths.
    labels = [int(cell) for cell, _ in typed if cell.isdecimal()]
    is_series = len(labels) == len(typed) > 2 and labels == sorted(set(labels))
    is_apart = is_series and all(_stands_apart(cell, column) for cell, column in typed)
    if is_series and labels == list(range(len(labels))) and not words:
        return True if is_apart else None  # pandas numbers the columns of an array so.
    is_new_word = any(min(counts.values()) > 4 for _, counts in words)
    return None if (is_apart or is_new_word) and not recurs else False


def _stands_apart(whole: str, column: Sequence[str]) -> bool:
    """Whether a whole number is unlike the cells below it: they are fractions, or far from it."""
    below = [float(cell) for cell in column if cell.strip().isdecimal()]
    if 10 * len(below) <= len(column):
        return True
    spread = max(below) - min(below)
    return len(below) > 4 and not min(below) - spread <= int(whole) <= max(below) + spread


def _is_index(heading: str, column: Sequence[str], kind: str | None) -> bool:
    if heading not in ("", "Unnamed: 0") or kind is None:
        return False
    if kind == "number":
        return all(cell.strip().isdecimal() for cell in column)
    return len(set(column)) == len(column)
