"""A delimited file's dialect: its delimiter, quotes and escapes."""

import csv
import functools
import io
import tempfile
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from mapfit.core.errors import InputError
from mapfit.data.dates import ORDERS
from mapfit.data.values import kind_of_text


@dataclass(frozen=True)
class FileOptions:
    """What the user says of a delimited file. The rest is found from its first lines."""

    columns: tuple[str, ...] = ()
    delimiter: str | None = None
    decimal: str | None = None
    quote: str | None = None
    """One character, or "" for none."""
    dates: str | None = None
    header: bool | None = None
    expected: tuple[str, ...] = ()
    """Columns that the user or a model names. A first row that holds one is a header."""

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
    is_aligned: bool = False
    """Whether any run of spaces and tabs separates two cells."""

    def squeezed(self, text: bytes) -> bytes:
        """The same lines, with exactly one delimiter between two cells."""
        if not self.is_aligned:
            return text
        codes = np.frombuffer(text + b"\n", np.uint8)
        is_blank = (codes == ord(" ")) | (codes == ord("\t"))
        if self.quote:
            is_blank &= ~np.logical_xor.accumulate(codes == ord(self.quote))
        is_break = (codes == ord("\n")) | (codes == ord("\r"))
        # Keep the first blank after a cell, and then drop it if the line ends there.
        kept = ~(is_blank & np.roll(is_blank | is_break, 1))
        is_last = is_blank[kept] & np.roll(is_break[kept], -1)
        return bytes(np.where(is_blank, np.uint8(ord(" ")), codes)[kept][~is_last][:-1])

    def records(self, text: str) -> list[tuple[int, list[str]]]:
        """Each record's cells, with the number of lines before it. An empty line is no record."""
        text = self.squeezed(text.encode()).decode()
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))
        reader = csv.reader(
            io.StringIO(text, newline=""),
            delimiter=self.delimiter,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape or None,
        )
        found = []
        before = 0
        for cells in reader:
            if cells:
                found.append((before, cells))
            before = reader.line_num
        return found


def is_blank(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


@functools.lru_cache(maxsize=8)
def sniff(text: str, options: FileOptions) -> Dialect:
    """Ask DuckDB: first for a dialect that fits every line, then for one that fits most."""
    import duckdb

    given = {"delim": options.delimiter, "quote": options.quote}
    given = {key: value for key, value in given.items() if value is not None}
    # Only quotes can be rare enough to need every line, and trying each kind is most of the work.
    lines = [line for line in text.splitlines() if line.strip()]
    if options.quote is None and '"' not in text and "'" not in text:
        lines = lines[:200]
        given = given | {"quote": '"', "escape": '"'}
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
    if not found or found[-1][0] == 1:
        delimiter = " " if _is_spaced(lines[:200]) else ","
        quote = '"' if (options.delimiter or delimiter) == " " else quote
    if options.quote is None and not quote and '"' not in text:
        quote = '"'  # The sample cannot tell, and later rows may well be quoted.
    quote = quote if options.quote is None else options.quote
    dialect = Dialect(
        options.delimiter or delimiter, quote, "\\" if escape == "\\" and quote else ""
    )
    if dialect.delimiter != " ":
        return dialect
    # Two spaces enclose an empty cell only if single spaces give every line the same width.
    some = "\n".join(lines[:200])
    aligned = replace(dialect, is_aligned=True)
    single, runs = (_widths(reading, some) for reading in (dialect, aligned))
    return dialect if len(single) == 1 < len(runs) else aligned


def _widths(dialect: Dialect, text: str) -> Counter[int]:
    return Counter(len(cells) for _, cells in dialect.records(text))


def _is_spaced(lines: list[str]) -> bool:
    """Whether lines with no other delimiter are a table with spaces between its columns."""
    rows = [cells for _, cells in Dialect(" ", '"', "", True).records("\n".join(lines))]
    rows = [cells for cells in rows if not cells[0].startswith("#")]
    if not rows or kind_of_text(lines) == "date":
        return False
    width, count = Counter(map(len, rows)).most_common(1)[0]
    # One column of values such as "70 kg" has a header of one word, and R's header lacks one name.
    has_its_header = width > 2 or len(rows[0]) == width
    columns = zip(*(cells for cells in rows[1:] if len(cells) == width), strict=True)
    is_regular = width > 1 and has_its_header and count >= 0.9 * len(rows) - 2
    return is_regular and any(kind_of_text(column) == "number" for column in columns)
