"""Federated averaging (McMahan et al., 2017), guarded by the held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

SLACK = 1.02
"""A mean is rejected if its loss is more than this many times that of its better members."""


@dataclass(frozen=True)
class Update:
    weights: np.ndarray
    rows: int
    loss: float


def average(
    updates: Sequence[Update], loss_of: Callable[[np.ndarray], float]
) -> tuple[Update, int]:
    """The mean, weighted by rows, and how many updates are in it.

    The mean of networks that start from the same weights is about as good as any of them. If it is
    worse, the updates are added one by one, best first, and those that do harm are left out.
    """

    def mean(members: Sequence[Update]) -> Update:
        rows = [update.rows for update in members]
        weights = np.average([update.weights for update in members], 0, rows).astype(np.float32)
        return Update(weights, sum(rows), loss_of(weights))

    ranked = sorted(updates, key=lambda update: update.loss)
    of_all = mean(updates)
    if of_all.loss <= SLACK * ranked[(len(ranked) - 1) // 2].loss:
        return of_all, len(updates)
    best = ranked[0]
    kept = [best]
    for update in ranked[1:]:
        if (trial := mean([*kept, update])).loss <= SLACK * min(best.loss, ranked[0].loss):
            kept.append(update)
            best = trial
    return best, len(kept)
