"""Sequential minimal optimisation on one kernel block, compiled and vectorised.

Pairs are chosen by second-order information (Fan, Chen and Lin, 2005). The notation is that of
`mapfit.solvers.svm.dual`.
"""

from typing import Any

import numpy as np

from mapfit.core.jit import compiled, inlined
from mapfit.core.simd import (
    NARROW_BYTES,
    aligned_zeros,
    filled,
    if_greater,
    lane,
    maximum,
    narrow,
    store,
)

MIN_CURVATURE = 1e-12
"""The curvature assumed along a pair that has none, such as two equal rows."""


@inlined
def _argmax(best: Any, where: Any, lanes: int) -> tuple[int, float]:
    """The index and value of the maximum, given each lane's maximum and where its vector began."""
    index, value = 0, lane(best, 0)
    for candidate in range(1, lanes):
        if lane(best, candidate) > value:
            index, value = candidate, lane(best, candidate)
    return int(lane(where, index)) + index, value


@compiled
def optimise(
    K: np.ndarray,
    start_gradient: np.ndarray,
    beta: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    tol: float,
    max_steps: int,
) -> int:
    """Improve `beta` in place until the block's gap is at most `tol`. Returns the steps taken."""
    size, stride = K.shape
    lanes = NARROW_BYTES // K.itemsize
    padded = -(-size // lanes) * lanes
    gradient = aligned_zeros(padded, K)
    diagonal = aligned_zeros(padded, K)
    # Each is 0 where the move is allowed, and infinite where a bound forbids it.
    no_rise, no_fall = aligned_zeros(padded, K), aligned_zeros(padded, K)
    no_rise[:] = no_fall[:] = np.inf
    for k in range(size):
        gradient[k] = start_gradient[k]
        diagonal[k] = K[k, k]
        no_rise[k] = 0 if beta[k] < upper[k] else np.inf
        no_fall[k] = 0 if beta[k] > lower[k] else np.inf
    zero = filled(narrow(gradient, 0), 0.0)

    i = j = 0
    move = 0.0
    for step in range(max_steps):
        best = zero - np.inf
        where = here = zero
        for at in range(0, padded, lanes):
            change = narrow(K, i * stride + at) - narrow(K, j * stride + at)
            updated = narrow(gradient, at) - change * move
            store(gradient, at, updated)
            score = updated - narrow(no_rise, at)
            where = if_greater(score, best, here, where)
            best = maximum(score, best)
            here = here + lanes
        i, highest = _argmax(best, where, lanes)

        best = where = here = widest = zero
        for at in range(0, padded, lanes):
            gap = maximum(highest - narrow(gradient, at) - narrow(no_fall, at), 0.0)
            curvatures = narrow(diagonal, at) + diagonal[i] - narrow(K, i * stride + at) * 2.0
            score = gap * gap / maximum(curvatures, MIN_CURVATURE)
            where = if_greater(score, best, here, where)
            best = maximum(score, best)
            here = here + lanes
            widest = maximum(gap, widest)
        j, gain = _argmax(best, where, lanes)
        if not (_argmax(widest, zero, lanes)[1] > tol and gain > 0):
            return step

        curvature = max(np.float64(diagonal[i]) + diagonal[j] - 2.0 * K[i, j], MIN_CURVATURE)
        room_i, room_j = upper[i] - beta[i], beta[j] - lower[j]
        move = min((np.float64(gradient[i]) - gradient[j]) / curvature, room_i, room_j)
        # A move that ends within rounding error of a bound ends on it.
        beta[i] = upper[i] if move >= room_i * (1 - 1e-12) else beta[i] + move
        beta[j] = lower[j] if move >= room_j * (1 - 1e-12) else beta[j] - move
        for k in (i, j):
            no_rise[k] = 0 if beta[k] < upper[k] else np.inf
            no_fall[k] = 0 if beta[k] > lower[k] else np.inf
    return max_steps
