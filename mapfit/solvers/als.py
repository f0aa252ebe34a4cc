"""One half-step of alternating least squares: each row's factors, given those of the other side."""

import numpy as np

from mapfit.core.jit import reordered

SWEEPS = 100


@reordered
def solve_rows(
    indptr: np.ndarray,
    others: np.ndarray,
    ratings: np.ndarray,
    weights: np.ndarray,
    fixed: np.ndarray,
    offsets: np.ndarray,
    alpha: float,
    nonnegative: bool,
) -> tuple[np.ndarray, float]:
    """For each row, minimise sum weight * ((rating - offset - x . fixed)^2 + alpha |x|^2).

    Returns the solutions, and the weighted sum of squared errors.
    """
    rank = fixed.shape[1]
    errors = 0.0
    out = np.zeros((len(indptr) - 1, rank))
    buffer = np.empty((np.diff(indptr).max(), rank + 1))
    gram = np.empty((rank + 1, rank + 1))
    lower = np.empty((rank, rank))
    for row in range(len(out)):
        start = indptr[row]
        count = indptr[row + 1] - indptr[row]
        design = buffer[:count]
        total_weight = 0.0
        for at in range(count):
            other = np.uint32(others[start + at])
            root = np.sqrt(weights[start + at])
            for column in range(rank):
                design[at, column] = root * fixed[other, column]
            design[at, rank] = root * (ratings[start + at] - offsets[other])
            total_weight += weights[start + at]
        if total_weight == 0:
            continue
        np.dot(design.T, design, gram)
        x = out[row]
        target = gram[rank]
        for j in range(rank):
            gram[j, j] += alpha * total_weight
        _solve(gram, lower, x)
        for _ in range(SWEEPS if nonnegative and x.min() < 0 else 0):
            largest_change = 0.0
            for j in range(rank):
                slope = -target[j]
                for column in range(rank):
                    slope += gram[j, column] * x[column]
                change = max(-slope / gram[j, j], -x[j])
                x[j] += change
                largest_change = max(largest_change, abs(change))
            if largest_change < 1e-7:
                break
        errors += float(gram[rank, rank])
        for j in range(rank):
            errors -= x[j] * (2 * target[j] + alpha * total_weight * x[j])
            for column in range(rank):
                errors += x[j] * gram[j, column] * x[column]
    return out, errors


@reordered
def _solve(gram: np.ndarray, lower: np.ndarray, x: np.ndarray) -> None:
    """A Cholesky solve, whose right-hand side is `gram`'s last row. LAPACK is slower when small."""
    rank = len(x)
    for i in range(rank):
        remainder = gram[rank, i]
        for j in range(i + 1):
            value = gram[i, j]
            for k in range(j):
                value -= lower[i, k] * lower[j, k]
            if j < i:
                lower[i, j] = value * lower[j, j]
                remainder -= lower[i, j] * x[j]
            else:  # The diagonal holds reciprocals. Where rounding leaves no pivot, x[i] is 0.
                lower[i, i] = 1 / np.sqrt(value) if value > 1e-14 * gram[i, i] else 0.0
        x[i] = remainder * lower[i, i]
    for i in range(rank - 1, -1, -1):
        for k in range(i + 1, rank):
            x[i] -= lower[k, i] * x[k]
        x[i] *= lower[i, i]
