"""CSV and TSV. Arrow parses; this finds safe places to cut a file, and the line behind an error."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mapfit.core.errors import InputError
from mapfit.core.jit import compiled
from mapfit.core.threads import budget
from mapfit.data.dialect import Dialect, is_blank
from mapfit.data.files import Lines
from mapfit.data.header import Header, notation_of
from mapfit.data.names import Names
from mapfit.data.notation import Notation
from mapfit.data.rows import Schema
from mapfit.data.table import Batch, TablePiece, constant
from mapfit.data.values import MISSING_NUMBER

NEARBY_BYTES = 1 << 15
"""How much text beside a cut is looked at first, to tell whether the cut lies inside quotes."""


@dataclass(frozen=True)
class Quoting:
    """How a range of lines leaves the quotes, for either way in which it may have entered."""

    ends_quoted: tuple[bool, bool]
    """If it began outside quotes, and if it began inside."""
    first_record: int | None
    """If it began inside quotes, the offset of the next record."""


class _Quotes(NamedTuple):
    """What following the quotes through a text finds. Offsets are -1 where there is none."""

    is_open: bool
    """Whether the text ends inside quotes."""
    first_record: int = -1
    """Where the first record ends."""
    stray: int = -1
    """The first quote that swallows line breaks, and then fails to close a field."""
    last_opened: int = -1


@dataclass(frozen=True)
class DelimitedPiece(Lines, TablePiece):
    header: Header

    def quoting(self) -> Quoting:
        """Found from the lines around its two ends where they tell, so it is not read twice."""
        before = max(self.header.start, self.start - 16 * NEARBY_BYTES)
        may_start_quoted = self.start > before and any(self._ends_quoted(before, self.start))
        return Quoting(
            self._ends_quoted(self.start, self.stop),
            self._first_record() if may_start_quoted else None,
        )

    def _ends_quoted(self, start: int, stop: int) -> tuple[bool, bool]:
        """Whether a range of lines ends in quotes, if it began outside them and if inside.

        One quoted cell near its end usually settles both. Without one, a long run of lines that
        all have the table's width is taken for rows. Should those be the text of a single cell,
        the piece that is cut short ends in an open quote, and `batches` refuses it.
        """
        length = NEARBY_BYTES
        while True:
            text = self.file.lines(max(start, stop - length), stop)[1]
            readings = [_quotes(self.header.dialect, text, quoted) for quoted in (False, True)]
            if stop - length <= start:
                return readings[0].is_open, readings[1].is_open
            # If a reading with a stray quote is the true one, the file is refused anyway.
            ends = {reading.is_open for reading in readings if reading.stray < 0}
            if len(ends) == 1:
                return (True, True) if ends.pop() else (False, False)
            if not readings[0].is_open and 2 * len(text) > NEARBY_BYTES and self._are_rows(text):
                return False, False
            length *= 8

    def _are_rows(self, text: bytes) -> bool:
        records = self.header.dialect.records(text.decode(errors="replace"))
        widths = {len(cells) for _, cells in records if not is_blank(cells)}
        return self._width > 1 and widths == {self._width}

    def _first_record(self) -> int | None:
        """Where its first record starts, if it begins inside quotes."""
        length = NEARBY_BYTES
        while True:
            offset, text = self.file.lines(self.start, min(self.start + length, self.stop))
            if (first_record := _quotes(self.header.dialect, text, True).first_record) >= 0:
                return offset + first_record
            if self.start + length >= self.stop:
                return None
            length *= 8

    def notation(self) -> Notation:
        """What these lines show. They may start anywhere, so those of another width are no rows."""
        header = self.header
        text = self.file.lines(self.start, self.stop)[1].decode(errors="replace")
        rows = [cells for _, cells in header.dialect.records(text) if len(cells) == self._width]
        columns = list(zip(*rows, strict=True)) or [()] * self._width
        return notation_of(columns, header.kinds, header.dialect)

    def batches(self, schema: Schema) -> Iterator[Batch]:
        return self.batches_of(*self.file.lines(self.start, self.stop), schema)

    def batches_of(self, offset: int, text: bytes, schema: Schema) -> Iterator[Batch]:
        """Its rows, given its `text` and where in the file that starts."""
        if not text:
            return
        quotes = _quotes(self.header.dialect, text, False)
        if quotes.stray >= 0 or quotes.is_open:
            is_unclosed = quotes.stray < 0
            stray = quotes.last_opened if is_unclosed else quotes.stray
            cause = "is never closed" if quotes.is_open else "spans lines, and text follows its end"
            remedy = "If quotes are ordinary text in this file, pass --quote none"
            if is_unclosed and self.stop < self.file.size:
                remedy += ". If one cell holds a long table of its own, save the data as Parquet"
            line = self.file.line_number(offset + stray)
            raise InputError(f"{self.file.name}, line {line}: a quote {cause}. {remedy}")

        def where(row: int) -> str:
            return self.place(offset, self.records(offset, text, schema)[row][0])

        try:
            columns, length = self.own_columns(text, schema)
        except pa.ArrowInvalid as error:
            for line, cells in self.records(offset, text, schema):
                if len(cells) != self._width:
                    fields = f"{len(cells)} field{'s' * (len(cells) != 1)}"
                    raise InputError(
                        f"{self.place(offset, line)}: the row has {fields}, not {self._width}"
                    ) from None
            raise InputError(f"{self.file.name}: {error}") from error
        if length:
            for name, key in self.partition_keys(schema).items():
                columns[name] = constant(dict(self.file.partition)[key], length)
            yield Batch(columns, length, where, self.header.notation, is_text=True)

    def own_columns(self, text: bytes, schema: Schema) -> tuple[dict[str, Any], int]:
        """The wanted columns that the text itself holds, and its number of rows."""
        wanted = schema.wanted()
        places = {name: at for name, at in self._places(schema).items() if at < self._width}
        is_number = {place: wanted[name] for name, place in places.items()}
        table = self._parse(self.header.dialect.squeezed(text), is_number or {0: False}, schema)
        return {name: table[str(place)] for name, place in places.items()}, table.num_rows

    def partition_keys(self, schema: Schema) -> dict[str, str]:
        """The wanted columns that folders give, each with its key."""
        names = self._names()
        return {name: names[at] for name, at in self._places(schema).items() if at >= self._width}

    def _names(self) -> list[str]:
        own = self.header.names
        return [*own, *(key for key in dict(self.file.partition) if key not in own)]

    def _places(self, schema: Schema) -> dict[str, int]:
        names = Names(self._names(), self.file.name)
        return {name: names.index(name) for name in schema.wanted()}

    @property
    def _width(self) -> int:
        return len(self.header.names)

    def _parse(self, text: bytes, is_number: dict[int, bool], schema: Schema) -> pa.Table:
        """Arrow converts plain numbers. Anything unusual is left as text, for `values` to judge."""
        notation = self.header.notation.completed(schema.notation)
        as_text = dict.fromkeys(is_number, False)
        is_clear = notation.decimal or notation.delimiter != ";" or b"." not in text
        if self._width == 1 and schema.every_record:  # Here an empty line is an empty cell.
            return self._arrow(text, as_text, keeps_empty_lines=True)
        with suppress(pa.ArrowInvalid):
            table = self._arrow(text, is_number if is_clear else as_text, notation.decimal or ".")
            if schema.every_record or not _has_empty_row(table):
                return table
        dialect = self.header.dialect
        delimiter = re.escape(dialect.delimiter.encode())
        empty = b"|" + 2 * re.escape(dialect.quote.encode()) if dialect.quote else b""

        def unless_record(line: re.Match[bytes]) -> bytes:
            is_record = line[0].count(dialect.delimiter.encode()) == self._width - 1
            return line[0] if is_record and schema.every_record else b""

        blank = b"(?<![^\r\n])(?:[ \t" + delimiter + b"]" + empty + b")++(?![^\r\n])"
        return self._arrow(re.sub(blank, unless_record, text) + b"\n", as_text)

    def _arrow(
        self,
        text: bytes,
        is_number: dict[int, bool],
        decimal: str = ".",
        keeps_empty_lines: bool = False,
    ) -> pa.Table:
        dialect = self.header.dialect
        return pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(
                use_threads=budget() > 1,
                block_size=max(1 << 20, len(text) // 8 if b"\n" in text[: 1 << 16] else len(text)),
                column_names=[str(place) for place in range(self._width)],
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=dialect.quote or False,
                escape_char=dialect.escape or False,
                newlines_in_values=bool(dialect.quote) and dialect.quote.encode() in text,
                ignore_empty_lines=not keeps_empty_lines,
            ),
            pyarrow.csv.ConvertOptions(
                column_types={
                    str(p): pa.float64() if plain else pa.string() for p, plain in is_number.items()
                },
                include_columns=[str(place) for place in is_number],
                null_values=MISSING_NUMBER,
                decimal_point=decimal,
            ),
        )

    def records(self, offset: int, text: bytes, schema: Schema) -> list[tuple[int, list[str]]]:
        """The records that become rows, each with the number of lines before it."""
        try:
            decoded = text.decode()
        except UnicodeDecodeError as error:
            line = self.file.line_number(offset + error.start)
            raise InputError(f"{self.file.name}, line {line}: this is not UTF-8 text") from None
        if self._width == 1 and schema.every_record:
            decoded = re.sub(r"(?m)^(?=\r?\n)", "NA", decoded)
        return [
            (line, cells)
            for line, cells in self.header.dialect.records(decoded)
            if not is_blank(cells) or (schema.every_record and len(cells) == self._width)
        ]

    def place(self, offset: int, lines_after: int) -> str:
        """Names the file, and the line that comes this many after the one at `offset`."""
        return f"{self.file.name}, line {self.file.line_number(offset) + lines_after}"


def is_written_in(dialect: Dialect, text: bytes) -> bool:
    """Whether whole records use quotes as a dialect does, as far as a quick look can tell."""
    if dialect.quote != '"' and b'"' in text:
        return False
    if b"\\" in text and (b"\\" + dialect.quote.encode() in text) != bool(dialect.escape):
        return False
    quotes = _quotes(dialect, text, False)
    return quotes.stray < 0 and not quotes.is_open


def _quotes(dialect: Dialect, text: bytes, quoted: bool) -> _Quotes:
    """Follow the quotes through a text that begins inside them, if `quoted`."""
    if not dialect.quote or dialect.quote.encode() not in text:
        return _Quotes(quoted)
    marks = (
        ord(dialect.delimiter),
        ord(dialect.quote),
        ord(dialect.escape) if dialect.escape else -1,
    )
    return _Quotes(*_follow_quotes(np.frombuffer(text, np.uint8), quoted, *marks))


def align(pieces: list[DelimitedPiece], quotings: list[Quoting]) -> list[DelimitedPiece]:
    """Move each cut in one file that fell inside quotes to the start of the next record."""
    starts = []
    quoted = False
    for piece, quoting in zip(pieces, quotings, strict=True):
        starts.append(quoting.first_record if quoted else piece.start)
        quoted = quoting.ends_quoted[quoted]
    cuts = [start for start in starts if start is not None]
    file = pieces[0].file
    header = pieces[0].header
    stops = [*cuts[1:], pieces[-1].stop]
    return [
        DelimitedPiece(file, start, max(start, stop), header)
        for start, stop in zip(cuts, stops, strict=True)
    ]


def _has_empty_row(table: pa.Table) -> bool:
    """Whether some row is empty in all the columns that were read."""
    empty = pa.scalar(True)
    for column in sorted(table.columns, key=lambda column: column.type == pa.string()):
        is_text = column.type == pa.string()
        empty = pc.and_(
            empty, pc.equal(pc.utf8_trim_whitespace(column), "") if is_text else column.is_null()
        )
        if not pc.any(empty).as_py():
            return False
    return True


@compiled
def _follow_quotes(
    text: np.ndarray, quoted: bool, delimiter: int, quote: int, escape: int
) -> tuple[bool, int, int, int]:
    """The fields of `_Quotes`. As in Arrow, a quote opens only at the start of a field."""
    first_record = stray = -1
    opened = 0
    at = 0
    spans = False
    at_start = not quoted
    while at < len(text):
        byte = text[at]
        following = text[at + 1] if at + 1 < len(text) else 10
        if byte == escape or (quoted and byte == quote and following == quote):
            at = at + 1
            at_start = False
        elif quoted:
            spans |= byte == 10
            quoted = byte != quote
            if not quoted and spans and stray < 0 and following not in (delimiter, 10, 13):
                stray = opened
        else:
            if at_start and byte == quote:
                quoted = True
                opened = at
                spans = False
            at_start = byte in (delimiter, 10, 13)
            if byte == 10 and first_record < 0:
                first_record = at + 1
        at += 1
    return quoted, first_record, stray, opened
