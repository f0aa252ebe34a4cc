"""Least squares.

    Ridge       minimise  sum_i weight_i * (y_i - x_i' w - b)^2 + alpha * |w|^2
    ElasticNet  minimise  weighted mean of (y_i - x_i' w - b)^2 / 2
                          + alpha * (l1_ratio * |w|_1 + (1 - l1_ratio) * |w|^2 / 2)

Without L1, dense data of moderate width takes one round, which sends the column means and merges
the shards' triangular factors (TSQR: Demmel, Grigori, Hoemmen and Langou, 2012). The rest goes
through the GLM driver. Either way the result is exact, however the rows are split.
"""

import functools
from dataclasses import KW_ONLY
from typing import ClassVar

import numpy as np

from mapfit.core.rounds import Round, combined
from mapfit.driver.job import Job
from mapfit.driver.profile import Totals
from mapfit.learners.base import FitResult, Regressor
from mapfit.learners.batched_fit import BatchedFit, Grid, TrainingCells
from mapfit.learners.linear import glm
from mapfit.learners.parameters import Rule, estimator, one_of
from mapfit.mappers.glm import cell_factors, factor
from mapfit.models.linear import Linear
from mapfit.reducers import add
from mapfit.solvers import inference, least_squares
from mapfit.solvers.glm.losses import Squared
from mapfit.solvers.glm.standardisation import Standardisation

QR_WIDTH = 1_000
QR_SPARSE_WORK = 1e8
"""Sparse rows are made dense for QR, tile by tile, while rows * width^2 is below this."""


@estimator
class LinearRegression(Regressor, glm.Glm):
    """Ordinary least squares. Where columns are redundant, it gives the shortest solution.

    Parameters
    ----------
    solver : {"auto", "qr", "newton", "lbfgs", "cg", "gd"}
        "qr" is exact in one round and needs no `tol`. "auto" takes it up to 1,000 columns.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> mapfit.LinearRegression().fit(X, y).predict([[4]]).round(1).tolist()
    [9.0]
    """

    _rules: ClassVar[dict[str, Rule]] = {"solver": one_of(*glm.SOLVERS, "qr")}
    _: KW_ONLY
    tol: float = 1e-7

    @property
    def _penalty(self) -> float:
        return 0.0

    def _problems(self, job: Job, totals: Totals) -> list[glm.GlmProblem]:
        return [glm.GlmProblem(Squared(), self._penalty, 0.0, 2.0, totals.mean)]

    def _takes_factors(self, job: Job) -> bool:
        width = job.encoding.width
        # Normal equations cannot tell a nearly redundant column from a redundant one.
        work = QR_SPARSE_WORK * (1 if self._penalty else 100)
        is_cheap = not job.encoding.is_sparse or job.profile.rows * width**2 < work
        return self.solver == "qr" or (self.solver == "auto" and width <= QR_WIDTH and is_cheap)

    def batched_fit(self, job: Job, across_folds: bool = False) -> BatchedFit | None:
        """With QR, one round serves every fold and penalty."""
        fit = super().batched_fit(job, across_folds)
        if fit and self._takes_factors(job):
            return _factor_folds if job.encoding.width <= glm.MOST_SQUARED else None
        return fit

    def _fit(self, job: Job) -> FitResult:
        if not self._takes_factors(job):
            return super()._fit(job)
        glm.check_size("qr", job.encoding.width)
        mapper = functools.partial(factor, *self._origin(job))
        return self._from_factor(job, job.run(mapper, least_squares.merge_factors, "factoring"))

    def _origin(self, job: Job) -> tuple[np.ndarray, float]:
        profile = job.profile
        return profile.features.mean * self.fit_intercept, profile.totals.mean * self.fit_intercept

    def _from_factor(self, job: Job, merged: np.ndarray) -> FitResult:
        centre, mean = self._origin(job)
        width = job.encoding.width
        coef, bias, minimum = least_squares.solve(merged, self._penalty, self.fit_intercept)
        linear = Linear(coef[:, None], np.array([bias + mean - centre @ coef]))
        if not self._penalty and width < glm.MOST_INFERRED:
            features = job.profile.features
            frame = Standardisation(centre, np.ones(width), np.ones(width, bool))
            varies = features.variance + (features.mean - centre) ** 2 > 0
            is_free = np.append(varies, self.fit_intercept)
            whole = np.vstack([linear.coef, linear.intercept])
            root = np.roll(merged[:, :-1], -1, axis=1)
            found = inference.infer(root, frame, is_free, whole, 1e-14 * max(width, 10))
            found = inference.Inference(whole, found.errors, found.rank)
            linear = glm.inferred(found, "identity", minimum, job.profile.totals.rows)
        return FitResult(linear, minimum, details={"solver": "qr", "iterations": 1})


def _factor_folds(job: Job, estimators: list[LinearRegression], folds: TrainingCells) -> Grid:
    """One round factors each cell. Every fold and penalty is then solved on the driver."""
    origins = {one.fit_intercept: one._origin(job) for one in estimators}
    rounds = [Round(functools.partial(cell_factors, *origin), add) for origin in origins.values()]
    factored = job.session.run(combined(rounds), job.shards, "factoring the folds") or []
    merged = {
        flag: [functools.reduce(add, map(by_cell.get, cells or by_cell)).matrix for cells in folds]
        for flag, by_cell in zip(origins, factored, strict=True)
    }
    return [[one._from_factor(job, R) for R in merged[one.fit_intercept]] for one in estimators]


@estimator
class Ridge(LinearRegression):
    """Least squares with an L2 penalty.

    Parameters
    ----------
    alpha : float
        The strength of the penalty.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> mapfit.Ridge(alpha=5).fit(X, y).predict([[4]]).round(1).tolist()
    [6.5]
    """

    alpha: float = 1.0

    @property
    def _penalty(self) -> float:
        return self.alpha


@estimator
class Lasso(Regressor, glm.Glm):
    """Least squares with an L1 penalty, which sets some coefficients to zero.

    Parameters
    ----------
    alpha : float
        The strength of the penalty.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> mapfit.Lasso(alpha=0.5).fit(X, y).predict([[4]]).round(1).tolist()
    [8.0]
    """

    alpha: float = 1.0

    def _problems(self, job: Job, totals: Totals) -> list[glm.GlmProblem]:
        ratio = getattr(self, "l1_ratio", 1.0)
        penalty = self.alpha * totals.weight
        return [glm.GlmProblem(Squared(), penalty, ratio, 1 / totals.weight, totals.mean)]


@estimator
class ElasticNet(Lasso):
    """Least squares with L1 and L2 penalties.

    Parameters
    ----------
    l1_ratio : float
        The share of the penalty that is L1, from 0 to 1.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> mapfit.ElasticNet(alpha=0.5).fit(X, y).predict([[4]]).round(1).tolist()
    [7.8]
    """

    _: KW_ONLY
    l1_ratio: float = 0.5
