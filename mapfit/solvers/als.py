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
    rank, errors = fixed.shape[1], 0.0
    out = np.zeros((len(indptr) - 1, rank))
    for row in range(len(out)):
        start, count = indptr[row], indptr[row + 1] - indptr[row]
        design, total = np.empty((count, rank + 1)), 0.0
        for at in range(count):
            other, root = np.uint32(others[start + at]), np.sqrt(weights[start + at])
            for column in range(rank):
                design[at, column] = root * fixed[other, column]
            design[at, rank] = root * (ratings[start + at] - offsets[other])
            total += weights[start + at]
        if total == 0:
            continue
        gram, x = design.T @ design, out[row]
        system, target = gram[:rank, :rank] + alpha * total * np.eye(rank), gram[rank, :rank].copy()
        x[:] = np.linalg.solve(system, target)
        for _ in range(SWEEPS if nonnegative and x.min() < 0 else 0):
            moved = 0.0
            for j in range(rank):
                slope = -target[j]
                for column in range(rank):
                    slope += system[j, column] * x[column]
                change = max(-slope / system[j, j], -x[j])
                x[j], moved = x[j] + change, max(moved, abs(change))
            if moved < 1e-7:
                break
        errors += gram[rank, rank] - 2 * (x @ target) + x @ system @ x - alpha * total * (x @ x)
    return out, errors
