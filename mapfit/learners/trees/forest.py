"""Random forests (Breiman, 2001), of scikit-learn's trees.

Where the rows fit each worker there is one chunk, and tasks share out the trees, which loses
nothing. Otherwise each chunk grows its share of the trees. A tree's seed is its number, so the
result does not depend on the shards or the engine.
"""

import functools
from dataclasses import KW_ONLY
from typing import ClassVar

from mapfit.core.errors import InputError
from mapfit.core.rounds import Round
from mapfit.driver.job import Job
from mapfit.learners.base import Classifier, FitResult, Probabilistic, Regressor
from mapfit.learners.chunking import Chunked
from mapfit.learners.parameters import COUNT, NONE, Rule, estimator, number, one_of, seed
from mapfit.mappers import ensemble_members
from mapfit.models.trees import Trees
from mapfit.reducers import concatenate


@estimator
class _Forest(Chunked):
    """The parameters are scikit-learn's. See `Chunked` for the chunks."""

    _rules: ClassVar[dict[str, Rule]] = {
        "n_estimators": COUNT,
        "max_depth": COUNT | NONE,
        "min_samples_leaf": COUNT,
        "max_features": COUNT | number(above=0, most=1) | one_of("sqrt", "log2", None),
    }
    n_estimators: int = 100
    _: KW_ONLY
    max_depth: int | None = None
    min_samples_leaf: int = 1
    max_features: float | str | None = "sqrt"

    def _fit(self, job: Job) -> FitResult:
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        chunks, classes = self._chunks(job), len(job.profile.class_rows)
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
        settings = {
            name: getattr(self, name) for name in ("max_depth", "min_samples_leaf", "max_features")
        }
        tree = (DecisionTreeClassifier if classes else DecisionTreeRegressor)(**settings)
        mapper = functools.partial(
            ensemble_members.grow, tree, max(classes, 1), seed(self.random_state)
        )
        growing = Round(mapper, concatenate)
        wave = at_once if self.memory_mb else stride
        grown: dict[int, Trees] = {}
        for at in range(0, stride, wave):
            grown.update(job.session.run(growing, tasks[at : at + wave], "growing trees") or ())
        trees = Trees.joined([grown[number] for number in sorted(grown)])
        return FitResult(trees, 0.0, None, {"chunks": len(chunks)})


class RandomForestClassifier(Probabilistic, Classifier, _Forest):
    __doc__ = _Forest.__doc__


@estimator
class RandomForestRegressor(Regressor, _Forest):
    __doc__ = _Forest.__doc__
    _: KW_ONLY
    max_features: float | str | None = 1.0
