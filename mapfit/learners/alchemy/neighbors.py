"""k-nearest neighbours, as scikit-learn's estimators scaled by Software Alchemy."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar

from mapfit.learners.alchemy.estimators import ChunkEnsemble
from mapfit.learners.base import Classifier, Probabilistic, Regressor
from mapfit.learners.parameters import COUNT, Rule, estimator, one_of


@estimator
class _KNeighbors(ChunkEnsemble):
    """scikit-learn's nearest neighbours in each chunk. See `Chunked` for the chunks."""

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
        return super().fit(X, y)

    def _member(self) -> Any:
        from sklearn import neighbors

        return getattr(neighbors, type(self).__name__)(self.n_neighbors, weights=self.weights)


class KNeighborsClassifier(Probabilistic, Classifier, _KNeighbors):
    __doc__ = _KNeighbors.__doc__


class KNeighborsRegressor(Regressor, _KNeighbors):
    __doc__ = _KNeighbors.__doc__
