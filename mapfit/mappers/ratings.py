"""A shard's steps in fitting recommenders. A hash of its position puts a row in its chunk."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mapfit.core import files, plain
from mapfit.core.block import Block
from mapfit.core.rounds import fold
from mapfit.core.sampling import uniform_hash
from mapfit.data.cache import cached
from mapfit.data.shard import Shard
from mapfit.models.ratings import Ids
from mapfit.reducers import add
from mapfit.solvers.als import solve_rows


def _chunks(count: int, seed: int, block: Block) -> Iterator[Block]:
    owners = (uniform_hash(block.position, seed) * count).astype(int) if count > 1 else 0
    for chunk in range(count):
        is_own = (block.weight > 0) & (owners == chunk)
        yield block if is_own.all() else block[is_own]


def grams(
    chunks: int, seed: int, mean: float, shard: Shard
) -> list[tuple[sparse.csr_matrix, int]] | None:
    """For each chunk, the Gram matrix of [X, 1, y - mean], and the rows."""

    def gram(rows: Block) -> tuple[sparse.csr_matrix, int]:
        design = sparse.hstack(
            [sparse.csr_matrix(rows.X), np.ones((len(rows), 1)), (rows.y - mean)[:, None]], "csr"
        )
        return (design.T @ (sparse.diags(rows.weight) @ design)).tocsr(), len(rows)

    return fold(add, ([gram(rows) for rows in _chunks(chunks, seed, block)] for block in shard))


def triples(ids: Ids, chunks: int, seed: int, shard: Shard) -> list[list[list[np.ndarray]]]:
    """For each block and chunk: users, items, ratings and weights."""
    return [
        [[*ids.numbers(rows.X), rows.y, rows.weight] for rows in _chunks(chunks, seed, block)]
        for block in shard
    ]


def scatter(
    ids: Ids, chunks: int, seed: int, buckets: int, folder: str, shards: list[Shard]
) -> list[int]:
    """Write the ratings twice: in buckets by user, and by item. Returns their files' suffix."""
    if not (blocks := [part for shard in shards for part in triples(ids, chunks, seed, shard)]):
        return []
    for chunk, side in itertools.product(range(chunks), range(2)):
        parts: list[list[list[np.ndarray]]] = [[] for _ in range(buckets)]
        for users, items, *values in (block[chunk] for block in blocks):
            ordered = (users, items) if side == 0 else (items, users)
            own, other = (column.astype(np.int32) for column in ordered)
            places = own // buckets
            owners = own - places * buckets
            for bucket, part in enumerate(parts):
                chosen = np.flatnonzero(owners == bucket)
                part.append([_compact(column[chosen]) for column in (places, other, *values)])
        for bucket, part in enumerate(parts):
            files.write(f"{folder}/{chunk}-{side}-{bucket}-{shards[0].index}", plain.dumps(part))
    return [shards[0].index]


def _compact(column: np.ndarray) -> np.ndarray:
    """The column as uint8 if that loses nothing, as for stars and for weights of 1."""
    with np.errstate(invalid="ignore"):
        small = column.astype(np.uint8)
    return small if column.dtype == float and np.array_equal(small, column) else column


@dataclass(frozen=True)
class HalfStep:
    """Half a step of ALS: solves for one bucket of users, or of items, with the others fixed."""

    uris: list[str]
    """Where each shard's ratings of that side lie, with {} for the bucket."""
    rows: int
    fixed: np.ndarray
    offsets: np.ndarray
    alpha: float
    nonnegative: bool

    def __call__(self, bucket: int) -> list[tuple[np.ndarray, np.ndarray, float]]:
        """The bucket's solutions, each one's weight, and their squared errors."""
        uris = [str(bucket).join(uri.rsplit("{}", 1)) for uri in self.uris]
        ((*table, totals),) = cached(uris[0], lambda: [self._sorted(uris)])
        solved, errors = solve_rows(*table, self.fixed, self.offsets, self.alpha, self.nonnegative)
        return [(solved, totals, errors)]

    def _sorted(self, uris: list[str]) -> list[np.ndarray]:
        parts = (part for uri in uris for part in plain.loads(files.read(uri)))
        places, others, *columns = map(np.concatenate, zip(*parts, strict=True))
        # Converting to CSR groups the ratings by row in linear time.
        ones = np.ones(len(places), bool)
        grouped = sparse.csc_matrix(
            (ones, places, np.arange(len(places) + 1)), (self.rows, len(places))
        ).tocsr()
        return [
            grouped.indptr,
            others[grouped.indices],
            *(column[grouped.indices].astype(float, copy=False) for column in columns),
            np.bincount(places, columns[-1], self.rows),
        ]
