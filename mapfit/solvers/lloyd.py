"""k-means on one machine: assigning rows to centres, and seeding."""

import numpy as np
from scipy import sparse

from mapfit.core.block import Block, Matrix, dense, some_rows, squared_lengths
from mapfit.core.jit import compiled, reordered
from mapfit.core.products import times

CELLS = 1 << 17
"""Scores are computed for this many pairs of a row and a centre at a time."""


class Centres:
    def __init__(self, centres: np.ndarray) -> None:
        # Measuring from the centres' own mean keeps the digits of data that lies far from zero.
        self.points, middle = np.ascontiguousarray(centres), centres.mean(axis=0)
        self._axes = np.ascontiguousarray(2 * (middle - centres).T)
        self._bias = squared_lengths(centres - middle) - middle @ self._axes

    def labels(self, X: Matrix) -> np.ndarray:
        """Each row's nearest centre."""
        labels, step = np.empty(X.shape[0], np.int64), max(64, CELLS // len(self.points))
        for part in (slice(at, at + step) for at in range(0, len(labels), step)):
            rows = some_rows(X, part)
            products = times(rows, self._axes).T if sparse.issparse(X) else self._axes.T @ rows.T
            _lowest(np.ascontiguousarray(products), self._bias, labels[part])
        return labels

    def nearest(self, X: Matrix) -> tuple[np.ndarray, np.ndarray]:
        """Each row's label, and its squared distance from that centre."""
        labels, squares = self.labels(X), np.empty(X.shape[0])
        if sparse.issparse(X):
            own = self.points[np.repeat(labels, np.diff(X.indptr)), X.indices]
            change = sparse.csr_matrix((X.data * (X.data - 2 * own), X.indices, X.indptr), X.shape)
            return labels, np.maximum(
                squared_lengths(self.points)[labels] + change @ np.ones(X.shape[1]), 0
            )
        _distances(np.ascontiguousarray(X), self.points, labels, squares)
        return labels, squares

    def sums(self, tile: Block) -> tuple[np.ndarray, np.ndarray]:
        """Each cluster's sum and weight."""
        labels, count = self.labels(tile.X), len(self.points)
        return sums_by_label(tile.X, labels, tile.weight, count), np.bincount(
            labels, tile.weight, count
        )


def sums_by_label(X: Matrix, labels: np.ndarray, weight: np.ndarray, count: int) -> np.ndarray:
    """The weighted sum of the rows that have each label."""
    sums = np.zeros((count, X.shape[1]))
    if sparse.issparse(X):
        _add_stored(X.indptr, X.indices, X.data, labels, weight, sums)
    else:
        _add_rows(np.ascontiguousarray(X), labels, weight, sums)
    return sums


def seeded(rows: Block, count: int, random: np.random.Generator) -> np.ndarray:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007) on a few weighted rows."""
    X = rows.X if sparse.issparse(rows.X) else rows.X - rows.X.mean(axis=0)
    lengths = squared_lengths(X)
    chosen: list[int] = []
    nearest = np.full(len(rows), 4 * lengths.max() + 1.0)
    for _ in range(count):
        odds = rows.weight * nearest + 1e-300
        trials = random.choice(
            len(rows), 2 + int(np.log(count)) if chosen else 1, p=odds / odds.sum()
        )
        distances = lengths[trials, None] + lengths - 2 * dense(X[trials] @ X.T)
        options = np.clip(distances, 0, nearest)
        best = int((options @ rows.weight).argmin())
        chosen.append(trials[best])
        nearest = options[best]
    return np.array(dense(rows.X[chosen]), float)


@compiled
def _lowest(products: np.ndarray, bias: np.ndarray, labels: np.ndarray) -> None:
    labels[:], scores = 0, np.full(len(labels), np.inf)
    for centre in range(len(bias)):
        for row in range(len(labels)):
            score = products[centre, row] + bias[centre]
            labels[row] = centre if score < scores[row] else labels[row]
            scores[row] = score if score < scores[row] else scores[row]


@reordered
def _distances(X: np.ndarray, centres: np.ndarray, labels: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(X)):
        total, label = 0.0, np.uint64(labels[row])
        for column in range(X.shape[1]):
            total += (X[row, column] - centres[label, column]) ** 2
        out[row] = total


@compiled
def _add_rows(X: np.ndarray, labels: np.ndarray, weight: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(X)):
        label, factor = np.uint64(labels[row]), weight[row]
        for column in range(X.shape[1]):
            sums[label, column] += factor * X[row, column]


@compiled
def _add_stored(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    labels: np.ndarray,
    weight: np.ndarray,
    sums: np.ndarray,
) -> None:
    for row in range(len(labels)):
        label, factor = np.uint64(labels[row]), weight[row]
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            sums[label, np.uint64(indices[at])] += factor * data[at]
