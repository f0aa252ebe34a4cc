"""Hashing rows and files, so that a model can recognise those that it trained on.

A hash is of values as the model reads them, so it survives a change of file format, column order
or unused columns. The digest of some consecutive rows is the sum of `hash[i] * BASE ** (i + 1)`
modulo 2 ** 64, which can be put together from the digests of their parts.
"""

import dataclasses
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mapfit.core.jit import compiled, inlined
from mapfit.data.encoding import Encoding
from mapfit.data.files import File
from mapfit.data.rows import Rows, canonical
from mapfit.data.shard import Shard
from mapfit.models.provenance import RowFilter
from mapfit.reducers import add

BASE = 0x9E3779B97F4A7C15


def fingerprints(encoding: Encoding, rows: Rows) -> np.ndarray:
    """A hash of each row's features.

    The label is left out. If it decided which rows are compared on, the scores would be biased.
    """
    X = rows.numbers
    hashes = np.zeros(len(rows), np.uint64)
    if sparse.issparse(X):
        base = (encoding.index_base or 0) if rows.indexed else 0
        _add_sparse(hashes, X.data, X.indices.astype(np.int64) - base, X.indptr)
    else:
        _add_dense(hashes, X)
    for column in rows.categories:
        names = _checksums(map(canonical, column.names()))
        hashes = _chained(hashes, names[column.codes])
    for bag in rows.texts:
        words = np.zeros(len(rows), np.uint64)
        counts = bag.counts
        _add_sparse(words, counts.data, _checksums(bag.words)[counts.indices], counts.indptr)
        hashes = _chained(hashes, words.view(np.int64))
    return hashes


def _row_hashes(encoding: Encoding, rows: Rows, features: np.ndarray) -> np.ndarray:
    """Two hashes of each row, (2, rows): of all that the model reads, and of its label alone."""

    def bits(column: np.ndarray) -> np.ndarray:
        values = np.asarray(column, np.float64)
        return np.where(np.isnan(values), -1, values.view(np.int64))

    label = _chained(np.zeros_like(features), bits(encoding.targets(rows)))
    whole = features if rows.order is None else _chained(features, bits(rows.order))
    return np.stack([_chained(whole, label.view(np.int64)), label])


def is_labelled(rows: Rows) -> np.ndarray:
    """Whether each row is one that training and scoring use."""
    return np.isin(np.asarray(rows.position), np.asarray(rows.labelled().position))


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
def _add_dense(hashes: np.ndarray, X: np.ndarray) -> None:
    for start in range(0, len(X), 256):  # Tiles suit both row-major and column-major arrays.
        for column in range(X.shape[1]):
            for row in range(start, min(start + 256, len(X))):
                hashes[row] += _cell(column, X[row, column])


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
    """What some rows with this digest add to a longer one, in which they follow `rows` others."""
    return digest * np.uint64(pow(BASE, rows, 1 << 64))


def _terms(hashes: np.ndarray) -> np.ndarray:
    """What each row adds to the digest."""
    return hashes * np.cumprod(np.full(hashes.shape[1], BASE, np.uint64))


@dataclass(frozen=True)
class Digest:
    """Of some consecutive rows of one file."""

    file: File
    rows: int
    values: np.ndarray
    """The digest of the rows, and that of their labels."""

    def then(self, later: "Digest") -> "Digest":
        values = self.values + shifted(later.values, self.rows)
        return Digest(self.file, self.rows + later.rows, values)


@dataclass(frozen=True)
class Scan:
    digests: list[Digest]
    shard_rows: list[int]
    trained: RowFilter | None

    def merge(self, other: "Scan") -> "Scan":
        return Scan(
            self.digests + other.digests,
            self.shard_rows + other.shard_rows,
            add(self.trained, other.trained),
        )


def scan(encoding: Encoding, share: float | None, shard: Shard) -> Scan:
    """Digest the rows on both sides of the hold-out.

    With a `share`, also make a filter of the labelled rows that are not held out.
    """
    digests = []
    trained = []
    at = shard.first
    for piece in shard.pieces:
        file = piece.file  # type: ignore[attr-defined]  # Commands read only files.
        for rows in dataclasses.replace(shard, pieces=(piece,), first=at, side=None).rows():
            features = fingerprints(encoding, rows)
            hashes = _row_hashes(encoding, rows, features)
            digests.append(Digest(file, len(rows), _terms(hashes).sum(axis=1)))
            if share:
                is_trained = is_labelled(rows)
                if shard.side:
                    is_trained &= ~shard.side.holds_out(rows)
                trained.append(features[is_trained])
            at += len(rows)
    return Scan(digests, [at - shard.first], RowFilter.of(share, trained) if share else None)


def digests_before(encoding: Encoding, positions: np.ndarray, shard: Shard) -> np.ndarray:
    """The shard's part of the digests of all the rows before each position, (positions, 2)."""
    sums = np.zeros((2, len(positions)), np.uint64)
    for rows in shard.rows():
        start = int(np.asarray(rows.position)[0])
        terms = _terms(_row_hashes(encoding, rows, fingerprints(encoding, rows)))
        running = np.pad(np.cumsum(terms, axis=1), [(0, 0), (1, 0)])
        sums += shifted(running[:, np.clip(positions - start, 0, len(rows))], start)
    return sums.T
