"""Scoring fitted candidates on their test rows. Higher is always better."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import check_scoring, get_scorer_names

from mapfit.core.block import Block
from mapfit.core.errors import InputError
from mapfit.core.rounds import fold
from mapfit.data.dataset import Dataset
from mapfit.data.shard import Shard
from mapfit.driver import inputs
from mapfit.driver.job import Job
from mapfit.engines import session
from mapfit.learners.base import Classifier, Estimator, Regressor
from mapfit.learners.batched_fit import Trained, attempt
from mapfit.mappers import scoring
from mapfit.metrics import ALL_METRICS, LOWER_IS_BETTER
from mapfit.metrics.classification import Confusion, Ranking
from mapfit.metrics.regression import Errors
from mapfit.models.model import Model
from mapfit.reducers import add
from mapfit.tuning.candidates import Candidate
from mapfit.tuning.results import Outcome

SCORERS = {name if name not in LOWER_IS_BETTER else f"neg_{name}": name for name in ALL_METRICS} | {
    "roc_auc": "auc",
    "matthews_corrcoef": "mcc",
    "neg_root_mean_squared_error": "rmse",
    "neg_mean_squared_error": "mse",
    "neg_mean_absolute_error": "mae",
}
"""The metrics that are sums over rows, by their scorers' names in scikit-learn and in mapfit."""
OWN_SCORE = {"classify": "accuracy", "regress": "r2", "unsupervised": "distortion"}
BINS = 1 << 14
"""AUC is exact for this many test rows. With more, binning changes it by about a millionth."""

Trial = tuple[int, int, Trained]
"""A candidate's number, a split's number, and the candidate as fitted on that split."""
Sums = dict[str, Any]


def outcomes(
    group: Sequence[Candidate], split: int, fits: list[Trained], score: Callable[[Any], list[float]]
) -> list[Outcome]:
    """Score each candidate's fit on a split, one at a time."""
    trials = [(candidate.number, split, fit) for candidate, fit in zip(group, fits, strict=True)]
    return _outcomes(trials, lambda fitted: [attempt(score, fit.estimator) for *_, fit in fitted])


def _outcomes(trials: Sequence[Trial], score: Callable[[list[Trial]], list[Any]]) -> list[Outcome]:
    """`score` gets the trials whose fit succeeded, and gives scores or an exception for each."""
    began = time.perf_counter()
    fitted = [trial for trial in trials if not isinstance(trial[2].estimator, Exception)]
    scored = iter(score(fitted) if fitted else ())
    seconds = (time.perf_counter() - began) / max(len(fitted), 1)

    def outcome(candidate: int, split: int, trained: Trained) -> Outcome:
        scores = trained.estimator if isinstance(trained.estimator, Exception) else next(scored)
        if isinstance(scores, Exception):
            return Outcome.failed(candidate, split, scores)
        converged = bool(getattr(trained.estimator, "converged_", True))
        return Outcome(candidate, split, scores, trained.seconds, seconds, None, converged)

    return [outcome(*trial) for trial in trials]


def metric_of(scorer: Any, estimator: Any, is_data_set: bool) -> str | None:
    """The metric that a scorer stands for, if it is one. None is the estimator's own `score`."""
    if scorer is not None or not isinstance(estimator, Estimator):
        return SCORERS.get(scorer) if isinstance(scorer, str) else None
    is_usual = getattr(type(estimator), "score", None) in (Classifier.score, Regressor.score)
    return OWN_SCORE[estimator.data_needs().task] if is_usual or is_data_set else None


def array_scorer(scorer: Any, estimator: Any, beta: float) -> Callable[..., float]:
    """scikit-learn's scorer, or one like it for a name that only mapfit knows."""
    if not isinstance(scorer, str) or scorer not in SCORERS or scorer in get_scorer_names():
        return check_scoring(estimator, scorer)
    score = Metrics([SCORERS[scorer]], beta).of_estimator
    return lambda fitted, X, y=None, sample_weight=None: score(fitted, X, y, sample_weight)[0]


@dataclass(frozen=True)
class _Failure:
    """Stands in a round's result for the sums of a model that could not predict."""

    error: Exception

    def merge(self, other: "_Failure") -> "_Failure":
        return self


@dataclass(frozen=True)
class Metrics:
    names: Sequence[str]
    """Some of the values of `SCORERS`."""
    beta: float
    is_own_score: bool = False
    """Whether the one metric stands for the estimator's `score`, which a subclass may replace."""

    def on_shards(
        self, job: Job, trials: Sequence[Trial], cells: Sequence[Any] = ()
    ) -> list[Outcome]:
        """In one round. `cells` has each split's test cells; without it, all rows are tested."""

        def score(fitted: list[Trial]) -> list[Any]:
            tests = [(fit.estimator.model_, cells[k] if cells else None) for _, k, fit in fitted]
            mapper = functools.partial(self._map, tests)
            totals = job.run(mapper, name=f"scoring {len(tests)} models")
            return [attempt(self._scores, total) for total in totals or [{}] * len(tests)]

        return _outcomes(trials, score)

    def of_model(self, model: Model, rows: Block) -> list[float]:
        return self._scores(self._model_sums(model, rows))

    def of_estimator(
        self, estimator: Any, X: Any, y: Any = None, weight: Any = None, rows: Any = slice(None)
    ) -> list[float]:
        """By the estimator's own methods. `y` and `weight` are those of these `rows` of X."""
        if self.is_own_score and not estimator.score.__module__.startswith("mapfit."):
            return [float(estimator.score(X))]
        if "distortion" in self.names:
            with session() as current:
                data = X if isinstance(X, Dataset) else inputs.as_dataset(current, X, None, weight)
            return [-estimator.evaluate(data)["distortion"]]

        def predict() -> np.ndarray:
            return _class_numbers(estimator, np.ravel(estimator.predict(X))[rows])

        def margins() -> np.ndarray:
            if hasattr(estimator, "decision_function"):
                return estimator.decision_function(X)[rows]
            return proba()[:, 1]

        def proba() -> np.ndarray:
            return estimator.predict_proba(X)[rows]

        y = _class_numbers(estimator, np.ravel(y))
        weight = np.ones(len(y)) if weight is None else np.asarray(weight, float)
        n_classes = len(getattr(estimator, "classes_", ()))
        return self._scores(self._sums(y, weight, n_classes, y[0], predict, margins, proba))

    def _map(self, tests: Sequence[tuple[Model, Any]], shard: Shard) -> list[Sums] | None:
        def sums(model: Model, cells: Any, block: Block) -> Sums:
            if cells is not None and block.cell not in cells:
                return {}
            result = attempt(self._model_sums, model, block)
            return {"failure": _Failure(result)} if isinstance(result, Exception) else result

        return fold(add, ([sums(*test, block) for test in tests] for block in shard))

    def _model_sums(self, model: Model, rows: Block) -> Sums:
        if model.task in ("cluster", "transform"):
            return {"distortion": scoring.distortion(model, rows.X, rows.weight)}
        scores = model.predictor.scores(rows.X)
        return self._sums(
            rows.y,
            rows.weight,
            0 if model.encoding.classes is None else len(model.encoding.classes),
            model.guess,
            lambda: model.decide(scores),
            lambda: scoring.margins(scores),
            lambda: model.proba(scores) if model.has_proba else None,
        )

    def _sums(
        self,
        y: np.ndarray,
        weight: np.ndarray,
        n_classes: int,
        guess: float,
        predict: Callable[[], Any],
        margins: Callable[[], Any],
        proba: Callable[[], Any],
    ) -> Sums:
        """Of the three kinds of prediction, only those that the metrics need are computed."""
        if not n_classes:
            return {"errors": Errors.of(y, predict(), weight, guess)}
        sums: Sums = {}
        if "auc" in self.names and n_classes == 2:
            sums["ranking"] = Ranking.of(y, margins(), weight, BINS)
        if not sums or set(self.names) != {"auc"}:
            probabilities = proba() if "log_loss" in self.names else None
            sums["confusion"] = Confusion.of(y, predict(), weight, n_classes, probabilities)
        return sums

    def _scores(self, total: Sums) -> list[float]:
        if not total:
            raise InputError("a fold has no test rows: use fewer folds")
        if "failure" in total:
            raise total["failure"].error
        report: dict[str, Any] = {}
        for part in total.values():
            if isinstance(part, Confusion):
                report |= part.report(list(range(part.counts.shape[1])), 0, self.beta)
            else:
                report |= part.report()
        report["mse"] = report.get("rmse", np.nan) ** 2
        signs = (-1 if name in {*LOWER_IS_BETTER, "mse"} else 1 for name in self.names)
        values = (np.nan if report.get(name) is None else report[name] for name in self.names)
        return [sign * float(value) for sign, value in zip(signs, values, strict=True)]


def _class_numbers(estimator: Any, labels: np.ndarray) -> np.ndarray:
    """Each label's place in `classes_`, or -1. A regressor's labels stay as they are."""
    if not hasattr(estimator, "classes_"):
        return labels
    matches = labels[:, None] == estimator.classes_
    return np.where(matches.any(axis=1), matches.argmax(axis=1), -1)
