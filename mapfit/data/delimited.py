"""CSV and TSV. Arrow parses; this finds safe places to cut a file, and the line behind an error."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mapfit.core.errors import InputError
from mapfit.core.jit import compiled
from mapfit.core.threads import budget
from mapfit.data.dialect import is_blank
from mapfit.data.files import Lines
from mapfit.data.header import Header, notation_of
from mapfit.data.names import Names
from mapfit.data.notation import Notation
from mapfit.data.rows import Schema
from mapfit.data.table import Batch, TablePiece, constant
from mapfit.data.values import MISSING_NUMBER


@dataclass(frozen=True)
class Quoting:
    """How a range of lines leaves the quotes, for either way in which it may have entered."""

    ends_quoted: tuple[bool, bool]
    """If it began outside quotes, and if it began inside."""
    first_record: int | None
    """If it began inside quotes, the offset of the next record."""


@dataclass(frozen=True)
class DelimitedPiece(Lines, TablePiece):
    header: Header

    def quoting(self) -> Quoting:
        offset, text = self.file.lines(self.start, self.stop)
        outside, inside = (self._follow_quotes(text, quoted) for quoted in (False, True))
        return Quoting((outside[0], inside[0]), offset + inside[1] if inside[1] >= 0 else None)

    def notation(self) -> Notation:
        """What these lines show. They may start anywhere, so those of another width are no rows."""
        header = self.header
        text = self.file.lines(self.start, self.stop)[1].decode(errors="replace")
        rows = [cells for _, cells in header.dialect.records(text) if len(cells) == self._width]
        columns = list(zip(*rows, strict=True)) or [()] * self._width
        return notation_of(columns, header.kinds, header.dialect)

    def batches(self, schema: Schema) -> Iterator[Batch]:
        offset, text = self.file.lines(self.start, self.stop)
        if not text:
            return
        is_open, _, stray = self._follow_quotes(text, False)
        if stray >= 0:
            cause = "is never closed" if is_open else "spans lines, and text follows its end"
            raise InputError(
                f"{self.file.name}, line {self.file.line_number(offset + stray)}: a quote {cause}."
                " If quotes are ordinary text in this file, pass --quote none"
            )

        def where(row: int) -> str:
            return self._line(offset, self._records(offset, text, schema)[row][0])

        own = self.header.names
        partition = {key: value for key, value in self.file.partition if key not in own}
        names = Names([*own, *partition], self.file.name)
        places = {name: names.index(name) for name in schema.wanted()}
        is_number = {
            places[name]: plain
            for name, plain in schema.wanted().items()
            if places[name] < len(own)
        }
        try:
            table = self._parse(self.header.dialect.squeezed(text), is_number or {0: False}, schema)
        except pa.ArrowInvalid as error:
            for line, cells in self._records(offset, text, schema):
                if len(cells) != len(own):
                    fields = f"{len(cells)} field{'s' * (len(cells) != 1)}"
                    raise InputError(
                        f"{self._line(offset, line)}: the row has {fields}, not {len(own)}"
                    ) from None
            raise InputError(f"{self.file.name}: {error}") from error
        if length := table.num_rows:
            columns = {
                name: table[str(place)]
                if place < len(own)
                else constant(partition[names.names[place]], length)
                for name, place in places.items()
            }
            yield Batch(columns, length, where, self.header.notation, is_text=True)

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

    def _records(self, offset: int, text: bytes, schema: Schema) -> list[tuple[int, list[str]]]:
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

    def _line(self, offset: int, lines_after: int) -> str:
        return f"{self.file.name}, line {self.file.line_number(offset) + lines_after}"

    def _follow_quotes(self, text: bytes, quoted: bool) -> tuple[bool, int, int]:
        dialect = self.header.dialect
        if not dialect.quote or dialect.quote.encode() not in text:
            return quoted, -1, -1
        marks = (
            ord(dialect.delimiter),
            ord(dialect.quote),
            ord(dialect.escape) if dialect.escape else -1,
        )
        is_open, first_record, stray = _follow_quotes(np.frombuffer(text, np.uint8), quoted, *marks)
        return is_open, first_record, stray


def align(pieces: list[DelimitedPiece], quotings: list[Quoting]) -> list[DelimitedPiece]:
    """Move each cut in one file that fell inside quotes to the start of the next record."""
    starts, quoted = [], False
    for piece, quoting in zip(pieces, quotings, strict=True):
        starts.append(quoting.first_record if quoted else piece.start)
        quoted = quoting.ends_quoted[quoted]
    cuts = [start for start in starts if start is not None]
    file, header, stops = pieces[0].file, pieces[0].header, [*cuts[1:], pieces[-1].stop]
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
) -> tuple[bool, int, int]:
    """Returns whether the text ends in quotes, where its first record ends, and a stray quote.

    As in Arrow, a quote opens only at the start of a field. It is stray if it swallows line
    breaks and then fails to close a field. Offsets are -1 where there is none.
    """
    first_record = stray = -1
    opened, at, spans, at_start = 0, 0, False, not quoted
    while at < len(text):
        byte = text[at]
        following = text[at + 1] if at + 1 < len(text) else 10
        if byte == escape or (quoted and byte == quote and following == quote):
            at, at_start = at + 1, False
        elif quoted:
            spans |= byte == 10
            quoted = byte != quote
            if not quoted and spans and stray < 0 and following not in (delimiter, 10, 13):
                stray = opened
        else:
            if at_start and byte == quote:
                quoted, opened, spans = True, at, False
            at_start = byte in (delimiter, 10, 13)
            if byte == 10 and first_record < 0:
                first_record = at + 1
        at += 1
    return quoted, first_record, opened if quoted and stray < 0 else stray
