"""Per-column counts, means, squared deviations and ranges, merged as Chan, Golub and LeVeque do."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mapfit.core.block import Matrix, dense
from mapfit.core.jit import compiled, reordered


@dataclass(frozen=True)
class Moments:
    """NaN values are left out. Columns past the end count as all zero, as in a LIBSVM file."""

    rows: int
    count: np.ndarray
    nonzero: np.ndarray
    mean: np.ndarray
    squares: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, X: Matrix) -> "Moments":
        rows, width = X.shape
        # Summing about the first row keeps the digits of a column with a large offset.
        pivot = np.nan_to_num(np.asarray(dense(X[:1]), float)[0])
        totals = np.zeros((6, width))
        totals[4], totals[5] = np.inf, -np.inf
        count, nonzero, sums, squares, low, high = totals
        if sparse.issparse(X):
            by_column = np.ascontiguousarray(np.vstack([totals, pivot]).T)
            _total_stored(X.indices, X.data, by_column)
            totals[:] = by_column.T[:6]
            zeros = rows - count
            count += zeros
            sums -= zeros * pivot
            squares += zeros * pivot**2
            np.minimum(low, 0, out=low, where=zeros > 0)
            np.maximum(high, 0, out=high, where=zeros > 0)
        elif X.strides[0] < X.strides[1]:
            _total_columns(X, pivot, totals)
        else:
            _total_rows(np.ascontiguousarray(X), pivot, totals)
        with np.errstate(invalid="ignore", over="ignore"):
            shift = sums / np.maximum(count, 1)
            deviations = np.maximum(squares - sums * shift, 0)
            return cls(rows, count, nonzero, pivot + shift, deviations, low, high)

    @classmethod
    def bounds(cls, X: Matrix) -> "Moments":
        """A cheap stand-in for sparse rows, which treats all columns as one."""
        rows, width = X.shape
        values = X.data
        low, high = values.min(initial=0), values.max(initial=0)
        mean = 0 * (low + high)  # Zero, or NaN if a value is not finite.
        each = (rows, len(values) / max(width, 1), mean, high * high, low, high)
        return cls(rows, *(np.full(width, value, float) for value in each))

    @property
    def variance(self) -> np.ndarray:
        """With missing values at the mean. It is exactly 0 for a constant column."""
        return np.where(self.high > self.low, self.squares / self.rows, 0.0)

    def columns(self, start: int, stop: int) -> "Moments":
        fields = [self.count, self.nonzero, self.mean, self.squares, self.low, self.high]
        if (missing := stop - len(self.mean)) > 0:
            fills = zip(fields, (self.rows, 0, 0, 0, 0, 0), strict=True)
            fields = [np.append(field, np.full(missing, fill)) for field, fill in fills]
        return Moments(self.rows, *(field[start:stop] for field in fields))

    def merge(self, other: "Moments") -> "Moments":
        width = max(len(self.mean), len(other.mean))
        a, b = self.columns(0, width), other.columns(0, width)
        count = a.count + b.count
        with np.errstate(invalid="ignore", over="ignore"):
            share = b.count / np.maximum(count, 1)
            delta = b.mean - a.mean
            mean = a.mean + share * delta
            squares = a.squares + b.squares + a.count * share * delta**2
        low, high = np.minimum(a.low, b.low), np.maximum(a.high, b.high)
        return Moments(a.rows + b.rows, count, a.nonzero + b.nonzero, mean, squares, low, high)


@compiled
def _total_rows(X: np.ndarray, pivot: np.ndarray, totals: np.ndarray) -> None:
    width = X.shape[1]
    count, nonzero = np.zeros(width), np.zeros(width)
    sums, squares = np.zeros(width), np.zeros(width)
    low, high = totals[4].copy(), totals[5].copy()
    for row in range(X.shape[0]):
        for column in range(width):
            value = np.float64(X[row, column])
            is_present = not np.isnan(value)
            delta = value - pivot[column] if is_present else 0.0
            count[column] += 1.0 if is_present else 0.0
            nonzero[column] += 1.0 if value != 0 else 0.0
            sums[column] += delta
            squares[column] += delta * delta
            low[column] = value if value < low[column] else low[column]
            high[column] = value if value > high[column] else high[column]
    for place, total in enumerate((count, nonzero, sums, squares, low, high)):
        for column in range(width):
            totals[place, column] = total[column]


@reordered
def _total_columns(X: np.ndarray, pivot: np.ndarray, totals: np.ndarray) -> None:
    for column in range(X.shape[1]):
        count = nonzero = sums = squares = 0.0
        low, high = np.inf, -np.inf
        for row in range(X.shape[0]):
            value = np.float64(X[row, column])
            is_present = not np.isnan(value)
            delta = value - pivot[column] if is_present else 0.0
            count += 1.0 if is_present else 0.0
            nonzero += 1.0 if value != 0 else 0.0
            sums += delta
            squares += delta * delta
        for row in range(X.shape[0]):
            value = np.float64(X[row, column])
            low = value if value < low else low
            high = value if value > high else high
        for place, total in enumerate((count, nonzero, sums, squares, low, high)):
            totals[place, column] = total


@compiled
def _total_stored(indices: np.ndarray, data: np.ndarray, totals: np.ndarray) -> None:
    """A column's totals and its pivot lie side by side, so that a value touches one cache line."""
    for at in range(len(data)):
        column, value = np.uint64(indices[at]), np.float64(data[at])
        delta = value - totals[column, 6]
        totals[column, 0] += 1
        totals[column, 1] += value != 0
        totals[column, 2] += delta
        totals[column, 3] += delta * delta
        totals[column, 4] = min(totals[column, 4], value)
        totals[column, 5] = max(totals[column, 5], value)
