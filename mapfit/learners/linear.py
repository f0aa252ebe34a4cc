"""Least squares.

    minimise  sum_i weight_i * (y_i - x_i' w - b)^2 + alpha * |w|^2

Dense data of moderate width takes one round, which sends the column means and merges the shards'
triangular factors (TSQR: Demmel, Grigori, Hoemmen and Langou, 2012). Wider data goes through the
GLM driver. Either way the result is exact, however the rows are split.
"""

import functools

import numpy as np

from mapfit.engines import EngineLike
from mapfit.learners import glm
from mapfit.learners.base import Fitted, Regressor
from mapfit.learners.job import Job
from mapfit.mappers.glm import factor
from mapfit.models.predictors import Linear
from mapfit.solvers import least_squares
from mapfit.solvers.glm.losses import Squared

QR_WIDTH = 1_000
QR_SPARSE_WORK = 2e9
"""Sparse rows are made dense for QR, tile by tile, while rows * width^2 is below this."""


class _LeastSquares(Regressor):
    alpha: float
    fit_intercept: bool
    solver: str
    tol: float
    max_iter: int

    def check_parameters(self) -> None:
        super().check_parameters()
        self._require_number("alpha", least=0)
        self._require_choice("fit_intercept", (True, False))
        self._require_choice("solver", (*glm.SOLVERS, "qr"))
        self._require_number("tol", above=0)
        self._require_number("max_iter", least=1, whole=True)

    def _fit(self, job: Job) -> Fitted:
        profile, width = job.profile, job.encoding.width
        is_cheap = not job.encoding.is_sparse or profile.rows * width**2 < QR_SPARSE_WORK
        if self.solver == "qr" or (self.solver == "auto" and width <= QR_WIDTH and is_cheap):
            return self._fit_factors(job)
        intercept = np.array([profile.guess]) if self.fit_intercept else None
        fit = glm.solve(job, Squared(), self.alpha, intercept, self.solver, self.tol, self.max_iter)
        return glm.fitted(fit, objective_unit=2.0)

    def _fit_factors(self, job: Job) -> Fitted:
        glm.check_size("qr", job.encoding.width)
        centre, mean = job.profile.mean * self.fit_intercept, job.profile.guess * self.fit_intercept
        merged = job.run(
            functools.partial(factor, centre, mean), least_squares.merge_factors, "factoring"
        )
        coef, bias, minimum = least_squares.solve(merged, self.alpha, self.fit_intercept)
        intercept = np.array([bias + mean - centre @ coef])
        return Fitted(
            Linear(coef[:, None], intercept), minimum, details={"solver": "qr", "iterations": 1}
        )

    @property
    def coef_(self) -> np.ndarray:
        return glm.linear(self._model).coef[:, 0]

    @property
    def intercept_(self) -> float:
        return float(glm.linear(self._model).intercept[0])

    @property
    def n_iter_(self) -> int:
        return int(self._model.training["iterations"])


class LinearRegression(_LeastSquares):
    """Ordinary least squares. Where columns are redundant, QR gives the shortest solution.

    `solver` is "auto", "qr", "newton", "lbfgs", "cg" or "gd". The last four stop at `tol` or
    `max_iter`, as `LogisticRegression` does.
    """

    alpha = 0.0

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        solver: str = "auto",
        tol: float = 1e-7,
        max_iter: int = 5_000,
        engine: EngineLike = None,
        n_shards: int | None = None,
    ) -> None:
        self.fit_intercept, self.solver, self.tol, self.max_iter = (
            fit_intercept,
            solver,
            tol,
            max_iter,
        )
        self.engine, self.n_shards = engine, n_shards


class Ridge(_LeastSquares):
    """Least squares with the penalty `alpha` * |w|^2. The rest is as in `LinearRegression`."""

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        solver: str = "auto",
        tol: float = 1e-7,
        max_iter: int = 5_000,
        engine: EngineLike = None,
        n_shards: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept, self.solver, self.tol, self.max_iter = (
            fit_intercept,
            solver,
            tol,
            max_iter,
        )
        self.engine, self.n_shards = engine, n_shards
