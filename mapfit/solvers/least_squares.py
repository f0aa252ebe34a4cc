"""Least squares from triangular factors, which merge without squaring the condition number.

A factor is the R of the QR decomposition of sqrt(weight) * [1, X - centre, y - mean].
"""

from collections.abc import Iterable

import numpy as np
from scipy import linalg

from mapfit.core.block import TILE_BYTES, Block, dense

WELL_CONDITIONED = 1e-4
"""With no smaller eigenvalue in the correlation matrix, normal equations keep twelve digits."""


def merge_factors(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The square factor of two stacked matrices, made unique by a non-negative diagonal."""
    factor = np.asarray(np.linalg.qr(np.vstack([a, b]), mode="r"))
    return np.asarray(factor * np.where(factor.diagonal() < 0, -1.0, 1.0)[:, None])


def factor_rows(blocks: Iterable[Block], centre: np.ndarray, mean: float) -> np.ndarray:
    """Factor some rows: by Cholesky where that is accurate, or else, in a second pass, by QR."""
    size = len(centre) + 2

    step = max(4 * size, TILE_BYTES // (8 * size))

    def dense_tiles() -> Iterable[Block]:
        return (block[at : at + step] for block in blocks for at in range(0, len(block), step))

    def design(tile: Block) -> np.ndarray:
        X = dense(tile.X)
        rows = np.empty((len(tile), size), order="F" if X.strides[0] < X.strides[1] else "C")
        rows[:, 0] = 1.0
        rows[:, -1] = tile.y - mean
        np.subtract(X, centre, out=rows[:, 1:-1])
        if (tile.weight != 1).any():
            rows *= np.sqrt(tile.weight)[:, None]
        return rows

    gram = np.zeros((size, size))
    for tile in dense_tiles():
        rows = design(tile)
        gram += rows.T @ rows
    scale = np.sqrt(gram.diagonal())
    if scale.all() and np.linalg.eigvalsh(gram / scale / scale[:, None])[0] > WELL_CONDITIONED:
        return np.asarray(np.linalg.cholesky(gram).T)
    factor = np.zeros((size, size))
    for tile in dense_tiles():
        factor = merge_factors(factor, design(tile))
    return factor


def solve(factor: np.ndarray, alpha: float, intercept: bool) -> tuple[np.ndarray, float, float]:
    """Minimise |y - X w - b|^2 + alpha |w|^2. Returns w, b and the minimum.

    Where columns are redundant, w is the shortest of the solutions.
    """
    # Without its first row, the factor is that of the columns centred on their weighted means.
    rows = factor[1:, 1:] if intercept else factor[:, 1:]
    design = rows[:, :-1]
    target = rows[:, -1]
    width = design.shape[1]
    # Scale by the norms before that centring, so that a constant column adds nothing to the rank.
    scale = np.hypot(np.linalg.norm(factor[:, 1:-1], axis=0), np.sqrt(alpha))
    scale[scale == 0] = 1.0
    design = np.vstack([design, np.sqrt(alpha) * np.eye(width)])
    target = np.append(target, np.zeros(width))
    left, singular, right = linalg.svd(design / scale, full_matrices=False)
    rank = int(np.count_nonzero(singular > 1e-14 * max(width, 10)))
    coef = right[:rank].T @ (left[:, :rank].T @ target / singular[:rank]) / scale
    if rank < width:
        redundant = right[rank:] * (np.abs(right[rank:]) > 1e-10)
        basis = np.linalg.qr((redundant / scale).T).Q
        coef -= basis @ (basis.T @ coef)
    bias = (factor[0, -1] - factor[0, 1:-1] @ coef) / factor[0, 0] if intercept else 0.0
    return coef, float(bias), float(np.sum((design @ coef - target) ** 2))
