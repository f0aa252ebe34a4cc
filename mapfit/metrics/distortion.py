"""An unsupervised model's mean squared error: k-means' inertia, or PCA's residual, per row."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Distortion:
    weight: float
    squared: float
    """The weighted sum of each row's squared distance from its centre, or from its projection."""
    sizes: np.ndarray | None
    """The weight of each cluster."""

    def report(self) -> dict[str, Any]:
        sizes = {} if self.sizes is None else {"sizes": self.sizes.tolist()}
        return {"distortion": float(self.squared / self.weight), **sizes}
