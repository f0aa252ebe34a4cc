"""A delimited file's dialect and header, from its first lines."""

import csv
import functools
import io
import tempfile
from collections import Counter
from dataclasses import dataclass

from mapfit.core.errors import InputError
from mapfit.data.dates import ORDERS
from mapfit.data.files import BOM
from mapfit.data.values import MISSING_NUMBER, Notation, are_lists, kind_of

SAMPLE_ROWS = 1000
SAMPLE_CELLS = 30_000
NOT_TEXT = "this is not UTF-8 text, Parquet or Arrow. In a spreadsheet, save it as CSV UTF-8"


@dataclass(frozen=True)
class FileOptions:
    """What the user says of a delimited file. The rest is found from its first lines."""

    columns: tuple[str, ...] = ()
    delimiter: str | None = None
    decimal: str | None = None
    quote: str | None = None
    """One character, or "" for none."""
    dates: str | None = None

    def __post_init__(self) -> None:
        if self.delimiter is not None and len(self.delimiter.encode()) != 1:
            raise InputError(f"--delimiter takes one ASCII character, not {self.delimiter!r}")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal takes '.' or ',', not {self.decimal!r}")
        if self.dates not in (None, *ORDERS):
            raise InputError(f"--dates takes dmy or mdy, not {self.dates!r}")
        if self.quote and len(self.quote.encode()) != 1:
            raise InputError(f"--quote takes one ASCII character or 'none', not {self.quote!r}")
        if {self.delimiter, self.quote} & {"\n", "\r"} or (
            self.quote and self.quote == self.delimiter
        ):
            raise InputError("--delimiter and --quote must differ, and cannot be line breaks")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str
    escape: str

    def records(self, text: str) -> list[tuple[int, list[str]]]:
        """Each record that is not blank, with the number of lines before it."""
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))
        reader = csv.reader(
            io.StringIO(text, newline=""),
            delimiter=self.delimiter,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape or None,
        )
        found, before = [], 0
        for cells in reader:
            if any(map(str.strip, cells)) or cells == [""]:
                found.append((before, cells))
            before = reader.line_num
        return found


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
    has_lists: bool
    """Whether the last column's cells are several numbers each."""


def read_header(
    head: bytes, name: str, options: FileOptions, known: Dialect | None
) -> Header | None:
    """The header of a file that starts with these whole lines, or None if it has no rows."""
    try:
        text = head.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = head.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}, line {line}: {NOT_TEXT}") from None
    if "\0" in text:
        raise InputError(f"{name}: {NOT_TEXT}")
    if not text.strip():
        return None
    dialect = known or _sniff(text, options)
    every = dialect.records(text)
    records = every[:SAMPLE_ROWS]
    if not records:
        return None
    lengths = Counter(len(cells) for _, cells in records)
    width = max(lengths, key=lambda length: (lengths[length], length))
    rows = [cells for _, cells in records if len(cells) == width][: max(20, SAMPLE_CELLS // width)]
    kinds = [kind_of(column) for column in zip(*rows[len(rows) // 2 :], strict=True)]

    first = next(
        (i for i, (_, cells) in enumerate(records[:-1]) if not _is_title(cells, width)),
        len(records) - 1,
    )
    cells = [cell.strip() for cell in records[first][1]]
    # A header that disagrees with its rows is still the header: the reader names the first bad row.
    is_header = len(cells) != width and kind_of(cells) == "category"
    if options.columns:
        is_header = [cell.casefold() for cell in cells] == [
            n.casefold() for n in options.columns
        ] or (
            any(kind in ("number", "flag", "date") for kind in kinds) and _is_header(cells, kinds)
        )
        if len(options.columns) != width:
            raise InputError(
                f"{name}: --columns names {len(options.columns)} columns, but rows have {width}"
            )
    else:
        is_header = is_header or _is_header(cells, kinds)
    if not is_header and any(kind_of(cells) != "category" for _, cells in records[:first]):
        first = 0  # With no header below them, sparse rows of numbers are data.
    names = options.columns or [
        cell or f"column{place}"
        for place, cell in enumerate(cells if is_header else [""] * width, 1)
    ]
    body = records[first + is_header :]
    if not body:
        return None
    lines = io.StringIO(text, newline="").readlines()[: body[0][0]]
    start = len("".join(lines).encode()) + len(BOM) * head.startswith(BOM)
    sample = [cells for _, cells in body if len(cells) == len(names)][: len(rows)]
    columns = list(zip(*sample, strict=True)) or [()] * len(names)
    kinds = [kind_of(column) for column in columns]
    for place in [place for place, kind in enumerate(kinds) if kind is None]:  # Look further.
        later = (cells for _, cells in every[first + is_header :] if len(cells) == len(names))
        columns[place] = tuple(cells[place] for cells in later if cells[place])[:SAMPLE_ROWS]
        kinds[place] = kind_of(columns[place])
    typed = (
        cell
        for column, kind in zip(columns, kinds, strict=True)
        if kind != "category"
        for cell in column
    )
    notation = Notation.of(typed, dialect.delimiter, options.decimal, options.dates)
    is_written = is_header or bool(options.columns)
    return Header(
        dialect, tuple(names), is_written, start, tuple(kinds), notation, are_lists(columns[-1])
    )


def _is_title(cells: list[str], width: int) -> bool:
    """A line above the table: a comment, or a few cells that a spreadsheet may have padded."""
    filled = sum(bool(cell.strip()) for cell in cells)
    if len(cells) != width and (cells[0].startswith("#") or cells[0].lower().startswith("sep=")):
        return True
    return filled < width and bool(cells[0].strip()) and filled <= max(1, width // 2)


def _is_header(cells: list[str], kinds: list[str | None]) -> bool:
    """Names stand above numbers or dates. Where all is text, the first row is taken for names."""
    typed = [
        cell for cell, kind in zip(cells, kinds, strict=False) if kind in ("number", "flag", "date")
    ]
    if not typed or (len(cells) > 2 and cells == [str(place) for place in range(len(cells))]):
        return True
    return any(cell not in MISSING_NUMBER and kind_of([cell]) == "category" for cell in typed)


@functools.lru_cache(maxsize=8)
def _sniff(text: str, options: FileOptions) -> Dialect:
    """Ask DuckDB: first for a dialect that fits every line, then for one that fits most."""
    import duckdb

    given = {"delim": options.delimiter, "quote": options.quote}
    given = {key: value for key, value in given.items() if value is not None}
    # Only quotes can be rare enough to need every line, and trying each kind is most of the work.
    lines = [line for line in text.splitlines() if line.strip()]
    if options.quote is None and '"' not in text and "'" not in text:
        lines, given = lines[:200], given | {"quote": '"', "escape": '"'}
    settings = "".join(f", {key} = ${key}" for key in given)
    found = []
    with (
        tempfile.NamedTemporaryFile(suffix=".csv") as sample,
        duckdb.connect(config={"threads": 1}) as database,
    ):
        sample.write("\n".join([*lines, ""]).encode())
        sample.flush()
        for leniency in ("", ", ignore_errors = true", ", null_padding = true"):
            query = (
                "select len(Columns), Delimiter, Quote, Escape from sniff_csv("
                f"$path, all_varchar = true{settings}{leniency})"
            )
            try:
                found += database.execute(query, {"path": sample.name, **given}).fetchall()
            except duckdb.Error:
                continue
            if found[-1][0] > 1:
                break
    _, delimiter, quote, escape = (
        "" if value == "(empty)" else value for value in (found[-1] if found else (1, ",", '"', ""))
    )
    if found and found[-1][0] == 1:
        delimiter = options.delimiter or ","
    if options.quote is None and not quote and '"' not in text:
        quote = '"'  # The sample cannot tell, and later rows may well be quoted.
    quote = quote if options.quote is None else options.quote
    return Dialect(options.delimiter or delimiter, quote, "\\" if escape == "\\" and quote else "")
