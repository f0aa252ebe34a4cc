"""Federated averaging (McMahan et al., 2017), guarded by the held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

SLACK = 1.02
"""A mean is spoilt if its loss is this many times that of its better members."""


@dataclass(frozen=True)
class Update:
    weights: np.ndarray
    rows: int
    loss: float


def average(
    updates: Sequence[Update], loss_of: Callable[[np.ndarray], float]
) -> tuple[Update, int]:
    """The mean, weighted by rows, and how many updates are in it.

    Networks that set out from common weights average into one about as good as any of them. If
    the mean is not, some did not. Then they join best first, each only if it does no harm.
    """

    def mean(some: Sequence[Update]) -> Update:
        rows = [one.rows for one in some]
        weights = np.average([one.weights for one in some], 0, rows).astype(np.float32)
        return Update(weights, sum(rows), loss_of(weights))

    ranked, whole = sorted(updates, key=lambda one: one.loss), mean(updates)
    if whole.loss <= SLACK * ranked[(len(ranked) - 1) // 2].loss:
        return whole, len(updates)
    kept, best = ranked[:1], ranked[0]
    for update in ranked[1:]:
        if (trial := mean([*kept, update])).loss <= SLACK * min(best.loss, ranked[0].loss):
            kept, best = [*kept, update], trial
    return best, len(kept)
