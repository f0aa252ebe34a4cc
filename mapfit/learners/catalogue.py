"""The estimators by name, and saving and loading them."""

import importlib
import warnings
from typing import TYPE_CHECKING

from mapfit import store
from mapfit.core.errors import FitWarning, InputError
from mapfit.core.files import PathLike

if TYPE_CHECKING:
    from mapfit.learners.base import Estimator

LEARNERS = {
    "linear": "LinearRegression",
    "ridge": "Ridge",
    "logistic": "LogisticRegression",
    "svc": "CascadeSVC",
}
"""The command line's names for the estimators."""


def estimator_class(name: str) -> "type[Estimator]":
    if name not in LEARNERS.values():
        raise InputError(f"there is no learner {name!r} in this version of mapfit")
    found: type[Estimator] = getattr(importlib.import_module("mapfit"), name)
    return found


def save(estimator: "Estimator", location: PathLike) -> str:
    """Publish a fitted estimator as the next version of a model, and return its name, NAME@N."""
    if not hasattr(estimator, "model_"):
        raise InputError(
            f"only a fitted mapfit estimator can be saved, and this {type(estimator).__name__} is"
            " not one"
        )
    version, objection = store.Shelf(location).publish(estimator.model_)
    if objection:
        warnings.warn(f"{version} is stored but not live: {objection}", FitWarning, stacklevel=2)
    elif not version.runs_on_phones:
        warnings.warn(
            f"{version} has no ONNX graph: {version.manifest['onnx']['error']}",
            FitWarning,
            stacklevel=2,
        )
    return str(version)


def load(location: PathLike) -> "Estimator":
    """The live version of a model, or the one that NAME@N pins, as a fitted estimator."""
    model = store.resolve(location).load()
    estimator = estimator_class(model.learner)(**model.parameters)
    estimator.model_ = model
    return estimator
