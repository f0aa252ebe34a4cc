"""Hashing rows and files, so that a model can recognise those that it trained on.

A hash is of values as the model reads them, so it survives a change of file format, column order
or unused columns. The digest of some consecutive rows is the sum of `hash[i] * BASE ** (i + 1)`
modulo 2 ** 64, which can be put together from the digests of their parts.

These hashes are part of the stored format: if they changed, a stored model's rows would look new.
"""

import dataclasses
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mapfit.core.jit import compiled, inlined
from mapfit.data.files import File
from mapfit.data.rows import Categorical, Rows, canonical
from mapfit.data.shard import Shard
from mapfit.models.provenance import RowFilter
from mapfit.reducers import add

BASE = 0x9E3779B97F4A7C15
FILTER_BITS = 1 << 21
FILTER_ROWS = 1 << 20
"""With more training rows than this, the filter covers only a share of all fingerprints."""


def fingerprints(rows: Rows, shift: int = 0) -> np.ndarray:
    """A hash of each row's features. `shift` is added to the numbers of its numeric columns.

    The label is left out. If it decided which rows are compared on, the scores would be biased.
    """
    X = rows.numbers
    hashes = np.zeros(len(rows), np.uint64)
    if sparse.issparse(X):
        _add_sparse(hashes, X.data, X.indices.astype(np.int64) + shift, X.indptr)
    else:
        _add_dense(hashes, X, shift)
    for column in rows.categories:
        hashes = _chained(hashes, _as_integers(column))
    for bag in rows.texts:
        words = np.zeros(len(rows), np.uint64)
        counts = bag.counts
        _add_sparse(words, counts.data, _checksums(bag.words)[counts.indices], counts.indptr)
        hashes = _chained(hashes, words.view(np.int64))
    return hashes


def index_shift(trained_base: int | None, base: int | None, rows: Rows) -> int:
    """What to add to column numbers to get those of training. LIBSVM text may count from 1.

    `trained_base` and `base` are the first index of the LIBSVM text read then and now, if any.
    """
    return (trained_base or 0) - ((base or 0) if rows.indexed else 0)


def _row_hashes(rows: Rows, features: np.ndarray) -> np.ndarray:
    """Two hashes of each row, (2, rows): of all that the model reads, and of its label alone."""
    label = np.zeros_like(features)
    if rows.label is not None:
        label = _chained(label, _as_integers(rows.label))
    whole = features if rows.order is None else _chained(features, _as_integers(rows.order))
    return np.stack([_chained(whole, label.view(np.int64)), label])


def _as_integers(column: np.ndarray | Categorical) -> np.ndarray:
    if isinstance(column, Categorical):
        return _checksums(map(canonical, column.names()))[column.codes]
    values = np.asarray(column, np.float64)
    return np.where(np.isnan(values), -1, values.view(np.int64))


def _checksums(texts: Iterable[str]) -> np.ndarray:
    return np.array([zlib.crc32(text.encode()) for text in texts], np.int64)


@inlined
def _mix(value: Any) -> Any:
    """SplitMix64's mixing function."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@inlined
def _cell(column: Any, value: Any) -> Any:
    """A zero adds nothing, so dense and sparse rows agree. So do float32 and float64 copies."""
    bits: Any = np.uint32(0x7FC00000) if value != value else np.float32(value).view(np.uint32)
    return _mix(np.uint64(column) << np.uint64(32) | np.uint64(bits)) * np.uint64(value != 0)


@compiled
def _add_dense(hashes: np.ndarray, X: np.ndarray, shift: int) -> None:
    for start in range(0, len(X), 256):  # Tiles suit both row-major and column-major arrays.
        for column in range(X.shape[1]):
            for row in range(start, min(start + 256, len(X))):
                hashes[row] += _cell(column + shift, X[row, column])


@compiled
def _add_sparse(
    hashes: np.ndarray, data: np.ndarray, columns: np.ndarray, indptr: np.ndarray
) -> None:
    for row in range(len(hashes)):
        for at in range(indptr[row], indptr[row + 1]):
            hashes[row] += _cell(columns[at], data[at])


@compiled
def _chained(hashes: np.ndarray, values: np.ndarray) -> np.ndarray:
    chained = np.empty_like(hashes)
    for row in range(len(hashes)):
        chained[row] = _mix(hashes[row] * np.uint64(BASE) + np.uint64(values[row]) + np.uint64(1))
    return chained


def shifted(digest: np.ndarray, rows: int) -> np.ndarray:
    """A digest's term in a longer digest, in which `rows` other rows come first."""
    return digest * np.uint64(pow(BASE, rows, 1 << 64))


def _terms(hashes: np.ndarray) -> np.ndarray:
    """What each row adds to the digest."""
    return hashes * np.cumprod(np.full(hashes.shape[1], BASE, np.uint64))


@dataclass(frozen=True)
class Digest:
    """The digest of some consecutive rows of one file."""

    file: File
    rows: int
    values: np.ndarray
    """The digest of the rows, and that of their labels."""

    def followed_by(self, later: "Digest") -> "Digest":
        values = self.values + shifted(later.values, self.rows)
        return Digest(self.file, self.rows + later.rows, values)


@dataclass(frozen=True)
class FilterDraft:
    """A `RowFilter` whose share is still open, as the rows have not been counted yet."""

    rows: int
    levels: np.ndarray
    """For each bit, 0 if no fingerprint sets it, else 1 + the leading zeros of the lowest."""

    @classmethod
    def of(cls, fingerprints: list[np.ndarray]) -> "FilterDraft":
        levels = np.zeros(FILTER_BITS, np.uint8)
        for hashes in fingerprints:
            _, length = np.frexp(hashes.astype(float))
            np.maximum.at(levels, hashes % FILTER_BITS, np.maximum(65 - length, 1).astype(np.uint8))
        return cls(sum(map(len, fingerprints)), levels)

    def merge(self, other: "FilterDraft") -> "FilterDraft":
        return FilterDraft(self.rows + other.rows, np.maximum(self.levels, other.levels))

    def finished(self) -> RowFilter:
        halvings = (max(self.rows - 1, 0) // FILTER_ROWS).bit_length()
        return RowFilter(0.5**halvings, np.packbits(self.levels > halvings))

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[int, bytes]]:
        return _decompressed, (self.rows, zlib.compress(self.levels.tobytes(), level=1))


def _decompressed(rows: int, levels: bytes) -> FilterDraft:
    return FilterDraft(rows, np.frombuffer(zlib.decompress(levels), np.uint8))


@dataclass(frozen=True)
class Scan:
    """The partial result of `scan`."""

    digests: list[Digest]
    shard_rows: list[int]
    trained: FilterDraft | None
    """The filter of the labelled rows that are not held out."""

    def merge(self, other: "Scan") -> "Scan":
        return Scan(
            self.digests + other.digests,
            self.shard_rows + other.shard_rows,
            add(self.trained, other.trained),
        )


def scan(shard: Shard, shift: Callable[[Rows], int] | None = None) -> Scan:
    """Digest the rows on both sides of the hold-out, as they are before any fitted step.

    In training, `shift` is None and the result includes a filter. Later it is an `index_shift`.
    """
    digests = []
    trained = []
    at = shard.first
    shard_of_all = dataclasses.replace(shard, side=None, through=None)
    for piece in shard.pieces:
        for rows in dataclasses.replace(shard_of_all, pieces=(piece,), first=at).rows():
            features = fingerprints(rows, shift(rows) if shift else 0)
            hashes = _row_hashes(rows, features)
            digests += _digests(piece, rows, hashes)
            if shift is None:
                is_trained = rows.is_labelled()
                if shard.side:
                    is_trained &= ~shard.side.holds_out(rows)
                trained.append(features[is_trained])
            at += len(rows)
    return Scan(digests, [at - shard.first], None if shift else FilterDraft.of(trained))


def _digests(piece: Any, rows: Rows, hashes: np.ndarray) -> list[Digest]:
    """One digest for each file that the rows are from. Commands read only pieces of files."""
    if rows.file_number is None:
        return [Digest(piece.file, len(rows), _terms(hashes).sum(axis=1))]
    numbers, starts = np.unique(rows.file_number, return_index=True)
    return [
        Digest(piece.files[number], part.shape[1], _terms(part).sum(axis=1))
        for number, part in zip(numbers, np.split(hashes, starts[1:], axis=1), strict=True)
    ]


def digests_before(shift: Callable[[Rows], int], positions: np.ndarray, shard: Shard) -> np.ndarray:
    """The shard's part of the digests of all the rows before each position, (positions, 2)."""
    sums = np.zeros((2, len(positions)), np.uint64)
    for rows in shard.rows():
        start = int(np.asarray(rows.position)[0])
        terms = _terms(_row_hashes(rows, fingerprints(rows, shift(rows))))
        running = np.pad(np.cumsum(terms, axis=1), [(0, 0), (1, 0)])
        sums += shifted(running[:, np.clip(positions - start, 0, len(rows))], start)
    return sums.T
