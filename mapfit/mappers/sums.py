"""A shard's share of the sums behind naive Bayes, principal components and networks."""

import numpy as np
from scipy import sparse

from mapfit.core.block import Block, dense
from mapfit.core.matmul import matmul, rmatmul
from mapfit.core.rounds import fold
from mapfit.data.shard import Shard
from mapfit.reducers import add
from mapfit.solvers.glm.losses import Loss
from mapfit.solvers.lloyd import sums_by_label
from mapfit.solvers.network import Layout

LAYER_CELLS = 1 << 16


def class_sums(classes: int, shard: Shard) -> np.ndarray | None:
    return fold(add, (sums_by_label(block.X, block.y, block.weight, classes) for block in shard))


def class_moments(classes: int, pivot: np.ndarray, shard: Shard) -> list[np.ndarray] | None:
    """Each class's sums of x - pivot, and of its square. For sparse rows the pivot is zero."""

    def moments(tile: Block) -> list[np.ndarray]:
        X = tile.X.copy() if sparse.issparse(tile.X) else np.subtract(tile.X, pivot, order="C")
        first = sums_by_label(X, tile.y, tile.weight, classes)
        values = X.data if sparse.issparse(X) else X
        values *= values
        return [first, sums_by_label(X, tile.y, tile.weight, classes)]

    return fold(add, map(moments, shard.tiles()))


def scatter(pivot: np.ndarray, shard: Shard) -> np.ndarray | None:
    """The sum of (x - pivot)(x - pivot)'."""

    def gram(block: Block) -> np.ndarray:
        X = dense(block.X) - pivot if pivot.any() else block.X.astype(np.float64, copy=False)
        return dense(X.T @ X)

    step = max(1 << 12, 4 * len(pivot))
    parts = (block[at : at + step] for block in shard for at in range(0, len(block), step))
    return fold(add, map(gram, parts if pivot.any() else shard))


def scatter_times(mean: np.ndarray, matrix: np.ndarray, shard: Shard) -> np.ndarray | None:
    """The sum of (x - mean)(x - mean)' times a matrix."""

    def product(block: Block) -> np.ndarray:
        scores = matmul(block.X, matrix) - mean @ matrix
        return rmatmul(block.X, scores) - np.outer(mean, scores.sum(axis=0))

    return fold(add, map(product, shard))


def backpropagate(
    layout: Layout, weights: np.ndarray, loss: Loss, shard: Shard
) -> tuple[float, np.ndarray] | None:
    step = max(256, LAYER_CELLS // max(layout.sizes[1:]), layout.sizes[0] // 8)
    tiles = (tile[at : at + step] for tile in shard.tiles() for at in range(0, len(tile), step))
    return fold(add, (layout.sums(weights, loss, tile) for tile in tiles))
