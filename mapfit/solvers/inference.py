"""Standard errors of an unpenalised linear fit, from a square root of its Hessian."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from mapfit.solvers.glm.standardisation import Standardisation


@dataclass(frozen=True)
class Inference:
    coef: np.ndarray
    errors: np.ndarray
    """For a dispersion of 1. Shaped as `coef`: (width + 1, outputs), with the intercept last."""
    rank: int


def infer(
    root: np.ndarray, frame: Standardisation, is_free: np.ndarray, coef: np.ndarray, cutoff: float
) -> Inference:
    """`root' root` is the Hessian in the frame. Relative singular values below `cutoff` are zero.

    Where columns are redundant, as one-hot columns are with the intercept, many coefficients give
    the same fit. The result describes the shortest, so each category's is its distance from the
    average category's. Likewise, softmax coefficients sum to zero over the classes.
    """
    outputs = coef.shape[1]
    free = np.repeat(is_free, coef.shape[1])
    lengths = np.linalg.norm(root[:, free], axis=0)
    lengths[lengths == 0] = 1.0
    _, singular, right = linalg.svd(root[:, free] / lengths)
    rank = int(np.count_nonzero(singular > cutoff))
    right[rank:] *= np.abs(right[rank:]) > 1e-7
    basis = np.zeros((coef.size, len(right)))
    basis[free] = right.T / lengths[:, None]
    basis = frame.to_raw(basis.reshape(len(coef), -1)).reshape(coef.size, -1)
    # The coefficients, followed by a square root of their covariance.
    solution = np.column_stack([coef.ravel(), basis[:, :rank] / singular[:rank]])
    null_space = basis[:, rank:]
    if null_space.size:
        null_space = null_space / np.linalg.norm(null_space, axis=0)
        solution -= (
            null_space @ linalg.lstsq(null_space[:-outputs], solution[:-outputs], cond=1e-8)[0]
        )
    solution = solution.reshape(*coef.shape, -1)
    if outputs > 1:
        solution -= solution.mean(axis=1, keepdims=True)
    return Inference(solution[:, :, 0], np.linalg.norm(solution[:, :, 1:], axis=2), rank)


def hessian_root(hessian: np.ndarray) -> np.ndarray:
    scale = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1.0))
    values, vectors = np.linalg.eigh(hessian / scale / scale[:, None])
    return np.asarray(np.sqrt(values * (values > 1e-12))[:, None] * vectors.T * scale)
