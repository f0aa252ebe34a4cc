"""Saving fitted estimators to the store, and loading them."""

import functools
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mapfit import store
from mapfit.core.errors import FitWarning, InputError
from mapfit.core.files import PathLike
from mapfit.learners.registry import estimator_class

if TYPE_CHECKING:
    from mapfit.learners.base import Estimator
    from mapfit.models.model import Model


def model_of(estimator: Any) -> "Model":
    """The model of a fitted estimator. That of a pipeline has the earlier steps in its encoding."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    *steps, last = (
        [step for _, step in estimator.steps if step not in (None, "passthrough")]
        if hasattr(estimator, "steps")
        else [estimator]
    )
    for one in (*steps, last):
        if not hasattr(one, "model_") or (one is not last and one.model_.task != "transform"):
            raise InputError(
                "only fitted mapfit estimators, alone or after mapfit's steps, can be saved, and"
                f" this {type(one).__name__} is not one"
            )
    model: Model = last.model_
    if not steps:
        return model
    encodings = [*(step.model_.as_encoding for step in steps), model.encoding]
    first = {key: steps[0].model_.training[key] for key in ("imputed", "scale")}
    return replace(
        model,
        encoding=functools.reduce(lambda a, b: a.before(b), encodings),
        training=model.training | first,
    )


def save(estimator: Any, location: PathLike) -> str:
    """Publish a fitted estimator or pipeline as the next version of the model at `location`.

    Returns the version's name, NAME@N. A `FitWarning` says if it did not go live, or if phones or
    `load` cannot use it as it is.
    """
    model = model_of(estimator)
    refusal = _load_refusal(model)
    version, objection = store.StoredModel(location).publish(model, lambda _: refusal)
    if objection:
        caveats: list[str | None] = [f"{version} is stored but not live: {objection}"]
    else:
        caveats = [refusal and f"{version} is live, but {refusal}", version.needs_trust]
        if not version.runs_on_phones:
            caveats.append(f"{version} has no ONNX graph: {version.manifest['onnx']['error']}")
    if any(caveats):
        warnings.warn("; ".join(filter(None, caveats)), FitWarning, stacklevel=2)
    return str(version)


def _load_refusal(model: "Model") -> str | None:
    """Why `load` could not make an estimator of this model, if it could not."""
    try:
        estimator_class(model.learner)(**model.parameters)
    except (InputError, TypeError):
        return f"mapfit.load cannot open it, as your {model.learner} is not mapfit's own class"
    return None


def load(location: PathLike) -> "Estimator":
    """The live version of a model, or the one that NAME@N pins, as a fitted estimator."""
    model = store.resolve(location).load()
    estimator = estimator_class(model.learner)(**model.parameters)
    estimator.model_ = model
    return estimator
