"""Software Alchemy (Yancey and Matloff, 2018): fit a serial estimator to each random chunk, then
combine.

A round scatters the rows, and another fits the chunks and sends back their models. The result
depends on the number of chunks, but not on the shards or the engine.
"""

import functools
import pkgutil
from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils.metaestimators import available_if

from mapfit.core.errors import InputError
from mapfit.core.rounds import Round
from mapfit.core.scratch import user_folder
from mapfit.data.encoding import Encoding
from mapfit.driver.job import Job
from mapfit.learners.alchemy import averaging
from mapfit.learners.base import Classifier, FitResult, Probabilistic, Regressor
from mapfit.learners.chunking import Chunked
from mapfit.learners.parameters import NONE, Rule, estimator, list_of, one_of, seed
from mapfit.learners.persistence import model_of
from mapfit.mappers import ensemble_members
from mapfit.models.base import Predictor
from mapfit.models.ensembles import Ensemble, Member, averaged
from mapfit.models.external import ExternalEstimator
from mapfit.models.linear import Linear
from mapfit.reducers import concatenate


def imported(path: str) -> Any:
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import the estimator {path!r}: {error}") from error
    if not (isinstance(found, type) and hasattr(found, "fit") and hasattr(found, "get_params")):
        raise InputError(f"{path!r} is not the class of an estimator")
    return found()


class ChunkEnsemble(Chunked):
    combine: str

    def _member(self) -> Any:
        raise NotImplementedError

    @property
    def _rule(self) -> str:
        if self.combine != "auto":
            return self.combine
        if self._task == "regress":
            return "average"
        return "soft" if hasattr(self._member(), "predict_proba") else "hard"

    def _template(self) -> Any:
        """The member, seeded wherever it was not."""
        template = clone(self._member())
        unseeded = [
            name
            for name, value in template.get_params().items()
            if name.endswith("random_state") and value is None
        ]
        return template.set_params(**dict.fromkeys(unseeded, seed(self.random_state)))

    def _fit(self, job: Job) -> FitResult:
        chunks = self._chunks(job)
        template = self._template()
        if self._rule == "parameters":
            template = averaging.common_start(
                template, lambda: job.sample(job.profile.rows // len(chunks)), job.is_weighted
            )
            make = functools.partial(averaging.for_chunk, template, job.profile.totals.weight)
        else:
            make = functools.partial(_copy, template)
        size = -(-len(chunks) // (self._at_once(job, len(chunks)) or len(chunks)))
        tasks = [chunks[at : at + size] for at in range(0, len(chunks), size)]
        workers = job.session.workers
        isolate = (
            workers.in_process
            and min(len(tasks), workers.slots) > 1
            and ensemble_members.needs_own_process(template)
        )
        devices = getattr(self, "devices", None) or ()
        mapper = ensemble_members.FitChunks(
            make, job.is_weighted, isolate, devices, user_folder, seed(self.random_state)
        )
        fitted = job.session.run(Round(mapper, concatenate), tasks, f"fitting {len(chunks)} chunks")
        predictor = self._combined(fitted or [], len(job.profile.class_rows))
        return FitResult(predictor, 0.0, None, {"chunks": len(chunks), "combine": self._rule})

    def _combined(
        self, fitted: list[tuple[Any, float, np.ndarray | None]], count: int
    ) -> Predictor:
        if self._rule != "parameters":
            return Ensemble([self._as_member(*one) for one in fitted], self._rule, max(count, 1))
        if any(classes is not None and len(classes) < count for _, _, classes in fitted):
            raise InputError(
                "to average parameters, every chunk needs every class: use fewer chunks"
            )
        return averaged([Member(averaging.parameters(one), weight) for one, weight, _ in fitted])

    def _as_member(self, fitted: Any, weight: float, classes: np.ndarray | None) -> Member:
        if fitted is None:
            return Member(None, weight, classes)
        if all(hasattr(step, "model_") for _, step in getattr(fitted, "steps", [("", fitted)])):
            model = model_of(fitted)
            return Member(model.predictor, weight, classes, model.encoding.steps)
        output = {"average": "number", "hard": "label", "soft": "chances"}[self._rule]
        return Member(ExternalEstimator(fitted, output), weight, classes)


def _copy(template: Any, _weight: float) -> Any:
    return clone(template)


@estimator
class Alchemy(ChunkEnsemble):
    """Any serial estimator, fitted to each chunk.

    Parameters
    ----------
    estimator : estimator or str
        Any scikit-learn-compatible estimator or pipeline, or a class's import path. It sees the
        encoded features.
    devices : list of int or str
        GPUs. Each chunk is fitted in a process that alone sees one of them.

    Attributes
    ----------
    n_chunks_ : int
        The number of chunks.
    coef_ : ndarray
        The mean coefficients, if linear models were combined by "parameters".
    intercept_ : float or ndarray
        Their mean intercept.
    standard_errors_ : ndarray
        From how q chunks differ, with the intercept's last. Use Student's t on q - 1 degrees.
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "devices": NONE | list_of(Rule("a GPU's number or name", np.isscalar))
    }
    estimator: Any = None
    _: KW_ONLY
    combine: str = "auto"
    devices: Any = None

    def _member(self) -> Any:
        return imported(self.estimator) if isinstance(self.estimator, str) else self.estimator

    def check_parameters(self) -> None:
        super().check_parameters()
        member = self._member()
        if not hasattr(member, "fit") or is_classifier(member) != (self._task == "classify"):
            raise InputError(
                "estimator must be a"
                f" {'classifier' if self._task == 'classify' else 'regressor'}, not {member!r}"
            )
        if self.combine == "parameters":
            averaging.check(member)
        if self.combine == "soft" and not hasattr(member, "predict_proba"):
            raise InputError(
                f"a soft vote needs probabilities, which {type(member).__name__} lacks: use"
                " combine='hard'"
            )

    def sole_member(self, job: Job) -> Any:
        """The unfitted member, if just one would be fitted, to all the job's rows. A search can
        then fit it directly, and share the steps of its pipeline with other candidates."""
        is_plain = self.combine == "auto" and not (self.devices or self.memory_mb)
        is_alone = is_plain and (self.n_chunks or self._chunk_count(job)) == 1
        return self._template() if is_alone else None

    def predictor_of(self, member: Any, encoding: Encoding) -> Predictor:
        """What the ensemble predicts with, given its sole member fitted to rows so encoded."""
        count = 0 if encoding.classes is None else len(encoding.classes)
        fitted = [(member, 1.0, np.arange(count) if count else None)]
        return replace(self, estimator=member)._combined(fitted, count)

    def _linear(self, part: str) -> Any:
        if not isinstance(self._predictor, Linear) or getattr(self._predictor, part) is None:
            raise AttributeError(
                "only a linear model whose parameters were averaged over chunks has this"
            )
        values = getattr(self._predictor, part).T
        return values if self._task == "classify" else values[0]

    coef_ = property(lambda self: self._linear("coef"))
    intercept_ = property(lambda self: self._linear("intercept"))
    standard_errors_ = property(
        lambda self: self._linear("errors"),
        doc="The intercept's is last. With q chunks, use Student's t on q - 1 degrees.",
    )

    @property
    def n_chunks_(self) -> int:
        return self._model.training["chunks"]


@estimator
class AlchemyClassifier(Probabilistic, Classifier, Alchemy):
    """Software Alchemy for any classifier: fit it to random chunks, and combine the fits.

    Parameters
    ----------
    combine : {"auto", "soft", "hard", "parameters"}
        Average the probabilities, vote, or average the parameters. "auto" is "soft" if there are
        probabilities.

    Examples
    --------
    >>> X, y = [[0], [1], [4], [5]], ["low", "low", "high", "high"]
    >>> model = mapfit.AlchemyClassifier("sklearn.svm.SVC", n_chunks=2).fit(X, y)
    >>> model.predict([[0.5], [4.5]]).tolist()
    ['low', 'high']
    """

    _rules: ClassVar[dict[str, Rule]] = {"combine": one_of("auto", "soft", "hard", "parameters")}

    def _has_proba(self) -> bool:
        if hasattr(self, "model_"):
            return self.model_.has_proba
        return self.combine != "hard" and hasattr(self._member(), "predict_proba")

    predict_proba = available_if(_has_proba)(Probabilistic.predict_proba)
    predict_log_proba = available_if(_has_proba)(Probabilistic.predict_log_proba)


@estimator
class AlchemyRegressor(Regressor, Alchemy):
    """Software Alchemy for any regressor: fit it to random chunks, and combine the fits.

    Parameters
    ----------
    combine : {"auto", "average", "parameters"}
        Average the predictions, as "auto" does, or the parameters.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> model = mapfit.AlchemyRegressor("sklearn.linear_model.LinearRegression", n_chunks=2)
    >>> model.fit(X, y).predict([[4]]).round(1).tolist()
    [9.0]
    """

    _rules: ClassVar[dict[str, Rule]] = {"combine": one_of("auto", "average", "parameters")}


def as_ensemble(member: Any) -> Alchemy:
    """Another library's estimator, in a form that can be fitted to a data set."""
    return (AlchemyClassifier if is_classifier(member) else AlchemyRegressor)(member)
