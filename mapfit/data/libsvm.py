"""LIBSVM text: `label index:value index:value ...`, with comments, blank lines and `qid:`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from mapfit.core.errors import InputError, quote
from mapfit.core.jit import compiled, inlined
from mapfit.core.limits import MAX_FEATURE_INDEX
from mapfit.data.files import BOM, Lines
from mapfit.data.rows import Rows, Schema, as_label

_LINE = re.compile(
    rb"[ \t]*(?:[^\s:]+[ \t]+)?(?:qid:\S+[ \t]+)?\d+:[^\s:,;]*(?:[ \t]+\d+:|\s*(?:#|$))"
)
_LABEL_ONLY = re.compile(rb"\s*[-+\d.eE]+\s*(?:#|$)")
_POWERS = 10.0 ** np.arange(23)

SPACE, TAB, NEWLINE, RETURN, HASH, COLON, POINT, PLUS, MINUS, ZERO, LETTER_E = b" \t\n\r#:.+-0e"
QID = np.frombuffer(b"qid:", np.uint8)
BAD_LABEL, BAD_PAIR, BAD_VALUE, BAD_ORDER, BAD_INDEX = range(1, 6)


def looks_like(head: bytes) -> bool:
    """Whether the first line that has features is a LIBSVM line."""
    for line in head.removeprefix(BOM).splitlines():
        if line.strip() and not line.lstrip().startswith(b"#") and not _LABEL_ONLY.match(line):
            return bool(_LINE.match(line))
    return False


@dataclass(frozen=True)
class LibsvmPiece(Lines):
    def read(self, schema: Schema) -> Iterator[Rows]:
        offset, text = self.file.lines(self.start, self.stop)
        try:
            labels, X = parse(text, skip=len(BOM) if offset == 0 and text.startswith(BOM) else 0)
        except BadToken as error:
            at, cause = error.args
            line = self.file.line_number(offset + at)
            raise InputError(f"{self.file.name}, line {line}: {cause}") from None
        if schema.label and np.isnan(labels).any():
            lines = [m.start() for m in re.finditer(rb"(?m)^[ \t]*[^#\s]", text)]
            line = self.file.line_number(offset + lines[int(np.isnan(labels).argmax())])
            raise InputError(f"{self.file.name}, line {line}: the row has no label")
        kept = {"label": np.char.mod("%.17g", labels).astype(object)} if schema.keep else {}
        label = as_label(labels, schema.label) if schema.label else None
        yield Rows(X, label=label, kept=kept, indexed=True)


class BadToken(Exception):
    """Its arguments are the token's offset and what is wrong with it."""


def parse(text: bytes, skip: int = 0) -> tuple[np.ndarray, sparse.csr_matrix]:
    """Labels (NaN where a line has none) and features, whose columns are the file's own indices."""
    buffer = np.frombuffer(text + b"\n", np.uint8)
    lines, pairs = _count(buffer)
    # Labels follow the values in one array, so that `_finish` serves both.
    numbers = np.empty(pairs + lines)
    indices = np.empty(pairs, np.int32)
    indptr = np.zeros(lines + 1, np.int32)
    # For each number that needs `_finish`: its place in `numbers`, and its span in the text.
    long = np.empty((pairs + lines, 3), np.int32)
    fault, at, rows, n_long = _parse(buffer, skip, numbers, indices, indptr, long)
    if n_long and not fault:
        places, starts, stops = long[:n_long].T
        numbers[places] = exact = _finish(buffer, starts, stops)
        if not np.isfinite(exact).all():
            fault = BAD_VALUE
            at = starts[np.isinf(exact).argmax()]
    if fault:
        token = text[at : at + 80].split()[0].decode(errors="replace")
        raise BadToken(int(at), _explain(fault, token))
    stored = indptr[rows]
    shape = (rows, int(indices[:stored].max(initial=-1)) + 1)
    X = sparse.csr_matrix((numbers[:stored], indices[:stored], indptr[: rows + 1]), shape=shape)
    return numbers[pairs : pairs + rows].copy(), X


def _explain(fault: int, token: str) -> str:
    if fault == BAD_LABEL and "," in token:
        return f"the row has several labels, {quote(token)}, and only one is supported"
    return {
        BAD_LABEL: f"the label {quote(token)} is not a finite number",
        BAD_PAIR: f"{quote(token)} is not an index:value pair",
        BAD_VALUE: f"the value in {quote(token)} is missing or not a finite number",
        BAD_ORDER: f"the index of {quote(token)} is repeated or out of order",
        BAD_INDEX: f"the index of {quote(token)} is above the limit of {MAX_FEATURE_INDEX:,}",
    }[fault]


def _finish(buffer: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Correctly rounded values of the numbers that have too many digits for one multiplication."""
    offsets = np.empty(2 * len(starts), np.int32)
    offsets[0::2], offsets[1::2] = starts, stops
    spans = pa.StringArray.from_buffers(
        len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(buffer)
    )
    return np.asarray(spans.take(np.arange(0, len(spans), 2)).cast(pa.float64()))


@compiled
def _count(text: np.ndarray) -> tuple[int, int]:
    lines = pairs = 0
    for at in range(len(text)):
        lines += (text[at] == NEWLINE) | (text[at] == RETURN)
        pairs += text[at] == COLON
    return lines, pairs


@inlined
def _digits(text: np.ndarray, at: int, value: int) -> tuple[int, int]:
    """Read on through a run of digits. The value is meaningless past 18 of them."""
    while True:
        digit: Any = np.int64(text[np.uint64(at)]) - ZERO
        if np.uint64(digit) > 9:
            return at, value
        value = value * 10 + digit
        at += 1


@inlined
def _ends_token(byte: int) -> bool:
    return byte == SPACE or byte == NEWLINE or byte == RETURN or byte == TAB or byte == HASH


@inlined
def _number(text: np.ndarray, start: int) -> tuple[int, float]:
    """Where a number ends (-1 if it is none), and its value (NaN if it needs `_finish`)."""
    first = start + _is_sign(text[np.uint64(start)])
    at, mantissa = _digits(text, first, 0)
    count = at - first
    power = 0
    if text[np.uint64(at)] == POINT:
        point = at + 1
        at, mantissa = _digits(text, point, mantissa)
        count += at - point
        power = point - at
    if text[np.uint64(at)] | 32 == LETTER_E:
        negative = text[at + 1] == MINUS
        first = at + 1 + _is_sign(text[at + 1])
        at, exponent = _digits(text, first, 0)
        if at == first:
            return -1, 0.0
        power = 1000 if at - first > 4 else power + (-exponent if negative else exponent)
    if count == 0 or not _ends_token(text[np.uint64(at)]):
        return -1, 0.0
    if count > 18 or mantissa > 1 << 53 or abs(power) > 22:
        return at, np.nan
    # Both factors are exact, so the result is correctly rounded (Clinger, 1990).
    value = mantissa / _POWERS[-power] if power < 0 else mantissa * _POWERS[power]
    return at, -value if text[np.uint64(start)] == MINUS else value


@compiled
def _parse(
    text: np.ndarray,
    at: int,
    numbers: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    long: np.ndarray,
) -> tuple[int, int, int, int]:
    """Returns a fault or 0, its offset, and the counts of rows and of long numbers."""
    rows = stored = n_long = 0
    previous = -1
    in_row = False
    while at < len(text):
        byte = text[np.uint64(at)]
        if byte == SPACE or byte == TAB:
            at += 1
            continue
        if _ends_token(byte):
            while text[at] != NEWLINE and text[at] != RETURN:
                at += 1
            rows += in_row
            indptr[rows] = stored
            at += 1
            previous = -1
            in_row = False
            continue
        token = at
        colon, index = _digits(text, token, 0)
        if colon > token and text[np.uint64(colon)] == COLON:
            if colon - token > 18 or index > MAX_FEATURE_INDEX:
                return BAD_INDEX, token, 0, 0
            if index <= previous:
                return BAD_ORDER, token, 0, 0
            if not in_row:
                numbers[len(indices) + rows] = np.nan
            start, place, fault = colon + 1, stored, BAD_VALUE
            indices[np.uint64(stored)] = previous = index
            stored += 1
        elif not in_row:
            start, place, fault = token, len(indices) + rows, BAD_LABEL
        elif previous < 0 and _is_qid(text, token):
            while not _ends_token(text[at]):
                at += 1
            continue
        else:
            return BAD_PAIR, token, 0, 0
        in_row = True
        at, value = _number(text, start)
        if at < 0:
            return fault, token, 0, 0
        numbers[np.uint64(place)] = value
        if np.isnan(value):
            long[n_long, 0], long[n_long, 1], long[n_long, 2] = place, start, at
            n_long += 1
    return 0, 0, rows, n_long


@inlined
def _is_qid(text: np.ndarray, at: int) -> bool:
    matched = 0
    while matched < len(QID) and text[at + matched] == QID[matched]:
        matched += 1
    return matched == len(QID)


@inlined
def _is_sign(byte: int) -> bool:
    return byte == PLUS or byte == MINUS
