"""A search's candidates, each as a list of stages that can be compared with another's."""

from dataclasses import dataclass
from typing import Any

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from mapfit.engines import Session
from mapfit.learners.base import Estimator
from mapfit.tuning.fingerprint import fingerprint
from mapfit.tuning.vectorizers import split_counting


@dataclass(frozen=True, eq=False)
class Candidate:
    number: int
    stages: list[Any]
    """Unfitted: the steps, then the estimator."""
    keys: list[str]
    """Stages with equal keys, after equal steps, give the same fit."""
    options: dict[str, Any]
    """How its rows are read."""

    @classmethod
    def of(cls, number: int, estimator: Any, options: dict[str, Any]) -> "Candidate":
        stages = [part for stage in stages_of(estimator) for part in split_counting(stage)]
        keys = [
            fingerprint((type(stage), stage.get_params(deep=False) | {"engine": None}))
            for stage in stages
        ]
        return cls(number, stages, keys, options)


def is_builtin(stage: Any) -> bool:
    """Whether it is exactly one of mapfit's estimators. A subclass may override any method, so a
    search uses it as it does another library's estimator, through `fit` and the scorer."""
    return isinstance(stage, Estimator) and type(stage).__module__.startswith("mapfit.")


def unfitted(stage: Any, engine: Session | None) -> Any:
    """A fresh copy, which runs on this engine if it takes one."""
    copy = clone(stage)
    if isinstance(copy, Estimator):
        copy.engine = engine
    return copy


def stages_of(estimator: Any) -> list[Any]:
    """Nested pipelines are flattened. A subclass of `Pipeline` has its own `fit`, and stays
    whole."""
    if type(estimator) is Pipeline:
        return [stage for _, step in estimator.steps for stage in stages_of(step)]
    return [] if estimator is None or isinstance(estimator, str) else [estimator]
