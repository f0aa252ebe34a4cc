"""Logistic regression, binary and softmax.

    minimise  C * sum_i weight_i * -log P(y_i | x_i) + |W|^2 / 2

See `mapfit.learners.glm` for its rounds. The result is exact, however the rows are split.
"""

import math
from typing import Any

import numpy as np

from mapfit.engines import EngineLike
from mapfit.learners import glm
from mapfit.learners.base import Classifier, Fitted
from mapfit.learners.job import Job
from mapfit.solvers.glm.losses import Logistic, Softmax

ABSENT = -45.0
"""The score of a class that has no weight. Its probability is below rounding error."""


class LogisticRegression(Classifier):
    """`C=inf` means no penalty, and `objective_` is then the loss alone.

    `solver` is "auto", "newton", "lbfgs", "cg" (conjugate gradient) or "gd" (batch gradient
    descent). A fit has converged when the next step promises less than tol^2 / 2 of the objective.
    """

    def __init__(
        self,
        C: float = 1.0,
        *,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int = 5_000,
        engine: EngineLike = None,
        n_shards: int | None = None,
    ) -> None:
        self.C, self.fit_intercept, self.class_weight = C, fit_intercept, class_weight
        self.solver, self.tol, self.max_iter = solver, tol, max_iter
        self.engine, self.n_shards = engine, n_shards

    def check_parameters(self) -> None:
        super().check_parameters()
        self._require_number("C", above=0, finite=False)
        self._require_choice("fit_intercept", (True, False))
        self._require_choice("solver", glm.SOLVERS)
        self._require_number("tol", above=0)
        self._require_number("max_iter", least=1, whole=True)

    def _fit(self, job: Job) -> Fitted:
        factors = self._class_factors(job)
        shares = job.profile.class_weights * factors
        # Even odds have the greatest curvature, so the first steps from there do not overshoot.
        logs = np.where(shares > 0, 0.0, ABSENT)
        is_binary = len(shares) == 2
        intercept = np.diff(logs) if is_binary else logs - logs.mean()
        fit = glm.solve(
            job,
            Logistic() if is_binary else Softmax(len(shares)),
            1 / self.C,
            intercept if self.fit_intercept else None,
            self.solver,
            self.tol,
            self.max_iter,
            None if self.class_weight is None else factors,
        )
        return glm.fitted(fit, objective_unit=1.0 if math.isinf(self.C) else float(self.C))

    def decision_function(self, X: Any) -> np.ndarray:
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._model.chances(self._scores(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))

    @property
    def coef_(self) -> np.ndarray:
        return glm.linear(self._model).coef.T

    @property
    def intercept_(self) -> np.ndarray:
        return glm.linear(self._model).intercept

    @property
    def n_iter_(self) -> np.ndarray:
        return np.array([self._model.training["iterations"]])
