"""A block: some encoded rows, in the form that mappers compute on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from mapfit.core.plain import plain

Matrix: TypeAlias = Any
"""A NumPy array or a SciPy CSR matrix."""

TILE_BYTES = 1 << 21
"""A tile stays in the processor's cache between two products."""
SPARSE_TILE_ROWS = 1 << 16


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
    cell: int = 0
    """In cross-validation, the cell that all these rows belong to. See `data.cells`."""

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, rows: slice | np.ndarray) -> "Block":
        return Block(
            some_rows(self.X, rows), self.y[rows], self.weight[rows], self.position[rows], self.cell
        )

    def tiles(self, least: int = 0) -> Iterator["Block"]:
        """The rows in float64, in pieces small enough to be read twice from cache.

        Dense pieces, apart from the last, have at least `least` rows.
        """
        is_sparse = sparse.issparse(self.X)
        width = max(self.X.shape[1], 8)
        if is_sparse:
            step = max(SPARSE_TILE_ROWS, 4 * width)
        else:
            step = max(256, least, TILE_BYTES // (8 * width))
        for start in range(0, len(self), step):
            tile = self[start : start + step]
            yield tile if is_sparse else replace(tile, X=np.asarray(tile.X, np.float64))


def some_rows(X: Matrix, rows: slice | np.ndarray) -> Matrix:
    """`X[rows]`, except that a range of CSR rows is not copied, as SciPy would."""
    if not (sparse.issparse(X) and isinstance(rows, slice) and rows.step is None):
        return X[rows]
    start, stop, _ = rows.indices(X.shape[0])
    stored = slice(X.indptr[start], X.indptr[stop])
    part = sparse.csr_matrix((stop - start, X.shape[1]))
    part.data, part.indices = X.data[stored], X.indices[stored]
    part.indptr = X.indptr[start : stop + 1] - X.indptr[start]
    return part


def squared_lengths(X: Matrix) -> np.ndarray:
    if sparse.issparse(X):
        return np.asarray(X.multiply(X).sum(axis=1)).ravel()
    return np.einsum("ij,ij->i", X, X)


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
