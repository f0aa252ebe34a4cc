"""Products of a block's rows with a few dense columns.

For CSR rows these are compiled, because SciPy's transpose copies a range of a larger matrix.
"""

import numpy as np
from scipy import sparse

from mapfit.core.block import Matrix
from mapfit.core.jit import reordered


def matmul(X: Matrix, columns: np.ndarray) -> np.ndarray:
    """`X @ columns`."""
    if not sparse.issparse(X):
        return (columns.T @ X.T).T  # Each column of the result is contiguous.
    out = np.zeros((X.shape[0], columns.shape[1]))
    _times(X.indptr, X.indices, X.data, np.ascontiguousarray(columns), out)
    return out


def rmatmul(X: Matrix, columns: np.ndarray, data: np.ndarray | None = None) -> np.ndarray:
    """`X.T @ columns`. `data`, if given, takes the place of a CSR matrix's values."""
    if not sparse.issparse(X):
        return (columns.T @ X).T
    out = np.zeros((X.shape[1], columns.shape[1]))
    data = X.data if data is None else data
    _transposed_times(X.indptr, X.indices, data, np.ascontiguousarray(columns), out)
    return out


@reordered
def _times(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    flat = columns.ravel()
    for row in range(len(out)):
        stored = range(np.uint64(indptr[row]), np.uint64(indptr[row + 1]))
        if out.shape[1] == 1:
            total = 0.0
            for at in stored:
                total += data[at] * flat[np.uint32(indices[at])]
            out[row, 0] = total
            continue
        for at in stored:
            value, index = data[at], np.uint32(indices[at])
            for column in range(out.shape[1]):
                out[row, column] += value * columns[index, column]


@reordered
def _transposed_times(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    flat = out.ravel()
    for row in range(len(columns)):
        stored = range(np.uint64(indptr[row]), np.uint64(indptr[row + 1]))
        factor = columns[row, 0]
        if out.shape[1] > 1:
            for at in stored:
                value, index = data[at], np.uint32(indices[at])
                for column in range(out.shape[1]):
                    out[index, column] += value * columns[row, column]
        elif factor != 0:
            for at in stored:
                flat[np.uint32(indices[at])] += data[at] * factor
