"""What a linear fit minimises, and in which coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mapfit.core.plain import plain
from mapfit.solvers.glm import hessian
from mapfit.solvers.glm.losses import Loss
from mapfit.solvers.glm.standardisation import Standardisation


@plain("glm_objective")
@dataclass(frozen=True)
class Objective:
    loss: Loss
    penalty: float
    frame: Standardisation
    is_free: np.ndarray
    """Which coefficients may move: not those of constant columns, nor an unwanted intercept."""
    reach: np.ndarray
    """The range of each standardised feature: how far a unit step can move a score."""
    origin: np.ndarray
    """Each feature's value that is nearest to zero, which no outlier can move far."""
    class_weight: np.ndarray | None = None
    cells: Sequence[int] | None = None
    intercept_penalty: float = 0.0
    """As in LIBLINEAR. The frame must not be centred."""

    @property
    def ridge(self) -> np.ndarray:
        """The penalty's curvature along each standardised coefficient."""
        return np.append(self.penalty / self.frame.scale**2, self.intercept_penalty)

    def hessian(self, grams: np.ndarray) -> np.ndarray:
        """The loss's Hessian over the flattened coefficients."""
        return hessian.assemble(grams, self.loss.outputs)
