"""Seeded choices of rows that depend only on a row's position in the input."""

from dataclasses import dataclass

import numpy as np

from mapfit.core.plain import plain

HOLD_OUT, CROSS_VALIDATION, THINNING = 1 << 64, 2 << 64, 3 << 64
"""Added to the seed for each of these uses, so that one seed draws other rows for each."""


def uniform_hash(position: np.ndarray, seed: int) -> np.ndarray:
    """A number in [0, 1) for each position, by the SplitMix64 mixing function."""
    start = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    mixed = start + position.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@plain("fold")
@dataclass(frozen=True)
class Fold:
    """The rows whose random number, from `uniform_hash`, falls in [start, stop)."""

    start: float
    stop: float
    seed: int = 0

    def holds(self, position: np.ndarray) -> np.ndarray:
        drawn = uniform_hash(position, self.seed)
        return (self.start <= drawn) & (drawn < self.stop)
