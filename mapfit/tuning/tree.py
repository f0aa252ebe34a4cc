"""Candidates as a tree of pipeline steps, and what becomes of each."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle
import joblib
from sklearn.base import clone

from mapfit.core.plain import plain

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
        return cls(number, stages, list(map(_key, stages)), options)


def configured(estimator: Any, parameters: dict[str, Any]) -> Any:
    own = {name: value for name, value in parameters.items() if not name.startswith(DATA)}
    return clone(estimator).set_params(**clone(own, safe=False))


def stages_of(estimator: Any) -> list[Any]:
    """Nested pipelines are flattened."""
    if not hasattr(estimator, "steps"):
        return [] if estimator is None or isinstance(estimator, str) else [estimator]
    return [stage for _, step in estimator.steps for stage in stages_of(step)]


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
