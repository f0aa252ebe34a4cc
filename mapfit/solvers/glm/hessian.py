"""A linear model's full Hessian, held as Gram matrices that add up over rows.

With one output it is one Gram matrix. Softmax has one for each pair of classes a < b, with the row
weights P(a) P(b). That is half of the Hessian's entries, and no probability is subtracted from 1.
"""

import numpy as np
from scipy import sparse, special

from mapfit.core.block import Matrix, dense, some_rows
from mapfit.solvers.glm.standardisation import Standardisation

BATCH_CELLS = 1 << 22
"""Rows are taken in batches, whose temporary arrays hold about this many numbers."""


def softmax_grams(
    frame: Standardisation, X: Matrix, scores: np.ndarray, weight: np.ndarray, float32: bool = False
) -> np.ndarray:
    """The Gram matrix of each pair of classes, (pairs, width + 1, width + 1)."""
    classes = scores.shape[1]
    size = X.shape[1] + 1
    first, second = np.triu_indices(classes, 1)
    # With many classes, one product for all the pairs is faster than a small one for each.
    is_joint = classes > max(8, size if sparse.issparse(X) else size / 4)
    step = max(1, BATCH_CELLS // (classes * size if is_joint else len(first)))
    grams = np.zeros((len(first), size, size))
    for rows in (slice(at, at + step) for at in range(0, len(scores), step)):
        proba = special.softmax(scores[rows], axis=1)
        batch = some_rows(X, rows)
        if is_joint:
            design = frame.design(dense(batch), weight[rows], float32)
            # Products of tiny probabilities would be subnormal numbers, which are slow.
            proba = (proba * (proba > (1e-15 if float32 else 1e-100))).astype(design.dtype)
            joint = (proba[:, :, None] * design[:, None, :]).reshape(len(design), -1)
            grams += (joint.T @ joint).reshape(classes, size, classes, size)[first, :, second]
        else:
            pairs = proba.take(first, axis=1) * proba.take(second, axis=1)
            grams += frame.grams(batch, pairs * weight[rows, None], float32)
    return grams


def assemble(grams: np.ndarray, outputs: int) -> np.ndarray:
    """The Hessian over the flattened (width + 1, outputs) coefficients."""
    if outputs == 1:
        return np.array(grams[0])
    size = grams.shape[1]
    first, second = np.triu_indices(outputs, 1)
    hessian = np.zeros((size, outputs, size, outputs))
    hessian[:, first, :, second] = hessian[:, second, :, first] = -grams
    np.einsum("ikjk->ikj", hessian)[:] = -hessian.sum(axis=3)
    return hessian.reshape(size * outputs, -1)
