"""Grid and random search, with scikit-learn's interface. See docs/tuning.md."""

import logging
import re
import time
from dataclasses import KW_ONLY, replace
from typing import Any, Self

import joblib
import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import check_scoring
from sklearn.model_selection import ParameterGrid, ParameterSampler, check_cv
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from mapfit.core.errors import InputError
from mapfit.data.columns import Task
from mapfit.data.dataset import Dataset
from mapfit.engines import EngineLike, Session, session
from mapfit.learners import checkpoint, inputs
from mapfit.learners.alchemy import AlchemyClassifier, AlchemyRegressor
from mapfit.learners.base import Estimator
from mapfit.learners.parameters import estimator, seed
from mapfit.mappers.members import last_step
from mapfit.tuning import folds, results, serial
from mapfit.tuning.folds import Folds
from mapfit.tuning.scorers import SCORERS, as_sums
from mapfit.tuning.sharded import Sharded
from mapfit.tuning.together import attempt
from mapfit.tuning.tree import (
    DATA,
    DATA_OPTIONS,
    Candidate,
    Outcome,
    Unit,
    configured,
    data_options,
    stages_of,
)

log = logging.getLogger("mapfit")


def _delegated(name: str) -> Any:
    def exists(search: "_Search") -> bool:
        return bool(search.refit) and hasattr(
            vars(search).get("best_estimator_", search.estimator), name
        )

    def method(self: "_Search", X: Any) -> Any:
        return getattr(self._best, name)(X)

    method.__name__ = name
    return available_if(exists)(method)


@estimator
class _Search(MetaEstimatorMixin, BaseEstimator):
    """For arrays, `cv` is whatever scikit-learn takes. For a data set it is a count or `Folds`.

    `parallelism` (or `n_jobs`) caps how many other estimators are fitted at once. A candidate that
    fails, or scores NaN, ranks last, and `cv_results_["error"]` says why. `beta` is that of
    `fbeta`.
    """

    estimator: Any
    _: KW_ONLY
    scoring: Any = None
    cv: Any = None
    refit: Any = True
    parallelism: int | None = None
    n_jobs: int | None = None
    beta: float = 1.0
    engine: EngineLike = None

    def _grid(self) -> list[dict[str, Any]]:
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None, *, groups: Any = None, sample_weight: Any = None) -> Self:
        grid, scorers = self._grid(), self._scorers()
        if self.parallelism is not None and self.parallelism < 1:
            raise InputError(f"parallelism must be at least 1, not {self.parallelism}")
        engine = self.engine or getattr(last_step(self.estimator)[1], "engine", None)
        with session(engine or ("spark" if inputs.is_spark_frame(X) else None)) as live:
            first, rows = len(live.rounds), self._rows(live, serial.Side(X, y, sample_weight))
            candidates, outcomes = self._candidates(grid, rows.X)
            units, splits = self._plan(live, candidates, list(scorers.values()), rows, groups)
            scoring = re.sub(r" at 0x\w+", "", repr((scorers, self.beta)))
            identity = joblib.hash(
                ([(one.keys, one.options) for one in candidates], scoring, splits)
            )
            outcomes += _run(live, units, identity, rows)
            self.n_rounds_ = len(live.rounds) - first
            self._choose(grid, list(scorers), outcomes)
            if self.refit:
                self._refit(live, rows)
        return self

    def _rows(self, live: Session, given: serial.Side) -> serial.Side:
        """As a data set, if they must be one. Its files are opened once, for all its jobs."""
        if isinstance(self.cv, Folds) or inputs.is_spark_frame(given.X):
            other: Task | None = None if given.y is None else "regress"
            task = "classify" if is_classifier(self.estimator) else other
            given = serial.Side(
                inputs.as_dataset(live, given.X, given.y, given.weight, task), None, None
            )
        return replace(given, X=given.X.opened()) if isinstance(given.X, Dataset) else given

    def _scorers(self) -> dict[str, Any]:
        if isinstance(self.scoring, list | tuple | set | dict):
            scorers = (
                self.scoring
                if isinstance(self.scoring, dict)
                else {name: name for name in self.scoring}
            )
            if self.refit and not callable(self.refit) and self.refit not in scorers:
                raise InputError("with several scorers, refit must name one of them, or be False")
            return scorers
        return {"score": self.scoring}

    def _configured(self, parameters: dict[str, Any], X: Any) -> Any:
        """On a data set, another library's estimator is the one member of an ensemble."""
        one = configured(self.estimator, parameters)
        if isinstance(X, Dataset) and not all(
            isinstance(stage, Estimator) for stage in stages_of(one)
        ):
            return (AlchemyClassifier if is_classifier(one) else AlchemyRegressor)(one)
        return one

    def _candidates(
        self, grid: list[dict[str, Any]], X: Any
    ) -> tuple[list[Candidate], list[Outcome]]:
        """Those that can be tried, and the failures of the others."""
        allowed = {DATA + name for name in DATA_OPTIONS if isinstance(X, Dataset)}
        candidates, failures = [], []
        for number, parameters in enumerate(grid):
            options = data_options(parameters)
            if unknown := {DATA + name for name in options} - allowed:
                raise InputError(
                    f"{min(unknown)} cannot be searched: with a data set,"
                    f" {', '.join(DATA + name for name in DATA_OPTIONS)} can"
                )
            stages = stages_of(self._configured(parameters, X))
            candidate = Candidate.of(number, stages, options)
            errors = [
                error
                for stage in stages
                if isinstance(stage, Estimator) and (error := attempt(stage.check_parameters))
            ]
            failures += [Outcome.failed(number, 0, error) for error in errors[:1]]
            candidates += [candidate] * (not errors)
        if not candidates:
            raise InputError(
                f"every candidate failed: {failures[0].error if failures else 'there is none'}"
            )
        return candidates, failures

    def _plan(
        self,
        live: Session,
        candidates: list[Candidate],
        scorers: list[Any],
        rows: serial.Side,
        groups: Any,
    ) -> tuple[list[Unit], Any]:
        """The work to do, and what identifies its rows and splits."""
        last, is_data_set = candidates[0].stages[-1], isinstance(rows.X, Dataset)
        stages = [stage for one in candidates for stage in one.stages]
        is_ours = all(isinstance(stage, Estimator) for stage in stages)
        metrics = as_sums(scorers, last, is_data_set) if is_ours else None
        cap = self.parallelism or (self.n_jobs if self.n_jobs and self.n_jobs > 0 else None)
        if is_data_set:
            if not metrics or groups is not None or not isinstance(self.cv, Folds | int | None):
                raise InputError(
                    "with a data set, cv is a count or mapfit.Folds, which names any groups, and"
                    f" scoring is one of {', '.join(SCORERS)}"
                )
            data = rows.X
        else:
            splitter = check_cv(self.cv, rows.y, classifier=is_classifier(self.estimator))
            pairs = list(splitter.split(rows.X, rows.y, groups))
            drawn = folds.of_indices(live, pairs, np.shape(rows.X)[0]) if metrics else None
            if not (metrics and drawn):
                self.n_splits_ = len(pairs)
                problem = serial.Arrays(rows, pairs, [check_scoring(last, one) for one in scorers])
                return serial.units(live, problem, candidates, cap), pairs
            table = getattr(last, "_table", lambda X: X)(rows.X)
            data = inputs.as_dataset(live, table, rows.y, rows.weight, last._task)
        for stage in stages:
            stage.set_params(engine=live)
        with last._job(data, None, None) as job:  # It lasts as long as the session.
            if is_data_set:
                asked = self.cv if isinstance(self.cv, Folds) else Folds(self.cv or 5)
                drawn = asked.draw(job, data)
        assert drawn is not None
        self.n_splits_ = len(drawn[1])
        units = Sharded(job, data, *drawn, metrics, self.beta, cap).units(candidates)
        return units, (job.identity, drawn[0].identity)

    def _choose(
        self, grid: list[dict[str, Any]], names: list[str], outcomes: list[Outcome]
    ) -> None:
        self.cv_results_ = table = results.tabulate(grid, names, self.n_splits_, outcomes)
        chosen = self.refit if self.refit in names else names[0]
        results.report_failures(table, chosen, outcomes)
        means = table[f"mean_test_{chosen}"]
        self.best_index_ = int(self.refit(table) if callable(self.refit) else np.nanargmax(means))
        self.best_params_, self.best_score_ = grid[self.best_index_], float(means[self.best_index_])

    def _refit(self, live: Session, rows: serial.Side) -> None:
        began, best = time.perf_counter(), self._configured(self.best_params_, rows.X)
        X = (
            replace(rows.X, **data_options(self.best_params_))
            if isinstance(rows.X, Dataset)
            else rows.X
        )
        own = [(stage, stage.engine) for stage in stages_of(best) if isinstance(stage, Estimator)]
        for stage, _ in own:
            stage.engine = live
        prefix = last_step(best)[0]
        best.fit(X, rows.y, **{prefix + name: value for name, value in rows.weights.items()})
        for stage, engine in own:
            stage.engine = engine or self.engine
        self.best_estimator_, self.refit_time_ = best, time.perf_counter() - began

    @property
    def _best(self) -> Any:
        if "best_estimator_" not in vars(self):
            raise NotFittedError(
                f"This {type(self).__name__} has no best estimator: call fit, with refit."
            )
        return self.best_estimator_

    predict, predict_proba, predict_log_proba = map(
        _delegated, ("predict", "predict_proba", "predict_log_proba")
    )
    decision_function, transform = map(_delegated, ("decision_function", "transform"))
    classes_ = property(lambda self: self._best.classes_)
    n_features_in_ = property(lambda self: self._best.n_features_in_)

    def score(self, X: Any, y: Any = None) -> float:
        """On arrays, by the scorer that chose the best; on a data set, by the estimator's own."""
        if isinstance(X, Dataset):
            return self._best.score(X)
        scorers = self._scorers()
        return check_scoring(self._best, scorers.get(self.refit, next(iter(scorers.values()))))(
            self._best, X, y
        )

    def __sklearn_tags__(self) -> Any:
        tags, theirs = super().__sklearn_tags__(), get_tags(self.estimator)
        kinds = ("estimator_type", "classifier_tags", "regressor_tags", "input_tags", "target_tags")
        return replace(tags, **{name: getattr(theirs, name) for name in kinds})


@estimator
class GridSearchCV(_Search):
    __doc__ = _Search.__doc__
    param_grid: Any

    def _grid(self) -> list[dict[str, Any]]:
        return list(ParameterGrid(self.param_grid))


@estimator
class RandomizedSearchCV(_Search):
    __doc__ = _Search.__doc__
    param_distributions: Any
    _: KW_ONLY
    n_iter: int = 10
    random_state: Any = None

    def _grid(self) -> list[dict[str, Any]]:
        return list(
            ParameterSampler(
                self.param_distributions, self.n_iter, random_state=seed(self.random_state)
            )
        )


def _run(live: Session, units: list[Unit], identity: str, rows: serial.Side) -> list[Outcome]:
    """The outcomes of all units, going on from where an earlier run of the same search stopped."""
    saved = checkpoint.Checkpoint(
        live,
        identity.encode(),
        lambda: joblib.hash([getattr(part, "memory", part) for part in vars(rows).values()]),
    )
    done: list[list[Outcome]] = saved.load() or []
    if done:
        log.warning("resuming the search after part %d of %d", len(done), len(units))
    for unit in units[len(done) :]:
        log.info("search: part %d of %d", len(done) + 1, len(units))
        done.append(unit())
        saved.offer(done)
    saved.remove()
    return [outcome for part in done for outcome in part]
