"""What all estimators share: scikit-learn's interface over a job and a fitted model."""

import math
import warnings
from collections import ChainMap
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from mapfit.core import threads
from mapfit.core.errors import InputError, quote
from mapfit.data.categories import Lookup
from mapfit.data.columns import Task
from mapfit.data.dataset import Dataset
from mapfit.data.rows import Rows, spelling, spellings
from mapfit.driver import inputs, scoring
from mapfit.driver.job import Job, job
from mapfit.driver.profile import Totals
from mapfit.engines import EngineLike, Session, session
from mapfit.learners.parameters import RULES, Rule, estimator
from mapfit.learners.unsupported import check_names
from mapfit.models.base import Predictor
from mapfit.models.model import Model


@dataclass(frozen=True)
class FitResult:
    predictor: Predictor
    objective: float
    trouble: str | None = None
    """Why the fit is not the optimum, if it is not."""
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class DataNeeds:
    """How an estimator's rows are prepared. Estimators with equal needs can share one job. The
    fields are the keywords of `mapfit.job`."""

    task: Task
    n_shards: int | None
    table_scale: str
    measure: bool

    def dataset(self, live: Session, X: Any, y: Any = None, weight: Any = None) -> Dataset:
        """The arguments of `fit` as a data set."""
        return inputs.as_dataset(live, X, y, weight, self.task)

    def job(
        self, engine: EngineLike, X: Any, y: Any = None, weight: Any = None
    ) -> AbstractContextManager[Job]:
        """The rows, surveyed and encoded."""
        return job(X, y, weight, engine=engine, **vars(self))


@estimator
class Estimator(BaseEstimator):
    """A subclass names its parameters and runs its rounds. The model does the predicting.

    A search knows it by `data_needs`, and by the optional methods that docs/tuning.md describes.

    Parameters
    ----------
    engine : str, engine or session
        Where rounds run: "local", "spark", "mrjob", an engine object, or a `mapfit.session`. None
        is local, or Spark for a Spark data frame.
    n_shards : int
        How many shards the rows are cut into. None is one for each core or executor slot, and more
        for large data.
    n_jobs : int
        The most threads that this process uses. -1 is all cores, and -2 all but one. Unlike in
        scikit-learn, None is all cores too.

    Attributes
    ----------
    n_features_in_ : int
        The number of columns that it takes.
    feature_names_in_ : ndarray of str
        Their names, if they have any.
    encoded_names_ : list of str
        The features that those columns become, as `coef_` has them.
    n_rounds_ : int
        The rounds that the fit took.
    n_iter_ : int or ndarray
        The solver's steps.
    converged_ : bool
        Whether the fit reached its tolerance.
    objective_ : float
        The final value of what it minimises.
    """

    _task: ClassVar[Task]
    _table_scale: ClassVar[str] = "none"
    _needs_moments: ClassVar[bool] = True
    _rules: ClassVar[dict[str, Rule]] = RULES
    """These add to those of the base classes."""
    _: KW_ONLY
    engine: EngineLike = None
    n_shards: int | None = None
    n_jobs: int | None = None

    def set_params(self, **parameters: Any) -> Self:
        """Set some `parameters`, as in scikit-learn."""
        names = [name.partition("__")[0] for name in parameters]
        check_names(type(self).__name__, names, self.get_params(deep=False))
        return super().set_params(**parameters)

    def check_parameters(self) -> None:
        """Refuse bad parameters by name, before any data is read."""
        rules = ChainMap(*(vars(cls).get("_rules", {}) for cls in type(self).__mro__))
        for name, value in self.get_params(deep=False).items():
            if name in rules and not rules[name].allows(value):
                raise InputError(f"{name} must be {rules[name].text}, not {value!r}")

    def _fit(self, job: Job) -> FitResult:
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array, sparse matrix, data frame or data set
            The rows. A data set from `mapfit.read` names its own label and weight.
        y : array of shape (n_samples,) or str
            The labels. For a Spark data frame, the name of their column.
        sample_weight : array of shape (n_samples,) or str
            The rows' weights, or for a Spark data frame their column.

        Returns
        -------
        self
            The fitted estimator.
        """
        self.check_parameters()
        needs = self.data_needs()
        with self._threads(), needs.job(self._engine_for(X), X, y, sample_weight) as prepared:
            fitted = self._fit(prepared)
        self._keep(prepared, fitted)
        if fitted.trouble:
            message = f"{type(self).__name__} did not converge: {fitted.trouble}"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def data_needs(self) -> DataNeeds:
        """Everything about this estimator that decides how its rows are prepared."""
        return DataNeeds(self._task, self._shard_count(), self._table_scale, self._needs_moments)

    def _shard_count(self) -> int | None:
        return self.n_shards

    def _keep(self, prepared: Job, fitted: FitResult) -> Self:
        profile = prepared.profile
        training = {
            "rows": profile.rows,
            "features": prepared.encoding.width,
            "unlabelled": profile.unlabelled,
            "imputed": profile.imputed,
            "scale": prepared.scale,
            "shards": len(prepared.shards),
            "rounds": prepared.rounds,
            "converged": fitted.trouble is None,
            "objective": float(fitted.objective),
            **fitted.details,
        }
        parameters = {
            name: _recorded(value)
            for name, value in self.get_params(deep=False).items()
            if name not in ("engine", "n_jobs")
        }
        self.model_ = Model(
            type(self).__name__,
            parameters,
            prepared.encoding,
            fitted.predictor,
            profile.totals.guess,
            training,
        )
        return self

    def evaluate(self, data: Any, beta: float = 1.0) -> dict[str, Any]:
        """Compute all metrics, where the rows are.

        Parameters
        ----------
        data : data set or Spark data frame
            Rows with the label that the model was trained on.
        beta : float
            How much more recall counts than precision in `fbeta`.

        Returns
        -------
        dict
            The metrics by name, with the number of `rows` and a constant guess's `baseline`.
        """
        model = self._model
        label = model.encoding.schema.label
        with self._threads(), session(self._engine_for(data)) as live:
            if inputs.is_spark_frame(data):
                data = inputs.as_dataset(live, data, label and str(label))
            if not isinstance(data, Dataset):
                raise InputError("pass the labels as y, or pass a data set from mapfit.read")
            return scoring.report(model, scoring.evaluation(live, model, data, self.n_shards), beta)

    def _engine_for(self, X: Any) -> EngineLike:
        return self.engine or ("spark" if inputs.is_spark_frame(X) else None)

    def _threads(self) -> AbstractContextManager[None]:
        count = self.n_jobs or -1
        return threads.limited(count if count > 0 else max(1, threads.budget() + 1 + count))

    def _scores(self, X: Any) -> np.ndarray:
        with self._threads():
            return self._compute_scores(X)

    def _compute_scores(self, X: Any) -> np.ndarray:
        model = self._model
        if isinstance(X, Dataset) or inputs.is_spark_frame(X):
            with session(self._engine_for(X)) as live:
                return scoring.scores(live, model, inputs.as_dataset(live, X), self.n_shards)
        X = inputs.checked_features(X)
        encoding = model.encoding
        if hasattr(X, "column_names") or encoding.categories or encoding.vocabularies:
            with session() as live:
                return scoring.scores(live, model, inputs.as_dataset(live, X))
        if X.shape[1] != len(encoding.mean):
            raise InputError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting"
                f" {len(encoding.mean)} features as input."
            )
        return model.scores(Rows(X))

    @property
    def _model(self) -> Model:
        if "model_" not in vars(self):
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet: call fit first."
            )
        return self.model_

    @property
    def _predictor(self) -> Any:
        return self._model.predictor

    @property
    def n_iter_(self) -> Any:
        return self._model.training.get("iterations", 1)

    @property
    def n_features_in_(self) -> int:
        encoding = self._model.encoding
        return len(encoding.schema.features or encoding.mean)

    @property
    def feature_names_in_(self) -> np.ndarray:
        schema = self._model.encoding.schema
        if not schema.is_named:
            raise AttributeError("the features had no names")
        return np.array(schema.features, object)

    @property
    def encoded_names_(self) -> list[str]:
        """What each column of `coef_` or `support_vectors_` stands for."""
        return self._model.encoding.feature_names

    @property
    def n_rounds_(self) -> int:
        return int(self._model.training["rounds"])

    @property
    def converged_(self) -> bool:
        return bool(self._model.training["converged"])

    @property
    def objective_(self) -> float:
        return float(self._model.training["objective"])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _recorded(value: Any) -> Any:
    """A parameter as a model can store it."""
    if isinstance(value, np.random.RandomState):
        return None
    return " ".join(repr(value).split()) if hasattr(value, "get_params") else value


class Predicting(Estimator):
    def predict(self, X: Any) -> np.ndarray:
        """The prediction for each row of `X`, which may be anything that `fit` takes."""
        return self._model.predictions(self._scores(X))


class Probabilistic(Estimator):
    def predict_proba(self, X: Any) -> np.ndarray:
        """For each row of `X`, the probability of each class, in the order of `classes_`."""
        return self._model.proba(self._scores(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithms of `predict_proba(X)`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


class Regressor(RegressorMixin, Predicting):
    _task = "regress"

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R squared on `X` and `y`, weighted by `sample_weight`, or on a data set `X`."""
        r2 = self.evaluate(X)["r2"] if y is None else super().score(X, y, sample_weight)
        return math.nan if r2 is None else float(r2)


class Classifier(ClassifierMixin, Predicting):
    """An estimator that predicts classes.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    """

    _task = "classify"

    @property
    def classes_(self) -> np.ndarray:
        return np.asarray(self._model.encoding.classes)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy on `X` and `y`, weighted by `sample_weight`, or on a data set `X`."""
        return float(
            self.evaluate(X)["accuracy"] if y is None else super().score(X, y, sample_weight)
        )


@estimator
class WeightedClassifier(Classifier):
    """A classifier whose classes can be weighted.

    Parameters
    ----------
    class_weight : dict or "balanced"
        A factor for the weights of each class's rows. "balanced" gives all classes the same total.
    """

    _: KW_ONLY
    class_weight: dict[Any, float] | str | None = None

    def _class_factors(self, job: Job, training: Totals) -> np.ndarray:
        """What `class_weight` multiplies each class's rows by."""
        totals = training.classes
        classes = np.asarray(job.encoding.classes)
        factors = np.ones(len(totals))
        if isinstance(self.class_weight, dict):
            lookup = Lookup(spellings(classes))
            numbers = {name: lookup.number(spelling(name)) for name in self.class_weight}
            unknown = [name for name, number in numbers.items() if number < 0]
            # As in scikit-learn, a fold may lack a class, as long as all that it has are named.
            if unknown and len(numbers) - len(unknown) < len(classes):
                raise InputError(f"class_weight names {quote(unknown[0])}, which is not a class")
            for name in numbers.keys() - unknown:
                factors[numbers[name]] = self.class_weight[name]
        elif self.class_weight == "balanced":
            factors = totals.sum() / len(totals) / np.where(totals > 0, totals, np.inf)
        if np.count_nonzero(totals * factors) < 2:
            only = quote(classes[(totals * factors).argmax()])
            raise InputError(
                "a classifier needs at least 2 classes, but the rows with weight are of only one"
                f" class, {only}"
            )
        return factors
