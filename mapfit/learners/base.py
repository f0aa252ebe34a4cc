"""What all estimators share: scikit-learn's interface over a job and a fitted model."""

import math
import numbers
import warnings
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from mapfit.core.errors import InputError, quote
from mapfit.data.dataset import Dataset, Task
from mapfit.data.rows import Rows, canonical
from mapfit.engines import EngineLike, Session, session
from mapfit.learners import inputs, scoring
from mapfit.learners.job import Job, job
from mapfit.models.model import Model
from mapfit.models.predictors import Linear, SupportVectors


@dataclass(frozen=True)
class Fitted:
    predictor: Linear | SupportVectors
    objective: float
    trouble: str | None = None
    """Why the fit is not the optimum, if it is not."""
    details: dict[str, Any] = field(default_factory=dict)


class Estimator(BaseEstimator):
    """A subclass checks its parameters and runs its rounds. The model does the predicting."""

    _task: ClassVar[Task]
    _table_scale: ClassVar[str] = "none"
    engine: EngineLike
    n_shards: int | None

    def check_parameters(self) -> None:
        """Refuse bad parameters by name, before any data is read."""
        if self.n_shards is not None:
            self._require_number("n_shards", least=1, whole=True)

    def _fit(self, job: Job) -> Fitted:
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit arrays, a sparse matrix, a data frame, or a data set from `mapfit.read`."""
        self.check_parameters()
        with job(
            X,
            y,
            sample_weight,
            task=self._task,
            engine=self._engine_for(X),
            n_shards=self.n_shards,
            table_scale=self._table_scale,
        ) as prepared:
            fitted = self._fit(prepared)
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
            "objective": fitted.objective,
            **fitted.details,
        }
        parameters = {name: value for name, value in self.get_params().items() if name != "engine"}
        self.model_ = Model(
            type(self).__name__,
            parameters,
            prepared.encoding,
            fitted.predictor,
            profile.guess,
            training,
        )
        if fitted.trouble:
            warnings.warn(
                f"{type(self).__name__} did not converge: {fitted.trouble}",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._model.predictions(self._scores(X))

    def evaluate(self, data: Any) -> dict[str, Any]:
        """All metrics on a data set or Spark data frame, computed where its rows are."""
        with session(self._engine_for(data)) as live:
            return scoring.evaluate(live, self._model, self._labelled(live, data), self.n_shards)

    def _labelled(self, live: Session, data: Any) -> Dataset:
        if inputs.is_spark_frame(data):
            return inputs.as_dataset(live, data, str(self._model.encoding.schema.label))[0]
        if not isinstance(data, Dataset):
            raise InputError("pass the labels as y, or pass a data set from mapfit.read")
        return data

    def _engine_for(self, X: Any) -> EngineLike:
        return self.engine or ("spark" if inputs.is_spark_frame(X) else None)

    def _scores(self, X: Any) -> np.ndarray:
        model = self._model
        if isinstance(X, Dataset) or inputs.is_spark_frame(X):
            with session(self._engine_for(X)) as live:
                return scoring.scores(live, model, inputs.as_dataset(live, X)[0], self.n_shards)
        X, encoding = inputs.checked_features(X), model.encoding
        if hasattr(X, "column_names") or encoding.categories:
            with session() as live:
                return scoring.scores(live, model, inputs.as_dataset(live, X)[0])
        if X.shape[1] != encoding.width:
            raise InputError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting"
                f" {encoding.width} features as input."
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
    def n_features_in_(self) -> int:
        encoding = self._model.encoding
        return len(encoding.mean) + len(encoding.categories)

    @property
    def feature_names_in_(self) -> np.ndarray:
        schema = self._model.encoding.schema
        if not schema.is_named:
            raise AttributeError("the features had no names")
        return np.array([*schema.numbers, *schema.categories], object)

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

    def _require_number(
        self,
        name: str,
        least: float = -math.inf,
        above: float = -math.inf,
        whole: bool = False,
        finite: bool = True,
    ) -> None:
        value = getattr(self, name)
        is_number = isinstance(
            value, numbers.Integral if whole else numbers.Real
        ) and not isinstance(value, bool)
        if not (
            is_number and least <= value and above < value and not (finite and math.isinf(value))
        ):
            bound = (
                f" of at least {least:g}"
                if least > -math.inf
                else f" above {above:g}"
                if above > -math.inf
                else ""
            )
            raise InputError(f"{name} must be a {'whole ' * whole}number{bound}, not {value!r}")

    def _require_choice(self, name: str, choices: Collection[Any]) -> None:
        value = getattr(self, name)
        if not isinstance(value, str | bool | np.bool_) or value not in choices:
            raise InputError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


class Regressor(RegressorMixin, Estimator):
    _task = "regress"

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R squared."""
        r2 = self.evaluate(X)["r2"] if y is None else super().score(X, y, sample_weight)
        return math.nan if r2 is None else float(r2)


class Classifier(ClassifierMixin, Estimator):
    _task = "classify"
    class_weight: dict[Any, float] | str | None

    @property
    def classes_(self) -> np.ndarray:
        return np.asarray(self._model.encoding.classes)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy."""
        return float(
            self.evaluate(X)["accuracy"] if y is None else super().score(X, y, sample_weight)
        )

    def check_parameters(self) -> None:
        super().check_parameters()
        given = self.class_weight
        if isinstance(given, dict):
            is_valid = all(
                isinstance(w, numbers.Real) and 0 <= w < math.inf for w in given.values()
            )
        else:
            is_valid = given is None or (isinstance(given, str) and given == "balanced")
        if not is_valid:
            raise InputError(
                "class_weight must be 'balanced' or map classes to weights of at least 0, not"
                f" {given!r}"
            )

    def _class_factors(self, job: Job) -> np.ndarray:
        """What `class_weight` multiplies each class's rows by."""
        totals, classes = job.profile.class_weights, np.asarray(job.encoding.classes)
        factors = np.ones(len(totals))
        if isinstance(self.class_weight, dict):
            given = {canonical(name): weight for name, weight in self.class_weight.items()}
            names = [canonical(name) for name in classes]
            # As in scikit-learn, a fold may lack a class, as long as all that it has are named.
            if (unknown := given.keys() - names) and not given.keys() >= set(names):
                raise InputError(f"class_weight names {quote(min(unknown))}, which is not a class")
            factors = np.array([given.get(name, 1.0) for name in names], float)
        elif self.class_weight == "balanced":
            factors = totals.sum() / len(totals) / np.where(totals > 0, totals, np.inf)
        if np.count_nonzero(totals * factors) < 2:
            only = quote(classes[(totals * factors).argmax()])
            raise InputError(
                "a classifier needs at least 2 classes, but the rows with weight are of only one"
                f" class, {only}"
            )
        return factors
