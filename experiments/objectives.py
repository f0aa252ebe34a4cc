"""The objectives of linear models, computed plainly, to judge every side by."""

from typing import Any

import numpy as np
from scipy import special
from sklearn.metrics import mean_tweedie_deviance


def objective(estimator: Any, X: Any, y: np.ndarray, coef: Any, intercept: Any) -> float:
    """The objective that a mapfit estimator states, at anyone's coefficients."""
    name, coef = type(estimator).__name__, np.atleast_2d(coef)
    scores = X @ coef.T + intercept
    score, sign = scores[:, 0], np.where(y > 0, 1, -1)
    ratio = getattr(estimator, "l1_ratio", name == "Lasso") or 0
    penalty = ratio * np.abs(coef).sum() + (1 - ratio) * np.sum(coef**2) / 2
    if name == "LinearSVC":
        return (
            estimator.C * np.sum(np.maximum(1 - sign * score, 0) ** 2)
            + penalty
            + np.sum(np.square(intercept)) / 2
        )
    if name == "LogisticRegression" and len(coef) == 1:
        return estimator.C * np.logaddexp(0, -sign * score).sum() + penalty
    if name == "LogisticRegression":
        own = np.take_along_axis(scores, y.astype(int)[:, None], axis=1)
        return estimator.C * special.logsumexp(scores - own, axis=1).sum() + penalty
    if name in ("Ridge", "LinearRegression"):
        return np.sum((y - score) ** 2) + 2 * getattr(estimator, "alpha", 0) * penalty
    power = {"PoissonRegressor": 1, "GammaRegressor": 2}.get(name, getattr(estimator, "power", 0))
    return (
        mean_tweedie_deviance(y, np.exp(score) if power else score, power=power) / 2
        + estimator.alpha * penalty
    )
