"""Grid and random search, with scikit-learn's interface. See docs/tuning.md."""

import logging
import re
import time
import warnings
from contextlib import ExitStack
from dataclasses import KW_ONLY, replace
from typing import Any, Self

import joblib
import numpy as np
from scipy import stats
from sklearn.base import BaseEstimator, MetaEstimatorMixin, is_classifier
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning, NotFittedError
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
from mapfit.tuning import folds, serial
from mapfit.tuning.folds import Folds
from mapfit.tuning.scorers import SCORERS
from mapfit.tuning.sharded import Sharded, Unit
from mapfit.tuning.together import attempt
from mapfit.tuning.tree import DATA, DATA_OPTIONS, Candidate, Outcome, configured, stages_of

log = logging.getLogger("mapfit")

DEFAULT_METRIC = {"classify": "accuracy", "regress": "r2", "unsupervised": "distortion"}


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
        engine = (
            self.engine
            or getattr(last_step(self.estimator)[1], "engine", None)
            or ("spark" if inputs.is_spark_frame(X) else None)
        )
        with session(engine) as live, ExitStack() as stack:
            first = len(live.rounds)
            if isinstance(self.cv, Folds) or inputs.is_spark_frame(X):
                task: Task | None = (
                    "classify"
                    if is_classifier(self.estimator)
                    else "regress"
                    if y is not None
                    else None
                )
                X, y, sample_weight = inputs.as_dataset(live, X, y, sample_weight, task), None, None
            candidates, outcomes = self._candidates(grid, live, X)
            units, identity = self._plan(
                live,
                stack,
                candidates,
                list(scorers.values()),
                serial.Side(X, y, sample_weight),
                groups,
            )
            outcomes += _run(
                live,
                units,
                joblib.hash(
                    (
                        [one.keys for one in candidates],
                        [one.options for one in candidates],
                        re.sub(r" at 0x\w+", "", repr((scorers, self.beta))),
                        identity,
                    )
                ),
                X,
                y,
                sample_weight,
            )
            self.n_rounds_ = len(live.rounds) - first
            self._rank(grid, list(scorers), outcomes)
            if self.refit:
                self._refit(live, X, y, sample_weight)
        return self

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
        self, grid: list[dict[str, Any]], live: Session, X: Any
    ) -> tuple[list[Candidate], list[Outcome]]:
        """Those that can be tried, and the failures of the others."""
        allowed, candidates, failures = (
            {DATA + name for name in DATA_OPTIONS if isinstance(X, Dataset)},
            [],
            [],
        )
        for number, parameters in enumerate(grid):
            options = {name: value for name, value in parameters.items() if name.startswith(DATA)}
            if unknown := options.keys() - allowed:
                raise InputError(
                    f"{min(unknown)} cannot be searched: with a data set,"
                    f" {', '.join(DATA + name for name in DATA_OPTIONS)} can"
                )
            stages = stages_of(self._configured(parameters, X))
            candidate = Candidate.of(
                number, stages, {name.removeprefix(DATA): value for name, value in options.items()}
            )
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
        stack: ExitStack,
        candidates: list[Candidate],
        scorers: list[Any],
        rows: serial.Side,
        groups: Any,
    ) -> tuple[list[Unit], Any]:
        """The work to do, and what identifies its rows and splits."""
        last, stages = (
            candidates[0].stages[-1],
            [stage for one in candidates for stage in one.stages],
        )
        is_data_set = isinstance(rows.X, Dataset)
        metrics = (
            _as_sums(scorers, last, is_data_set)
            if all(isinstance(stage, Estimator) for stage in stages)
            else None
        )
        if is_data_set:
            if not metrics or groups is not None or not isinstance(self.cv, Folds | int | None):
                raise InputError(
                    "with a data set, cv is a count or mapfit.Folds, which names any groups, and"
                    f" scoring is one of {', '.join(SCORERS)}"
                )
            data = rows.X
        else:
            pairs = list(
                check_cv(self.cv, rows.y, classifier=is_classifier(self.estimator)).split(
                    rows.X, rows.y, groups
                )
            )
            self.n_splits_, drawn = (
                len(pairs),
                folds.of_indices(live, pairs, np.shape(rows.X)[0]) if metrics else None,
            )
            if not (metrics and drawn):
                problem = serial.Problem(
                    rows, pairs, [check_scoring(last, scorer) for scorer in scorers]
                )
                cap = self.parallelism or (self.n_jobs if self.n_jobs and self.n_jobs > 0 else None)
                return serial.units(live, problem, candidates, cap), pairs
            data = inputs.as_dataset(
                live, getattr(last, "_table", lambda X: X)(rows.X), rows.y, rows.weight, last._task
            )
        for stage in stages:
            stage.set_params(engine=live)
        job = stack.enter_context(last._job(data, None, None))
        if is_data_set:
            drawn = (self.cv if isinstance(self.cv, Folds) else Folds(self.cv or 5)).draw(job, data)
        assert drawn is not None
        self.n_splits_ = len(drawn[1])
        return Sharded(job, data, *drawn, metrics, self.beta).units(candidates), (
            job.identity,
            drawn[0].identity,
        )

    def _rank(self, grid: list[dict[str, Any]], names: list[str], outcomes: list[Outcome]) -> None:
        table = np.full((len(names) + 2, len(grid), self.n_splits_), np.nan)
        errors: list[str | None] = [None] * len(grid)
        for one in outcomes:
            table[:, one.candidate, one.split] = [
                one.fit_seconds,
                one.score_seconds,
                *(one.scores or [np.nan] * len(names)),
            ]
            errors[one.candidate] = errors[one.candidate] or one.error
        results: dict[str, Any] = {"params": grid, "error": errors}
        for name in sorted({name for parameters in grid for name in parameters}):
            column = results[f"param_{name}"] = np.ma.MaskedArray(np.empty(len(grid), object), True)
            for number in (number for number, parameters in enumerate(grid) if name in parameters):
                column[number] = grid[number][name]
        for name, values in zip(
            ("fit_time", "score_time", *(f"test_{name}" for name in names)), table, strict=True
        ):
            results |= {f"mean_{name}": values.mean(axis=1), f"std_{name}": values.std(axis=1)}
            if name.startswith("test_"):
                results |= {
                    f"split{split}_{name}": values[:, split] for split in range(self.n_splits_)
                }
                results[f"rank_{name}"] = stats.rankdata(
                    np.nan_to_num(-values.mean(axis=1), nan=np.inf), "min"
                ).astype(np.int32)
        self.cv_results_, chosen = results, self.refit if self.refit in names else names[0]
        means = results[f"mean_test_{chosen}"]
        for number in np.flatnonzero(np.isnan(means)).tolist():
            errors[number] = errors[number] or "its score is not defined on some fold"
        if np.isnan(means).all():
            raise InputError(f"every candidate failed: {errors[0]}")
        if failed := list(filter(None, errors)):
            warnings.warn(
                f"{len(failed)} of {len(grid)} candidates failed, and rank last: {failed[0]}",
                FitFailedWarning,
                stacklevel=3,
            )
        if short := sum(not one.converged for one in outcomes):
            warnings.warn(
                f"{short} of the search's fits did not converge", ConvergenceWarning, stacklevel=3
            )
        self.best_index_ = int(self.refit(results) if callable(self.refit) else np.nanargmax(means))
        self.best_params_, self.best_score_ = grid[self.best_index_], float(means[self.best_index_])

    def _refit(self, live: Session, X: Any, y: Any, sample_weight: Any) -> None:
        began, best = time.perf_counter(), self._configured(self.best_params_, X)
        if isinstance(X, Dataset):
            X = replace(
                X,
                **{
                    name.removeprefix(DATA): value
                    for name, value in self.best_params_.items()
                    if name.startswith(DATA)
                },
            )
        own = [(stage, stage.engine) for stage in stages_of(best) if isinstance(stage, Estimator)]
        for stage, _ in own:
            stage.engine = live
        best.fit(
            X,
            y,
            **(
                {}
                if sample_weight is None
                else {f"{last_step(best)[0]}sample_weight": sample_weight}
            ),
        )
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


def _as_sums(scorers: list[Any], last: Estimator, is_data_set: bool) -> list[str] | None:
    """The metrics behind the scorers, if all are sums. A Tweedie model's own score is not."""
    is_usual = (
        is_data_set or type(last).score.__qualname__ in ("Classifier.score", "Regressor.score")
        if hasattr(last, "score")
        else is_data_set
    )
    names = [
        DEFAULT_METRIC[last._task]
        if scorer is None and is_usual
        else SCORERS.get(scorer)
        if isinstance(scorer, str)
        else None
        for scorer in scorers
    ]
    return [name for name in names if name] if all(names) else None


def _run(live: Session, units: list[Unit], identity: str, *arrays: Any) -> list[Outcome]:
    """The outcomes of all units, going on from where an earlier run of the same search stopped."""
    saved = checkpoint.Checkpoint(
        live,
        identity.encode(),
        lambda: joblib.hash([getattr(part, "memory", part) for part in arrays]),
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
