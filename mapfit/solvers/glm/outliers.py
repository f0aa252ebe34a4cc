"""A test of the optimum that extreme cells, such as a placeholder of 99999999, cannot fool.

Such a cell holds nearly all of its column's curvature until its row's loss vanishes, so steps along
that column are tiny and promise nothing, however far the optimum is. The gradient still shows the
truth: at the optimum, its terms over the rows cancel. So each entry is compared with the sum of its
terms' absolute values, which is the componentwise backward error.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from mapfit.core.block import Matrix
from mapfit.core.jit import reordered
from mapfit.core.matmul import rmatmul
from mapfit.core.plain import plain
from mapfit.solvers.descent import Descent
from mapfit.solvers.glm.losses import Squared
from mapfit.solvers.glm.objective import Objective

EXTREME = 1e3
"""A column has outliers if its range is this many times its typical value."""
BACKWARD_ERROR = 100
"""In a column with outliers, the gradient's terms must cancel to within this many times `tol`."""
SCORE_ROUNDING = 1e-14
DRIFT = 10
"""A centre or a curvature that is off by this factor is replaced."""


@plain("gradient_magnitudes")
@dataclass(frozen=True)
class Magnitudes:
    """Sums over rows, each (width, outputs). x is a raw cell's distance from its origin."""

    absolute: np.ndarray
    """The sum of |slope * x|."""
    support: np.ndarray
    """The sum of |slope| over the rows where x is not zero."""

    @classmethod
    def of(cls, X: Matrix, origin: np.ndarray, slopes: np.ndarray) -> "Magnitudes":
        slopes = np.abs(slopes)
        if sparse.issparse(X):
            cells = np.abs(X.data - origin[X.indices] if origin.any() else X.data)
            absolute = rmatmul(X, slopes, cells)
            return cls(absolute, rmatmul(X, slopes, np.sign(cells, out=cells)))
        absolute, support = np.zeros((2, X.shape[1], slopes.shape[1]))
        if slopes.shape[1] == 1 and X.flags.c_contiguous:
            _add_magnitudes(X, origin, slopes[:, 0], absolute[:, 0], support[:, 0])
            return cls(absolute, support)
        step = max(64, 2**15 // max(X.shape[1], 1))  # These rows stay in the processor's cache.
        for rows in (slice(at, at + step) for at in range(0, len(X), step)):
            cells = X[rows] - origin
            absolute += np.abs(cells, out=cells).T @ slopes[rows]
            support += np.not_equal(cells, 0, out=cells).T @ slopes[rows]
        return cls(absolute, support)

    @cached_property
    def typical(self) -> np.ndarray:
        """The mean non-zero |x|, weighted by |slope|. It is 0 where no row has a slope."""
        return np.asarray(self.absolute / np.maximum(self.support, 1e-300))


@reordered
def _add_magnitudes(
    X: np.ndarray, origin: np.ndarray, slopes: np.ndarray, absolute: np.ndarray, support: np.ndarray
) -> None:
    """For one output, a single pass over the rows is quicker than matrix products."""
    for row in range(X.shape[0]):
        slope = slopes[row]
        for column in range(X.shape[1]):
            cell = abs(X[row, column] - origin[column])
            absolute[column] += slope * cell
            support[column] += slope if cell != 0 else 0.0


@dataclass(frozen=True)
class Diagnosis:
    """What the magnitudes say about a point that the solver has accepted."""

    objective: Objective
    descent: Descent
    point: np.ndarray
    loss_gradient: np.ndarray
    """By the raw coefficients."""
    magnitudes: Magnitudes

    @cached_property
    def is_extreme(self) -> np.ndarray:
        """The coefficients whose columns hold outliers that have little or no slope."""
        ranges = self.objective.reach[:-1] * self.objective.frame.scale
        return np.asarray(ranges[:, None] > EXTREME * self.magnitudes.typical)

    @cached_property
    def residual(self) -> np.ndarray:
        """The size of the objective's shortest subgradient, in the units of the magnitudes."""
        objective = self.objective
        about_origin = replace(objective.frame, centre=objective.origin)
        gradient = about_origin.gradient(self.loss_gradient)
        gradient += objective.ridge[:, None] * self.point
        # A penalised intercept is that of the raw columns.
        shift = objective.origin / objective.frame.scale
        intercept = self.descent.steepest(self.point, gradient)[-1] - self.loss_gradient[-1]
        gradient[:-1] -= np.outer(shift, intercept)
        steepest = self.descent.steepest(self.point, gradient) * objective.is_free[:, None]
        return np.asarray(np.abs(steepest[:-1]) * objective.frame.scale[:, None])

    @property
    def penalty_scale(self) -> float:
        """Against the penalty's curvature alone, a gradient well under this gains little."""
        return float(np.sqrt(self.objective.penalty * self.descent.unit))

    def is_optimal(self, diagonal: np.ndarray | None = None) -> bool:
        """Whether the gradient's terms cancel in every column that has outliers.

        Given the Hessian's `diagonal`, what rounding the coefficients would cause is allowed too.
        """
        objective = self.objective
        descent = self.descent
        allowed = BACKWARD_ERROR * descent.tol * (self.magnitudes.absolute + self.penalty_scale)
        fails = (self.residual > allowed) & self.is_extreme
        # Rounding in two columns could hide a slope along their difference.
        if diagonal is not None and fails.any(axis=1).sum() == 1:
            per_score = objective.frame.scale / np.maximum(objective.reach[:-1], 1e-100)
            if isinstance(objective.loss, Squared):  # Its scores have the label's units.
                per_score *= abs(self.point[-1, 0]) + np.sqrt(descent.unit / diagonal[-1, 0])
            allowed += SCORE_ROUNDING * diagonal[:-1] * per_score[:, None]
        return bool((self.residual <= allowed)[self.is_extreme].all())

    def is_reusable(self) -> bool:
        """Whether the magnitudes will hold at the optimum: no outlier's fading term swells them."""
        is_cancelled = self.residual <= 0.3 * (self.magnitudes.absolute + self.penalty_scale)
        if self.descent.distance < 1e-3:
            is_cancelled |= ~self.is_extreme
        return bool(is_cancelled.all())

    def is_badly_scaled(self) -> bool:
        """Whether outliers have set the scale of a column, under a loss that saturates."""
        if isinstance(self.objective.loss, Squared):
            return False
        typical = self.magnitudes.typical
        is_dwarfed = self.objective.frame.scale[:, None] > 100 * typical
        has_weight = self.magnitudes.absolute > self.penalty_scale
        return bool((self.is_extreme & is_dwarfed & has_weight).any())

    def better_centre(self, moment: np.ndarray) -> np.ndarray | None:
        """The mean of the rows that still have a slope, if outliers pulled the centre from it."""
        centre = self.objective.frame.centre
        mean = moment[:-1] / max(moment[-1], 1e-300)
        is_off = np.abs(centre - mean) > DRIFT * self.magnitudes.typical.max(axis=1)
        is_off &= self.is_extreme.any(axis=1) & (centre != 0)
        return np.where(is_off, mean, centre) if is_off.any() else None


def has_drifted(old: np.ndarray, new: np.ndarray) -> bool:
    return bool(((new > DRIFT * old) | (old > DRIFT * new)).any())
