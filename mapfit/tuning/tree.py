"""Candidates as a tree of pipeline steps, and what becomes of each."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle
import joblib
import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.feature_extraction.text import CountVectorizer

from mapfit.core.plain import plain
from mapfit.learners.parameters import COUNT

DATA = "data__"
DATA_OPTIONS = ("scale", "text_mode", "vocabulary")


@plain("outcome")
@dataclass(frozen=True)
class Outcome:
    """Of one candidate on one split."""

    candidate: int
    split: int
    scores: list[float]
    fit_seconds: float = 0.0
    score_seconds: float = 0.0
    error: str | None = None
    converged: bool = True

    @classmethod
    def failed(cls, candidate: int, split: int, error: Exception) -> "Outcome":
        return cls(
            candidate, split, [], error=f"{type(error).__name__}: {' '.join(str(error).split())}"
        )


Unit = Callable[[], list[Outcome]]
"""Work that is done, or resumed, as a whole."""


@dataclass(frozen=True, eq=False)
class Candidate:
    number: int
    stages: list[Any]
    """Unfitted: the steps, then the estimator."""
    keys: list[str]
    """For each stage, what makes it the same as another."""
    options: dict[str, Any]
    """Of the data set."""

    @classmethod
    def of(cls, number: int, stages: list[Any], options: dict[str, Any]) -> "Candidate":
        stages = [part for stage in stages for part in _parts(stage)]
        return cls(number, stages, list(map(_key, stages)), options)


def configured(estimator: Any, parameters: dict[str, Any]) -> Any:
    own = {name: value for name, value in parameters.items() if not name.startswith(DATA)}
    return clone(estimator).set_params(**clone(own, safe=False))


def data_options(parameters: dict[str, Any]) -> dict[str, Any]:
    return {name[len(DATA) :]: value for name, value in parameters.items() if name.startswith(DATA)}


def stages_of(estimator: Any) -> list[Any]:
    """Nested pipelines are flattened."""
    if not hasattr(estimator, "steps"):
        return [] if estimator is None or isinstance(estimator, str) else [estimator]
    return [stage for _, step in estimator.steps for stage in stages_of(step)]


class MostUsed(TransformerMixin, BaseEstimator):
    """Keeps the columns of counts that a CountVectorizer's `max_features` would."""

    def __init__(self, limit: int) -> None:
        self.limit = limit

    def fit(self, X: Any, y: Any = None) -> "MostUsed":
        self.kept_ = np.sort(np.argsort(-np.ravel(X.sum(axis=0)))[: self.limit])
        return self

    def transform(self, X: Any) -> Any:
        return X[:, self.kept_]


def _parts(stage: Any) -> list[Any]:
    """Counting words is the same work for every size of vocabulary, so it is a step of its own."""
    if (
        type(stage) is CountVectorizer
        and stage.vocabulary is None
        and COUNT.allows(stage.max_features)
    ):
        return [clone(stage).set_params(max_features=None), MostUsed(stage.max_features)]
    return [stage]


def branches(
    candidates: Sequence[Candidate], depth: int
) -> tuple[list[Candidate], list[list[Candidate]]]:
    """Those whose estimator comes at this depth, and the others, grouped by their step there."""
    groups: dict[str | None, list[Candidate]] = {}
    for one in candidates:
        groups.setdefault(one.keys[depth] if depth < len(one.stages) - 1 else None, []).append(one)
    return groups.pop(None, []), list(groups.values())


def _key(stage: Any) -> str:
    """A hash of the values, not of how they are pickled. What only cloudpickle takes is hashed by
    that."""
    settings = {
        name: value for name, value in stage.get_params(deep=False).items() if name != "engine"
    }
    try:
        return joblib.hash((type(stage), settings))
    except pickle.PicklingError:
        return joblib.hash(cloudpickle.dumps((type(stage), settings)))
