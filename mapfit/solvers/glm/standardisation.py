"""The standardised coordinates in which a linear model is solved.

The rows themselves are never changed, so sparse data stays sparse. Coefficients have the shape
(width + 1, outputs), with the intercept last.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mapfit.core.block import Matrix
from mapfit.core.jit import compiled
from mapfit.core.matmul import rmatmul
from mapfit.core.plain import plain


@plain("frame")
@dataclass(frozen=True)
class Standardisation:
    """z = ((x - centre) / scale, 1)"""

    centre: np.ndarray
    scale: np.ndarray
    is_filled: np.ndarray
    """Columns with no zero. Even in a sparse matrix, these can be centred value by value."""

    def to_raw(self, theta: np.ndarray) -> np.ndarray:
        coef = theta[:-1] / self.scale[:, None]
        return np.vstack([coef, theta[-1] - self.centre @ coef])

    def from_raw(self, coef: np.ndarray) -> np.ndarray:
        return np.vstack([coef[:-1] * self.scale[:, None], coef[-1] + self.centre @ coef[:-1]])

    def gradient(self, raw: np.ndarray) -> np.ndarray:
        """A gradient by the raw coefficients, as a gradient by theta."""
        return np.vstack(
            [(raw[:-1] - np.outer(self.centre, raw[-1])) / self.scale[:, None], raw[-1]]
        )

    def grams(self, X: Matrix, weights: np.ndarray, float32: bool = False) -> np.ndarray:
        """The weighted sum of z z' for each column of `weights`. `float32` permits that type."""
        if not sparse.issparse(X):
            designs = (self.design(X, weight, float32) for weight in weights.T)
            return np.array([z.T @ z for z in designs], np.float64)
        shift = self.centre * self.is_filled
        size = X.shape[1] + 1
        upper = np.zeros((size, size, weights.shape[1]))
        _sparse_grams(X.indptr, X.indices, X.data, shift, np.ascontiguousarray(weights), upper)
        remainder = Standardisation(self.centre - shift, self.scale, self.is_filled)
        totals = (half + np.triu(half, 1).T for half in upper.transpose(2, 0, 1))
        return np.array([remainder.gradient(remainder.gradient(total).T) for total in totals])

    def design(self, X: np.ndarray, weight: np.ndarray, float32: bool) -> np.ndarray:
        """z * sqrt(weight), for dense rows."""
        by_column = X.strides[0] < X.strides[1]
        shape = (len(X), X.shape[1] + 1)
        z = np.empty(shape, np.float32 if float32 else float, "F" if by_column else "C")
        # Weights too small to matter would become subnormal numbers, which are slow.
        least = (1e-24 if float32 else 1e-100) * weight.max(initial=0)
        roots = np.sqrt(weight * (weight > least))
        (_fill_columns if by_column else _fill_rows)(X, self.centre, 1 / self.scale, roots, z)
        return z

    def gram_diagonal(self, X: Matrix, weights: np.ndarray) -> np.ndarray:
        """The diagonal of each of `grams`."""
        total = weights.sum(axis=0)
        if sparse.issparse(X):
            shift = self.centre * self.is_filled
            remainder = (self.centre - shift)[:, None]
            values = X.data - shift[X.indices] if shift.any() else X.data
            sums, squares = (rmatmul(X, weights, data) for data in (values, values**2))
            squares = np.maximum(squares - 2 * remainder * sums + remainder**2 * total, 0)
        else:
            parts = (slice(at, at + 256) for at in range(0, len(X), 256))
            squares = np.sum([np.square(X[at] - self.centre).T @ weights[at] for at in parts], 0)
        return np.vstack([squares / self.scale[:, None] ** 2, total])


@compiled
def _fill_rows(
    X: np.ndarray, centre: np.ndarray, factor: np.ndarray, roots: np.ndarray, z: np.ndarray
) -> None:
    for row in range(X.shape[0]):
        root = z[row, -1] = roots[row]
        for column in range(X.shape[1]):
            z[row, column] = (X[row, column] - centre[column]) * factor[column] * root


@compiled
def _fill_columns(
    X: np.ndarray, centre: np.ndarray, factor: np.ndarray, roots: np.ndarray, z: np.ndarray
) -> None:
    for column in range(X.shape[1] + 1):
        for row in range(X.shape[0]):
            ones = column == X.shape[1]
            value = 1.0 if ones else (X[row, column] - centre[column]) * factor[column]
            z[row, column] = value * roots[row]


@compiled
def _sparse_grams(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    shift: np.ndarray,
    weights: np.ndarray,
    upper: np.ndarray,
) -> None:
    """Add the upper triangle. Indices must be sorted within each row."""
    width = len(shift)
    values = np.empty(width + 1)
    columns = np.empty(width + 1, np.uint32)
    for row in range(len(weights)):
        count = indptr[row + 1] - indptr[row]
        for k in range(count):
            columns[k] = indices[indptr[row] + k]
            values[k] = data[indptr[row] + k] - shift[columns[k]]
        columns[count] = width
        values[count] = 1.0
        for k in range(count + 1):
            column = columns[k]
            others = range(np.uint64(k), np.uint64(count + 1))
            if weights.shape[1] == 1:
                factor = weights[row, 0] * values[k]
                for other in others:
                    upper[column, columns[other], 0] += factor * values[other]
                continue
            for other in others:
                product = values[k] * values[other]
                second = columns[other]
                for term in range(weights.shape[1]):
                    upper[column, second, term] += product * weights[row, term]
