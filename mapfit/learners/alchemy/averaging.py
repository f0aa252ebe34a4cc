"""The estimators whose parameters can be averaged over chunks, and how each must be prepared."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from mapfit.core.block import Block
from mapfit.core.errors import InputError
from mapfit.mappers import ensemble_members
from mapfit.models.linear import Linear
from mapfit.models.mlp import Network
from mapfit.solvers.network import Layout

LINEAR = {
    "LinearRegression": (None, "identity"),
    "Ridge": ("alpha", "identity"),
    "LogisticRegression": ("C", "logit"),
    "LinearSVC": ("C", "identity"),
    "PoissonRegressor": (None, "log"),
    "GammaRegressor": (None, "log"),
}
"""For scikit-learn's and mapfit's classes: the penalty that is set against a sum, and the link."""
NETWORKS = ("MLPClassifier", "MLPRegressor")


def check(estimator: Any) -> None:
    library = type(estimator).__module__.partition(".")[0]
    name = type(estimator).__name__
    is_known = (library in ("sklearn", "mapfit") and name in LINEAR) or (
        library == "sklearn" and name in NETWORKS
    )
    settings = estimator.get_params()
    if (
        not is_known
        or settings.get("l1_ratio")
        or settings.get("penalty") == "l1"
        or settings.get("loss") == "poisson"
    ):
        raise InputError(
            f"averaging the parameters of this {name} is not known to be sound. It is for"
            f" {', '.join(LINEAR)} with no L1 penalty, and scikit-learn's networks: combine"
            " predictions instead"
        )


def common_start(estimator: Any, sample: Callable[[], Block], is_weighted: bool) -> Any:
    """Hidden units match across chunks only if all go on from one network that is already
    trained."""
    if type(estimator).__name__ not in NETWORKS:
        return estimator
    with warnings.catch_warnings(action="ignore"):
        return ensemble_members.fit(estimator.set_params(warm_start=True), sample(), is_weighted)


def for_chunk(estimator: Any, total: float, weight: float) -> Any:
    """A copy whose penalty is cut to the chunk's share of the total weight."""
    one = copy.deepcopy(estimator)
    share = weight / total
    name = type(one).__name__
    penalty = LINEAR[name][0] if name in LINEAR else "alpha" if one.solver == "lbfgs" else None
    if penalty:
        setattr(one, penalty, getattr(one, penalty) * (1 / share if penalty == "C" else share))
    return one


def parameters(fitted: Any) -> Linear | Network:
    if (name := type(fitted).__name__) in LINEAR:
        coef = np.atleast_2d(fitted.coef_).T
        return Linear(
            np.array(coef, float), fitted.intercept_ + np.zeros(coef.shape[1]), LINEAR[name][1]
        )
    layers = [np.vstack(layer) for layer in zip(fitted.coefs_, fitted.intercepts_, strict=True)]
    layout = Layout([len(layers[0]) - 1, *(layer.shape[1] for layer in layers)], fitted.activation)
    return Network(layout, np.concatenate([layer.ravel() for layer in layers], dtype=float))
