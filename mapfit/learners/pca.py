"""Principal components: the leading eigenvectors of the covariance matrix.

Up to a moderate width, one round sums that matrix. For wider data each round sends a block of
vectors, and gets back its product with the matrix. The result does not depend on the shards.
"""

import functools
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from mapfit.core.errors import InputError
from mapfit.core.plain import plain
from mapfit.core.rounds import Round
from mapfit.data.steps import Projection
from mapfit.driver.job import Job
from mapfit.learners.base import FitResult
from mapfit.learners.parameters import COUNT, FLAG, NONE, Rule, estimator, number, seed
from mapfit.learners.preprocessing import Transformer
from mapfit.mappers import sums
from mapfit.models.transformation import Transformation
from mapfit.reducers import add
from mapfit.solvers.eigen import BlockLanczos

FULL_WIDTH = 1_200
MOST_FULL = 8_000
NEAR_ZERO = 30
"""With no mean this many deviations from zero, the rows need not be centred one by one."""


@plain("lanczos_rounds")
@dataclass
class LanczosRounds:
    """Asks for each product with the scatter matrix about `mean` as a round."""

    lanczos: BlockLanczos
    mean: np.ndarray

    def ask(self) -> Round[Any] | None:
        if self.lanczos.status != "running":
            return None
        return Round(functools.partial(sums.scatter_times, self.mean, self.lanczos.block), add)

    def tell(self, product: np.ndarray) -> None:
        self.lanczos.tell(product)


@estimator
class PCA(Transformer):
    """Principal component analysis.

    Parameters
    ----------
    n_components : int or float
        A count, or the share of the variance to keep. None keeps all.
    whiten : bool
        Whether to scale the components to unit variance.
    tol : float
        The tolerance of block Lanczos, which finds a few components of over 1,200 columns.
    max_iter : int
        The most steps of block Lanczos.
    random_state : int or RandomState
        Seeds block Lanczos. None means 0.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The principal axes.
    n_components_ : int
        How many were kept.
    mean_ : ndarray of shape (n_features,)
        The features' means.
    explained_variance_ : ndarray of shape (n_components,)
        The variance along each axis.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Its share of the total variance.
    singular_values_ : ndarray of shape (n_components,)
        Those of the centred rows.

    Examples
    --------
    >>> mapfit.PCA(1).fit([[0, 0], [3, 4], [6, 8]]).components_.round(1).tolist()
    [[0.6, 0.8]]
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "n_components": COUNT | number(above=0, most=1) | NONE,
        "whiten": FLAG,
    }
    n_components: float | None = None
    _: KW_ONLY
    whiten: bool = False
    tol: float = 1e-5
    max_iter: int = 200
    random_state: Any = None

    def _fit(self, job: Job) -> FitResult:
        features = job.profile.features
        rows = job.profile.rows
        width = job.encoding.width
        is_count = COUNT.allows(self.n_components)
        count = int(self.n_components or 0) if is_count else min(rows, width)
        if count > min(rows, width):
            raise InputError(
                f"n_components={count} must be at most min(n_samples={rows}, n_features={width})"
            )
        trouble = None
        iterations = 1
        if is_count and width > FULL_WIDTH and 20 * count < width:
            solver = self._iterate(job, count)
            values, vectors, iterations = solver.values, solver.vectors, solver.iterations
            trouble = "it reached max_iter" if solver.status == "max_iter" else None
        else:
            values, vectors = _decompose(job)
        freedom = max(rows - 1, 1)
        total = features.variance.sum() * rows
        if not is_count and self.n_components:
            count = min(
                count, int(np.searchsorted(values.cumsum(), self.n_components * total, "right")) + 1
            )
        values = np.maximum(values[:count], 0)
        axes = np.ascontiguousarray(vectors[:, :count].T)
        axes *= np.sign(axes[np.arange(count), np.abs(axes).argmax(axis=1)])[:, None]
        step = Projection(features.mean, axes, values / freedom, total / freedom, bool(self.whiten))
        residual = max(total - values.sum(), 0.0)
        return FitResult(Transformation(step), residual, trouble, {"iterations": iterations})

    def _iterate(self, job: Job, count: int) -> BlockLanczos:
        start = BlockLanczos.start(
            job.encoding.width, count, self.tol, self.max_iter, seed(self.random_state)
        )
        return job.drive([LanczosRounds(start, job.profile.features.mean)])[0].lanczos

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The features whose components are `X`."""
        step = self._predictor.step
        return (
            np.asarray(X) * (np.sqrt(step.variance) if step.whiten else 1) @ step.axes + step.mean
        )

    @property
    def components_(self) -> np.ndarray:
        return self._predictor.step.axes

    @property
    def n_components_(self) -> int:
        return len(self.components_)

    @property
    def mean_(self) -> np.ndarray:
        return self._predictor.step.mean

    @property
    def explained_variance_(self) -> np.ndarray:
        return self._predictor.step.variance

    @property
    def explained_variance_ratio_(self) -> np.ndarray:
        return self.explained_variance_ / (self._predictor.step.total_variance or 1.0)

    @property
    def singular_values_(self) -> np.ndarray:
        return np.sqrt(self.explained_variance_ * (self._model.training["rows"] - 1))


def _decompose(job: Job) -> tuple[np.ndarray, np.ndarray]:
    """All eigenvalues and eigenvectors of the scatter matrix, the largest first."""
    features = job.profile.features
    if job.encoding.width > MOST_FULL:
        raise InputError(
            f"with over {MOST_FULL:,} features, n_components must be a count below a twentieth of"
            " them"
        )
    is_far = (features.mean**2 > NEAR_ZERO**2 * features.variance).any()
    pivot = features.mean * is_far
    scatter = job.run(functools.partial(sums.scatter, pivot), name="summing the covariance")
    values, vectors = np.linalg.eigh(
        scatter - job.profile.rows * np.outer(*[features.mean - pivot] * 2)
    )
    return values[::-1], vectors[:, ::-1]
