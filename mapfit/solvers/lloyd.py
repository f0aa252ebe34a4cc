"""k-means on one machine: assigning rows to centres, and seeding."""

import numpy as np
from scipy import sparse

from mapfit.core.block import Block, Matrix, dense, some_rows, squared_lengths
from mapfit.core.jit import compiled, reordered
from mapfit.core.matmul import matmul

BATCH_CELLS = 1 << 17
"""Scores are computed for this many pairs of a row and a centre at a time."""


class Centres:
    def __init__(self, centres: np.ndarray) -> None:
        # Measuring from the centres' own mean avoids cancellation far from zero.
        self.points = np.ascontiguousarray(centres)
        origin = centres.mean(axis=0)
        self._coef = np.ascontiguousarray(2 * (origin - centres).T)
        self._bias = squared_lengths(centres - origin) - origin @ self._coef

    def labels(self, X: Matrix) -> np.ndarray:
        """Each row's nearest centre."""
        labels = np.empty(X.shape[0], np.int64)
        step = max(64, BATCH_CELLS // len(self.points))
        for part in (slice(at, at + step) for at in range(0, len(labels), step)):
            rows = some_rows(X, part)
            products = matmul(rows, self._coef).T if sparse.issparse(X) else self._coef.T @ rows.T
            _argmin_scores(np.ascontiguousarray(products), self._bias, labels[part])
        return labels

    def nearest(self, X: Matrix) -> tuple[np.ndarray, np.ndarray]:
        """Each row's label, and its squared distance from that centre."""
        labels = self.labels(X)
        squares = np.empty(X.shape[0])
        if sparse.issparse(X):
            centre_values = self.points[np.repeat(labels, np.diff(X.indptr)), X.indices]
            change = sparse.csr_matrix(
                (X.data * (X.data - 2 * centre_values), X.indices, X.indptr), X.shape
            )
            return labels, np.maximum(
                squared_lengths(self.points)[labels] + change @ np.ones(X.shape[1]), 0
            )
        _distances(np.ascontiguousarray(X), self.points, labels, squares)
        return labels, squares

    def sums(self, tile: Block) -> tuple[np.ndarray, np.ndarray]:
        """Each cluster's sum and weight."""
        labels = self.labels(tile.X)
        count = len(self.points)
        return sums_by_label(tile.X, labels, tile.weight, count), np.bincount(
            labels, tile.weight, count
        )


def sums_by_label(X: Matrix, labels: np.ndarray, weight: np.ndarray, count: int) -> np.ndarray:
    """The weighted sum of the rows that have each label."""
    sums = np.zeros((count, X.shape[1]))
    if sparse.issparse(X):
        _add_sparse_rows(X.indptr, X.indices, X.data, labels, weight, sums)
    else:
        _add_dense_rows(np.ascontiguousarray(X), labels, weight, sums)
    return sums


def kmeans_plusplus(rows: Block, count: int, random: np.random.Generator) -> np.ndarray:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007) on a few weighted rows."""
    X = rows.X if sparse.issparse(rows.X) else rows.X - rows.X.mean(axis=0)
    lengths = squared_lengths(X)
    chosen: list[int] = []
    nearest = np.full(len(rows), 4 * lengths.max() + 1.0)
    for _ in range(count):
        weights = rows.weight * nearest + 1e-300
        candidates = random.choice(
            len(rows), 2 + int(np.log(count)) if chosen else 1, p=weights / weights.sum()
        )
        distances = lengths[candidates, None] + lengths - 2 * dense(X[candidates] @ X.T)
        new_nearest = np.clip(distances, 0, nearest)
        best = int((new_nearest @ rows.weight).argmin())
        chosen.append(candidates[best])
        nearest = new_nearest[best]
    return np.array(dense(rows.X[chosen]), float)


@compiled
def _argmin_scores(products: np.ndarray, bias: np.ndarray, labels: np.ndarray) -> None:
    labels[:] = 0
    scores = np.full(len(labels), np.inf)
    for centre in range(len(bias)):
        for row in range(len(labels)):
            score = products[centre, row] + bias[centre]
            labels[row] = centre if score < scores[row] else labels[row]
            scores[row] = score if score < scores[row] else scores[row]


@reordered
def _distances(X: np.ndarray, centres: np.ndarray, labels: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(X)):
        total = 0.0
        label = np.uint64(labels[row])
        for column in range(X.shape[1]):
            total += (X[row, column] - centres[label, column]) ** 2
        out[row] = total


@compiled
def _add_dense_rows(
    X: np.ndarray, labels: np.ndarray, weight: np.ndarray, sums: np.ndarray
) -> None:
    for row in range(len(X)):
        label = np.uint64(labels[row])
        factor = weight[row]
        for column in range(X.shape[1]):
            sums[label, column] += factor * X[row, column]


@compiled
def _add_sparse_rows(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    labels: np.ndarray,
    weight: np.ndarray,
    sums: np.ndarray,
) -> None:
    for row in range(len(labels)):
        label = np.uint64(labels[row])
        factor = weight[row]
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            sums[label, np.uint64(indices[at])] += factor * data[at]
