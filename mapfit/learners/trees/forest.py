"""Random forests (Breiman, 2001), of scikit-learn's trees.

Where the rows fit each worker there is one chunk, and tasks share out the trees, which loses
nothing. Otherwise each chunk grows its share of the trees. A tree's seed is its number, so the
result does not depend on the shards or the engine.
"""

import functools
from dataclasses import KW_ONLY
from typing import ClassVar

import numpy as np

from mapfit.core.errors import InputError
from mapfit.core.rounds import Round
from mapfit.driver.job import Job
from mapfit.learners.base import FitResult, Probabilistic, Regressor, WeightedClassifier
from mapfit.learners.chunking import Chunked
from mapfit.learners.parameters import COUNT, NONE, Rule, estimator, number, one_of, seed
from mapfit.mappers import ensemble_members
from mapfit.models.trees import Trees
from mapfit.reducers import concatenate


@estimator
class _Forest(Chunked):
    """A random forest.

    Parameters
    ----------
    n_estimators : int
        The number of trees.
    max_depth : int
        The most splits above a leaf. None is no limit.
    min_samples_split : int or float
        The fewest rows that a node needs to be split, or their share of the chunk.
    min_samples_leaf : int
        The fewest rows in a leaf.
    max_features : int, float, "sqrt" or "log2"
        How many features a split chooses from, or their share. None is all.
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "n_estimators": COUNT,
        "max_depth": COUNT | NONE,
        "min_samples_split": number(2, whole=True) | number(above=0, most=1.0),
        "min_samples_leaf": COUNT,
        "max_features": COUNT | number(above=0, most=1) | one_of("sqrt", "log2", None),
    }
    n_estimators: int = 100
    _: KW_ONLY
    max_depth: int | None = None
    min_samples_split: float = 2
    min_samples_leaf: int = 1
    max_features: float | str | None = "sqrt"

    def _factors(self, job: Job) -> np.ndarray | None:
        return None

    def _fit(self, job: Job) -> FitResult:
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        chunks = self._chunks(job)
        if len(chunks) > self.n_estimators:
            raise InputError(
                f"{len(chunks)} chunks need at least as many trees: raise n_estimators"
            )
        at_once = min(
            job.session.workers.slots, self._at_once(job, len(chunks)) or self.n_estimators
        )
        stride = min(
            len(chunks) * max(1, at_once // len(chunks)),
            self.n_estimators // len(chunks) * len(chunks),
        )
        tasks = [
            (chunks[first % len(chunks)], range(first, self.n_estimators, stride))
            for first in range(stride)
        ]
        names = ("max_depth", "min_samples_split", "min_samples_leaf", "max_features")
        factors = self._factors(job)
        kind = DecisionTreeRegressor if factors is None else DecisionTreeClassifier
        tree = kind(**{name: getattr(self, name) for name in names})
        mapper = functools.partial(ensemble_members.grow, tree, factors, seed(self.random_state))
        growing = Round(mapper, concatenate)
        wave = at_once if self.memory_mb else stride
        grown: dict[int, Trees] = {}
        for at in range(0, stride, wave):
            grown.update(job.session.run(growing, tasks[at : at + wave], "growing trees") or ())
        trees = Trees.joined([grown[number] for number in sorted(grown)])
        return FitResult(trees, 0.0, None, {"chunks": len(chunks)})


@estimator
class RandomForestClassifier(Probabilistic, WeightedClassifier, _Forest):
    """A random forest that averages its trees' shares of the classes.

    Examples
    --------
    >>> X, y = [[0], [1], [4], [5]], ["low", "low", "high", "high"]
    >>> mapfit.RandomForestClassifier().fit(X, y).predict([[0.5], [4.5]]).tolist()
    ['low', 'high']
    """

    def _factors(self, job: Job) -> np.ndarray:
        totals = job.profile.totals
        return (
            self._class_factors(job, totals) if self.class_weight else np.ones(len(totals.classes))
        )


@estimator
class RandomForestRegressor(Regressor, _Forest):
    """A random forest that averages its trees' predictions.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> mapfit.RandomForestRegressor().fit(X, y).predict([[4]]).round(0).tolist()
    [6.0]
    """

    _: KW_ONLY
    max_features: float | str | None = 1.0
