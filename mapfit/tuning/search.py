"""Grid and random search, with scikit-learn's interface. See docs/tuning.md."""

import functools
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import ParameterGrid, ParameterSampler, check_cv
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if

from mapfit.core.errors import InputError
from mapfit.data.columns import Task
from mapfit.data.dataset import Dataset
from mapfit.driver import checkpoint, inputs
from mapfit.engines import EngineLike, Session
from mapfit.engines import session as open_session
from mapfit.learners.alchemy.estimators import as_ensemble
from mapfit.learners.base import Estimator
from mapfit.learners.batched_fit import attempt
from mapfit.learners.parameters import estimator, seed
from mapfit.learners.preprocessing import Transformer
from mapfit.mappers.ensemble_members import last_step
from mapfit.tuning import folds, in_memory, results
from mapfit.tuning.candidates import Candidate, is_builtin, stages_of
from mapfit.tuning.fingerprint import fingerprint
from mapfit.tuning.folds import Folds
from mapfit.tuning.in_memory import Samples
from mapfit.tuning.results import Outcome
from mapfit.tuning.scorers import SCORERS, Metrics, array_scorer, metric_of
from mapfit.tuning.sharded import ShardedSearch

log = logging.getLogger("mapfit")

DATA = "data__"
DATA_OPTIONS = ("scale", "text_mode", "vocabulary")
Runner = Callable[[list[Candidate], Any], Iterator[list[Outcome]]]
"""Gives, part by part, the outcomes of the (candidate, split) pairs that are not done yet."""


def _delegated(name: str) -> Any:
    def exists(search: "_Search") -> bool:
        inner = vars(search).get("best_estimator_", search.estimator)
        return bool(search.refit) and hasattr(inner, name)

    def method(self: "_Search", X: Any) -> Any:
        return getattr(self._best, name)(X)

    method.__name__ = name
    return available_if(exists)(method)


@estimator
class _Search(MetaEstimatorMixin, BaseEstimator):
    """Cross-validate each candidate, and refit the best.

    Parameters
    ----------
    estimator : estimator
        mapfit's, another library's, or a pipeline of both.
    scoring : str, callable, list or dict
        As in scikit-learn. For a data set, the names of metrics. None is the estimator's `score`.
    cv : int, splitter or Folds
        For arrays, anything that scikit-learn takes. For a data set, a count or `mapfit.Folds`.
        None is 5.
    refit : bool, str or callable
        Whether to fit the best to all rows. With several scorers, the name of the one that chooses.
    parallelism : int
        The most fits of other libraries' estimators at once. With None, the cores and the memory
        decide.
    n_jobs : int
        scikit-learn's name for `parallelism`.
    beta : float
        That of the metric `fbeta`.
    engine : str, engine or session
        Where the fits run. None is the estimator's own engine.

    Attributes
    ----------
    cv_results_ : dict
        As in scikit-learn, without training scores. A candidate that fails or scores NaN ranks
        last, and the entry "error" says why.
    best_estimator_ : estimator
        The best candidate, refitted.
    best_params_ : dict
        Its parameters.
    best_score_ : float
        Its mean score.
    best_index_ : int
        Its place in `cv_results_`.
    n_splits_ : int
        The number of splits.
    n_rounds_ : int
        The rounds that the search took, without the refit.
    refit_time_ : float
        The seconds that the refit took.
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
        """Search on `X`, `y` and `sample_weight`, as an estimator takes them. `groups` is for
        `cv`.
        """
        grid = self._grid()
        scorers = self._scorers()
        if self.parallelism is not None and self.parallelism < 1:
            raise InputError(f"parallelism must be at least 1, not {self.parallelism}")
        engine = self.engine or getattr(last_step(self.estimator)[1], "engine", None)
        with open_session(engine or ("spark" if inputs.is_spark_frame(X) else None)) as session:
            rounds_before = len(session.rounds)
            rows = self._rows(session, Samples(X, y, sample_weight))
            candidates, outcomes = self._candidates(grid, rows.X)
            run, splits = self._plan(session, candidates, list(scorers.values()), rows, groups)
            tried = [
                (candidate.number, candidate.keys, candidate.options) for candidate in candidates
            ]
            identity = fingerprint((tried, list(scorers.items()), self.beta, splits))
            outcomes += self._run(session, run, candidates, identity, rows)
            self.n_rounds_ = len(session.rounds) - rounds_before
            chosen = self.refit if self.refit in list(scorers) else next(iter(scorers))
            self._choose(grid, list(scorers), chosen, outcomes)
            if self.refit:
                self._refit(session, rows, scorers[chosen])
        return self

    def _rows(self, session: Session, rows: Samples) -> Samples:
        """The rows, as a data set if the folds need one. Its files are opened once for all jobs."""
        if isinstance(self.cv, Folds) or inputs.is_spark_frame(rows.X):
            other: Task | None = None if rows.y is None else "regress"
            task = "classify" if is_classifier(self.estimator) else other
            rows = Samples(inputs.as_dataset(session, rows.X, rows.y, rows.weight, task))
        return replace(rows, X=rows.X.opened()) if isinstance(rows.X, Dataset) else rows

    def _scorers(self) -> dict[str, Any]:
        scorers = self.scoring
        if isinstance(scorers, list | tuple | set):
            scorers = {name: name for name in scorers}
        if not isinstance(scorers, dict):
            return {"score": scorers}
        if self.refit and not callable(self.refit) and self.refit not in scorers:
            raise InputError("with several scorers, refit must name one of them, or be False")
        return scorers

    def _configured(self, parameters: dict[str, Any], X: Any) -> Any:
        """On a data set, another library's estimator is the one member of an ensemble."""
        own = {name: value for name, value in parameters.items() if not name.startswith(DATA)}
        configured = clone(self.estimator).set_params(**clone(own, safe=False))
        is_foreign = not all(isinstance(stage, Estimator) for stage in stages_of(configured))
        return as_ensemble(configured) if is_foreign and isinstance(X, Dataset) else configured

    def _candidates(
        self, grid: list[dict[str, Any]], X: Any
    ) -> tuple[list[Candidate], list[Outcome]]:
        """Those that can be tried, and the failures of the others."""
        allowed = DATA_OPTIONS if isinstance(X, Dataset) else ()
        candidates = []
        failures = []
        for number, parameters in enumerate(grid):
            options = _data_options(parameters)
            if unknown := options.keys() - allowed:
                known = ", ".join(DATA + name for name in DATA_OPTIONS)
                raise InputError(
                    f"{DATA}{min(unknown)} cannot be searched: on a data set, {known} can"
                )
            candidate = Candidate.of(number, self._configured(parameters, X), options)
            ours = (stage for stage in candidate.stages if isinstance(stage, Estimator))
            if error := next(filter(None, (attempt(own.check_parameters) for own in ours)), None):
                failures.append(Outcome.failed(number, 0, error))
            else:
                candidates.append(candidate)
        if not candidates:
            cause = failures[0].error if failures else "there is none"
            raise InputError(f"every candidate failed: {cause}")
        return candidates, failures

    def _plan(
        self,
        session: Session,
        candidates: list[Candidate],
        scorers: list[Any],
        rows: Samples,
        groups: Any,
    ) -> tuple[Runner, Any]:
        """How to run the candidates, and what identifies the rows and their splits."""
        is_data_set = isinstance(rows.X, Dataset)
        names = _common_metrics(candidates, scorers, is_data_set)
        cap = self.parallelism or (self.n_jobs if self.n_jobs and self.n_jobs > 0 else None)
        if is_data_set:
            if not names or groups is not None or not isinstance(self.cv, Folds | int | None):
                raise InputError(
                    "with a data set, cv is a count or mapfit.Folds, which names any groups, and"
                    f" scoring is one of {', '.join(SCORERS)}"
                )
            cv: Any = self.cv if isinstance(self.cv, Folds) else Folds(self.cv or 5)
        else:
            splitter = check_cv(self.cv, rows.y, classifier=is_classifier(self.estimator))
            pairs = list(splitter.split(rows.X, rows.y, groups))
            is_shardable = names and all(map(_runs_on_shards, candidates))
            cv = is_shardable and folds.of_indices(session, pairs, np.shape(rows.X)[0])
            if not cv:
                self.n_splits_ = len(pairs)
                last = candidates[0].stages[-1]
                scoring = [array_scorer(scorer, last, self.beta) for scorer in scorers]
                load = functools.partial(in_memory.split_arrays, rows, pairs, scoring)
                return functools.partial(in_memory.run, session, load, len(pairs), cap), pairs
        metrics = Metrics(names, self.beta, scorers == [None])
        sharded = ShardedSearch(session, rows, candidates, cv, metrics, cap)
        self.n_splits_ = len(sharded.splits)
        return sharded.run, sharded.identity

    def _run(
        self,
        session: Session,
        run: Runner,
        candidates: list[Candidate],
        identity: str,
        rows: Samples,
    ) -> list[Outcome]:
        """All outcomes, going on from those that an earlier run of the same search saved."""
        in_memory_rows = [getattr(part, "memory", part) for part in vars(rows).values()]
        saved = checkpoint.Checkpoint(
            session, identity.encode(), lambda: fingerprint(in_memory_rows)
        )
        done = {(outcome.candidate, outcome.split): outcome for outcome in saved.load() or ()}
        total = len(candidates) * self.n_splits_
        if done:
            log.warning("resuming the search after %d of %d fits", len(done), total)
        for part in run(candidates, set(done)):
            done |= {(outcome.candidate, outcome.split): outcome for outcome in part}
            log.info("search: %d of %d fits", len(done), total)
            saved.offer(list(done.values()))
        saved.remove()
        return list(done.values())

    def _choose(
        self, grid: list[dict[str, Any]], names: list[str], chosen: str, outcomes: list[Outcome]
    ) -> None:
        self.cv_results_ = table = results.tabulate(grid, names, self.n_splits_, outcomes)
        results.report_failures(table, chosen, outcomes)
        means = table[f"mean_test_{chosen}"]
        self.best_index_ = int(self.refit(table) if callable(self.refit) else np.nanargmax(means))
        self.best_params_ = grid[self.best_index_]
        self.best_score_ = float(means[self.best_index_])

    def _refit(self, session: Session, rows: Samples, scorer: Any) -> None:
        began = time.perf_counter()
        best = self._configured(self.best_params_, rows.X)
        if is_data_set := isinstance(rows.X, Dataset):
            rows = replace(rows, X=replace(rows.X, **_data_options(self.best_params_)))
        engines = {stage: stage.engine for stage in stages_of(best) if isinstance(stage, Estimator)}
        for stage in engines:
            stage.engine = session
        self.best_estimator_ = rows.fit(best)
        for stage, engine in engines.items():
            stage.engine = engine or self.engine
        last = stages_of(best)[-1]
        if hasattr(last, "model_") and (metric := metric_of(scorer, last, is_data_set)):
            last.model_.training["metric"] = "rmse" if metric == "mse" else metric
        self.refit_time_ = time.perf_counter() - began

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
        """The score on `X` and `y` by the scorer that chose, or on a data set by the estimator."""
        if isinstance(X, Dataset):
            return self._best.score(X)
        scorers = self._scorers()
        chosen = scorers.get(self.refit, next(iter(scorers.values())))
        return array_scorer(chosen, self._best, self.beta)(self._best, X, y)

    def __sklearn_tags__(self) -> Any:
        inner = get_tags(self.estimator)
        kinds = ("estimator_type", "classifier_tags", "regressor_tags", "input_tags", "target_tags")
        return replace(super().__sklearn_tags__(), **{name: getattr(inner, name) for name in kinds})


@estimator
class GridSearchCV(_Search):
    """Cross-validates every combination of some parameters, and shares work between them.

    Parameters
    ----------
    param_grid : dict or list of dict
        The values to try for each parameter.

    Examples
    --------
    >>> X, y = [[x] for x in range(20)], list(range(20))
    >>> mapfit.GridSearchCV(mapfit.Ridge(), {"alpha": [0.1, 100]}).fit(X, y).best_params_
    {'alpha': 0.1}
    """

    param_grid: Any

    def _grid(self) -> list[dict[str, Any]]:
        return list(ParameterGrid(self.param_grid))


@estimator
class RandomizedSearchCV(_Search):
    """Cross-validates random combinations of some parameters, and shares work between them.

    Parameters
    ----------
    param_distributions : dict or list of dict
        For each parameter, a list of values or a SciPy distribution.
    n_iter : int
        How many candidates to draw.
    random_state : int or RandomState
        Seeds the draws. None means 0.

    Examples
    --------
    >>> X, y = [[x] for x in range(20)], list(range(20))
    >>> search = mapfit.RandomizedSearchCV(mapfit.Ridge(), {"alpha": [0.1, 100]}, n_iter=2)
    >>> search.fit(X, y).best_params_
    {'alpha': 0.1}
    """

    param_distributions: Any
    _: KW_ONLY
    n_iter: int = 10
    random_state: Any = None

    def _grid(self) -> list[dict[str, Any]]:
        state = seed(self.random_state)
        return list(ParameterSampler(self.param_distributions, self.n_iter, random_state=state))


def _data_options(parameters: dict[str, Any]) -> dict[str, Any]:
    return {name[len(DATA) :]: value for name, value in parameters.items() if name.startswith(DATA)}


def _common_metrics(
    candidates: list[Candidate], scorers: list[Any], is_data_set: bool
) -> list[str]:
    """The scorers' metrics, if each is one and is the same for all candidates. Otherwise none."""
    first, *others = (
        [metric_of(scorer, candidate.stages[-1], is_data_set) or "" for scorer in scorers]
        for candidate in candidates
    )
    return first if all(first) and all(other == first for other in others) else []


def _runs_on_shards(candidate: Candidate) -> bool:
    """Whether fitting it to shards gives the same result as fitting it to the arrays."""
    are_lazy = all(isinstance(step, Transformer) for step in candidate.stages[:-1])
    return are_lazy and all(map(is_builtin, candidate.stages))
