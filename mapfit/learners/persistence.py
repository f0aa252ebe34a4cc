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
    """Publish a fitted estimator as the next version of a model, and make it live.

    A `FitWarning` says if it did not go live, or if phones or `load` cannot use it as it is.

    Parameters
    ----------
    estimator : estimator
        One of mapfit's estimators, a pipeline of them, or a search over either.
    location : str or path
        The model's folder, on local disk, HDFS or S3.

    Returns
    -------
    str
        The version's name, NAME@N.

    Examples
    --------
    >>> mapfit.save(mapfit.Ridge().fit([[0], [1]], [0, 1]), "models/line")
    'models/line@1'
    """
    model = model_of(estimator)
    if (classes := model.encoding.classes) is not None and classes.dtype.kind in "mM":
        raise InputError("classes of NumPy's time types cannot be stored: fit to y.astype(str)")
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
    """Open a stored model.

    Parameters
    ----------
    location : str or path
        The model's folder for its live version, or FOLDER@N for version N.

    Returns
    -------
    estimator
        The fitted estimator. The steps of a pipeline are part of it.

    Examples
    --------
    >>> version = mapfit.save(mapfit.Ridge(2).fit([[0], [1]], [0, 1]), "models/line")
    >>> mapfit.load(version).alpha
    2
    """
    model = store.resolve(location).load()
    estimator = estimator_class(model.learner)(**model.parameters)
    estimator.model_ = model
    return estimator
