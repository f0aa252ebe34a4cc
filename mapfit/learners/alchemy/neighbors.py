"""k-nearest neighbours, as scikit-learn's estimators scaled by Software Alchemy."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar

from mapfit.learners.alchemy.estimators import ChunkEnsemble
from mapfit.learners.base import Classifier, Probabilistic, Regressor
from mapfit.learners.parameters import COUNT, Rule, estimator, one_of


@estimator
class _KNeighbors(ChunkEnsemble):
    """scikit-learn's nearest neighbours in each chunk.

    Parameters
    ----------
    n_neighbors : int
        How many neighbours each chunk finds, by Euclidean distance.
    weights : {"uniform", "distance"}
        Whether neighbours count equally, or by the inverse of their distance.
    """

    _table_scale = "standard"
    _rules: ClassVar[dict[str, Rule]] = {
        "n_neighbors": COUNT,
        "weights": one_of("uniform", "distance"),
    }
    combine = "auto"
    n_neighbors: int = 5
    _: KW_ONLY
    weights: str = "uniform"

    def fit(self, X: Any, y: Any = None) -> Any:  # type: ignore[override]
        """Fit to the rows `X` and their labels `y`. Rows have no weights."""
        return super().fit(X, y)

    def _member(self) -> Any:
        from sklearn import neighbors

        return getattr(neighbors, type(self).__name__)(self.n_neighbors, weights=self.weights)


@estimator
class KNeighborsClassifier(Probabilistic, Classifier, _KNeighbors):
    """The commonest class among the nearest rows.

    Examples
    --------
    >>> X, y = [[0], [1], [4], [5]], ["low", "low", "high", "high"]
    >>> mapfit.KNeighborsClassifier(1).fit(X, y).predict([[0.5], [4.5]]).tolist()
    ['low', 'high']
    """


@estimator
class KNeighborsRegressor(Regressor, _KNeighbors):
    """The mean label of the nearest rows.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> mapfit.KNeighborsRegressor(2).fit(X, y).predict([[4]]).round(1).tolist()
    [6.0]
    """
