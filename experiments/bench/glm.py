"""Linear models on one machine, from memory."""

from typing import Any

import numpy as np
from sklearn import linear_model

import mapfit
from experiments import inputs
from experiments.timing import Side, race
from experiments.timing import race_header as header

__all__ = ["ALL", "header"]


def logistic_objective(X: Any, y: np.ndarray, coef: Any, intercept: Any) -> str:
    coef = np.ravel(coef)
    margins = (X @ coef + intercept) * np.where(y > 0, 1, -1)
    return f"{np.logaddexp(0, -margins).sum() + coef @ coef / 2:.9g}"


def logistic() -> None:
    X, score = inputs.correlated(2_000_000, 100)
    y = inputs.coin_flips(score)

    def side(name: str, estimator: Any) -> Side:
        return Side(
            name,
            lambda: estimator.fit(X, y),
            lambda m: logistic_objective(X, y, m.coef_, m.intercept_),
        )

    race(
        "Logistic, 2M x 100",
        side("mapfit", mapfit.LogisticRegression()),
        *(
            side(
                f"scikit-learn {solver}",
                linear_model.LogisticRegression(solver=solver, tol=1e-5, max_iter=1000),
            )
            for solver in ("lbfgs", "newton-cholesky")
        ),
    )


ALL = [logistic]
