"""Errors of predicted numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Errors:
    weight: float
    absolute: float
    squared: float
    offset: float
    spread: float
    """`offset` sums the target minus a constant guess, and `spread` the square of that."""

    @classmethod
    def of(cls, y: np.ndarray, predicted: np.ndarray, weight: np.ndarray, guess: float) -> "Errors":
        error = predicted - y
        offset = y - guess
        errors = weight @ np.abs(error), weight @ error**2
        return cls(weight.sum(), *errors, weight @ offset, weight @ offset**2)

    def report(self) -> dict[str, Any]:
        variation = self.spread - self.offset**2 / self.weight
        return {
            "rmse": float(np.sqrt(self.squared / self.weight)),
            "mae": float(self.absolute / self.weight),
            "r2": float(1 - self.squared / variation) if variation > 1e-14 * self.spread else None,
            "baseline": {"rmse": float(np.sqrt(self.spread / self.weight))},
        }
