"""A block: some encoded rows, in the form that mappers compute on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from mapfit.core.plain import plain

Matrix: TypeAlias = Any
"""A NumPy array or a SciPy CSR matrix."""

TILE_BYTES = 1 << 21
"""A tile stays in the processor's cache between two products."""
SPARSE_TILE_ROWS = 1 << 19


@plain("block")
@dataclass(frozen=True)
class Block:
    X: Matrix
    """Features, (rows, width): a dense array or a CSR matrix."""
    y: np.ndarray
    """Class numbers for a classifier, otherwise float64 targets."""
    weight: np.ndarray
    position: np.ndarray
    """Each row's place in the whole input. It identifies the row on every engine."""

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, rows: slice | np.ndarray) -> "Block":
        return Block(self.X[rows], self.y[rows], self.weight[rows], self.position[rows])

    def tiles(self) -> Iterator["Block"]:
        """The rows in float64, in pieces small enough to be read twice from cache."""
        if sparse.issparse(self.X):
            # Slicing CSR copies it, so a sparse block is cut only if it has very many rows.
            whole = len(self) <= SPARSE_TILE_ROWS
            yield from (
                [self]
                if whole
                else (
                    self[at : at + SPARSE_TILE_ROWS] for at in range(0, len(self), SPARSE_TILE_ROWS)
                )
            )
            return
        step = max(256, TILE_BYTES // (8 * max(self.X.shape[1], 8)))
        for start in range(0, len(self), step):
            tile = self[start : start + step]
            yield Block(np.asarray(tile.X, np.float64), tile.y, tile.weight, tile.position)


def stack(matrices: Sequence[Matrix]) -> Matrix:
    if len(matrices) == 1:
        return matrices[0]
    if any(map(sparse.issparse, matrices)):
        return sparse.vstack([sparse.csr_matrix(matrix) for matrix in matrices], format="csr")
    return np.concatenate(matrices)


def join(blocks: Sequence[Block]) -> Block:
    """One block that holds the rows of all, in order."""
    return Block(
        stack([block.X for block in blocks]),
        np.concatenate([block.y for block in blocks]),
        np.concatenate([block.weight for block in blocks]),
        np.concatenate([block.position for block in blocks]),
    )


def dense(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
