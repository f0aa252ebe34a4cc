"""The driver that all generalised linear models share.

    minimise  sum_i weight_i * loss(x_i' W + b, y_i) + l2 * |W|^2 / 2 + l1 * |W|_1

Loss, gradient and curvature are sums over rows (Chu et al., 2006). A round sends the coefficients,
and gets back those sums. The result is the single-machine optimum however the rows are split.
"""

import functools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from mapfit.core.errors import InputError
from mapfit.driver.job import Job
from mapfit.driver.profile import Totals
from mapfit.learners.base import Estimator, FitResult
from mapfit.learners.batched_fit import BatchedFit
from mapfit.learners.linear.path import GlmRounds, fit_paths, start_from_shards
from mapfit.learners.parameters import Rule, estimator, one_of
from mapfit.mappers import glm
from mapfit.models.linear import Linear
from mapfit.solvers import inference
from mapfit.solvers.descent import METHODS, Descent
from mapfit.solvers.glm.losses import Logistic, Loss, Softmax, Squared, Tweedie
from mapfit.solvers.glm.objective import Objective
from mapfit.solvers.glm.solver import GlmSolver
from mapfit.solvers.glm.standardisation import Standardisation
from mapfit.solvers.glm.sums import Curvature, SumsRequest
from mapfit.solvers.preconditioners import Diagonal
from mapfit.solvers.proximal import Proximal

SOLVERS: tuple[str, ...] = ("auto", *METHODS)
NEWTON_SIZE = 600
"""`auto` takes Newton's method up to this many coefficients, and further while rows are sparse."""
MOST_SQUARED = 8_000
MOST_INFERRED = 1_000
GRAM_WORK = 3e11
"""L-BFGS is preconditioned with full Gram matrices if factoring them takes fewer operations."""
SAMPLE_PER_COEFFICIENT = 2_000
BLOCK_ROWS = 10
"""The rows sampled for a class's Gram matrix, for each feature."""

TROUBLE = {
    "max_iter": "it reached max_iter. Raise that, or use solver='auto'",
    "stalled": (
        "rounding errors stopped its progress. Look for placeholders such as 99999999, scale the"
        " features, or raise tol"
    ),
    "separable": (
        "some classes are separable, so without a penalty there is no optimum. Use a finite C"
    ),
}


@dataclass(frozen=True)
class GlmProblem:
    loss: Loss
    penalty: float
    l1_ratio: float
    unit: float
    """What turns the objective above into the one that scikit-learn states."""
    intercept: np.ndarray | float = 0.0
    """Where the intercept starts."""
    class_weight: np.ndarray | None = None
    intercept_feature: float | None = None
    """If given, the intercept is penalised as the weight of a feature of this value."""


@estimator
class Glm(Estimator):
    """A generalised linear model.

    Parameters
    ----------
    fit_intercept : bool
        Whether to fit an intercept.
    solver : {"auto", "newton", "lbfgs", "cg", "gd"}
        Newton's method, L-BFGS, conjugate gradient or gradient descent. All reach the same optimum,
        and scikit-learn's other solvers are not offered.
    tol : float
        A fit has converged when the next step promises less than tol^2 / 2 of the objective, and
        the gradient's terms cancel in every column that holds outliers. The default is tighter than
        scikit-learn's.
    max_iter : int
        The most steps. The default is higher than scikit-learn's.
    random_state : int or RandomState
        The optimum does not depend on a seed, so every value gives the same model.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,), or (n_outputs, n_features) for classes
        The coefficients. Two classes have one output.
    intercept_ : float or ndarray of shape (n_outputs,)
        The intercept.
    standard_errors_ : ndarray
        Shaped as `coef_`, with the intercept's last. Only for a converged, unpenalised fit of up to
        1,000 coefficients.
    p_values_ : ndarray
        Two-sided, shaped as `standard_errors_`.
    """

    _rules: ClassVar[dict[str, Rule]] = {"solver": one_of(*SOLVERS)}
    _: KW_ONLY
    fit_intercept: bool = True
    solver: str = "auto"
    tol: float = 1e-6
    max_iter: int = 5_000
    random_state: Any = None

    def _problems(self, job: Job, totals: Totals) -> list[GlmProblem]:
        """One problem, or one for each class, over training rows with these totals."""
        raise NotImplementedError

    def batched_fit(self, job: Job, across_folds: bool = False) -> BatchedFit | None:
        """All linear models can advance in the same rounds."""
        # Only a penalty holds at zero the weight of a category that a fold's training rows lack.
        is_penalised = getattr(self, "alpha", 1 / getattr(self, "C", np.inf)) > 0
        return None if across_folds and job.encoding.categories and not is_penalised else fit_paths

    def _fit(self, job: Job) -> FitResult:
        problems = self._problems(job, job.profile.totals)
        fits = [self._prepare(job, problem) for problem in problems]
        start_from_shards(job, fits)
        fits = [driven.fit for driven in job.drive([GlmRounds(fit) for fit in fits])]
        fitted = self._fitted(problems, fits)
        is_inferred = problems[0].penalty == 0 and fits[0].descent.point.size <= MOST_INFERRED
        if is_inferred and not fitted.trouble:
            fitted = replace(fitted, predictor=_with_errors(job, fits[0]))
        return fitted

    def _prepare(
        self, job: Job, problem: GlmProblem, cells: Sequence[int] | None = None
    ) -> GlmSolver:
        features = job.profile.features
        rows = job.profile.rows
        loss = problem.loss
        l1 = problem.penalty * problem.l1_ratio
        l2 = problem.penalty * (1 - problem.l1_ratio)
        factors = problem.class_weight
        totals = job.profile.totals
        weight = totals.weight if factors is None else float(totals.classes @ factors)
        is_centred = self.fit_intercept and not problem.intercept_feature
        variance = features.variance + (0 if is_centred else features.mean**2)
        # Counting the penalty as variance leaves every coefficient with about the same curvature.
        scale = np.sqrt(np.where(variance > 0, variance + 4 * l2 / weight, 1.0))
        frame = Standardisation(features.mean * is_centred, scale, features.nonzero == rows)
        is_squared = isinstance(loss, Squared)
        reach = np.append((features.high - features.low) / scale, 1.0)
        is_free = np.append(variance > 0, self.fit_intercept)
        feature = problem.intercept_feature or np.inf
        origin = np.clip(0.0, features.low, features.high) * self.fit_intercept
        objective = Objective(
            loss, l2, frame, is_free, reach, origin, factors, cells, l2 / feature**2
        )

        start = np.zeros((len(scale) + 1, loss.outputs))
        start[-1] = problem.intercept if self.fit_intercept else 0.0
        method, curvature = _method(job, self.solver, loss.outputs, l1 > 0)
        descent = (Proximal if l1 else Descent)(method, self.tol, self.max_iter, start)
        if isinstance(descent, Proximal):
            descent.l1 = l1 / np.append(scale, feature)[:, None] * np.ones(loss.outputs)
        # Going through the remembered steps should not cost more than going through the rows.
        most_steps = min(30, 5 + 2**25 // start.size)
        descent.memory = int(np.clip(job.profile.size / (24 * len(start)), 5, most_steps))
        if job.profile.size < 1 << 20:
            descent.memory = max(descent.memory, min(30, 2**18 // start.size))
        is_sampled = method == "newton" and not job.encoding.is_sparse and not is_squared
        stride = max(1, rows // (SAMPLE_PER_COEFFICIENT * start.size)) if is_sampled else 1
        if curvature == "blocks" and loss.outputs > 1:
            stride = max(1, rows // (BLOCK_ROWS * len(start)))
        fit = GlmSolver(objective, descent, curvature, stride, wants_curvature=method != "gd")
        if (target := job.profile.target) is not None:
            power = getattr(loss, "power", 0)
            spread = float(target.variance[0] + 1e-12 * target.mean[0] ** 2)
            descent.floor = 1e-12 * weight * spread / (abs(totals.mean) or 1.0) ** power
        elif problem.penalty == 0:
            fit.separable_below = 1e-3 * weight / rows
        if method == "gd":
            descent.preconditioner = Diagonal(np.full((1, 1), weight / 4))
        return fit

    def _fitted(self, problems: list[GlmProblem], fits: list[GlmSolver]) -> FitResult:
        coef = np.hstack([fit.coef for fit in fits])
        longest = max(len(fit.descent.history) for fit in fits)
        if isinstance(problems[0].loss, Softmax):
            coef[-1] -= coef[-1].mean()
        histories = [
            np.pad(fit.descent.history, (0, longest - len(fit.descent.history)), "edge")
            for fit in fits
        ]
        history = (problems[0].unit * np.sum(histories, axis=0)).tolist()
        details = {"solver": fits[0].descent.method, "iterations": longest, "history": history}
        troubles = (TROUBLE[fit.descent.status] for fit in fits if fit.descent.status in TROUBLE)
        linear = Linear(coef[:-1], coef[-1], _link(problems[0].loss))
        return FitResult(linear, history[-1], next(troubles, None), details)

    @property
    def _linear(self) -> Linear:
        assert isinstance(self._model.predictor, Linear)
        return self._model.predictor

    def _shaped(self, array: np.ndarray) -> Any:
        """Outputs first for a classifier, and left out for a regressor."""
        return array.T if self._task == "classify" else array.T[0]

    @property
    def coef_(self) -> np.ndarray:
        return self._shaped(self._linear.coef)

    @property
    def intercept_(self) -> Any:
        return self._shaped(self._linear.intercept)

    @property
    def standard_errors_(self) -> np.ndarray:
        """Shaped as `coef_`, with one more entry at the end for the intercept."""
        if self._linear.errors is None:
            raise AttributeError(
                f"only a converged, unpenalised fit of up to {MOST_INFERRED:,} coefficients has"
                " standard errors"
            )
        return self._shaped(self._linear.errors)

    @property
    def p_values_(self) -> np.ndarray:
        """Two-sided, shaped as `standard_errors_`."""
        shape = self.standard_errors_.shape
        return np.asarray(self._linear.p_values).T.reshape(shape)


def check_size(solver: str, size: int) -> None:
    if size > MOST_SQUARED:
        raise InputError(
            f"solver={solver!r} needs a square matrix of the coefficients, so it takes up to"
            f" {MOST_SQUARED:,} of them, and this model has {size:,}: use lbfgs"
        )


def inferred(found: inference.Inference, link: str, pearson: float | None, rows: int) -> Linear:
    """Unless `pearson` is None, the dispersion is estimated from that sum of squares."""
    coef = found.coef
    freedom = np.inf if pearson is None else float(rows - found.rank)
    errors = found.errors * (1.0 if pearson is None else np.sqrt(pearson / max(freedom, 1)))
    return Linear(coef[:-1], coef[-1], link, errors if freedom > 0 else None, freedom)


def _link(loss: Loss) -> str:
    return {Logistic: "logit", Softmax: "logit", Tweedie: "log"}.get(type(loss), "identity")


def _with_errors(job: Job, fit: GlmSolver) -> Linear:
    goal = fit.objective
    query = SumsRequest(goal.loss, fit.coef, goal.class_weight, None, "expected", goal.frame)
    (sums,) = job.run(functools.partial(glm.sums, [query]), name="standard errors")
    root = inference.hessian_root(goal.hessian(sums["grams"]))
    found = inference.infer(root, goal.frame, goal.is_free, fit.coef, 1e-7)
    is_dispersed = job.encoding.classes is None and goal.loss != Tweedie(1)
    pearson = float(sums["pearson"]) if is_dispersed else None
    return inferred(found, _link(goal.loss), pearson, int(sums["rows"]))


def _method(job: Job, solver: str, outputs: int, has_l1: bool) -> tuple[str, Curvature]:
    width = job.encoding.width + 1
    rows = job.profile.rows
    size = width * outputs
    stored = job.profile.features.nonzero.sum() / rows
    if solver == "auto":
        is_cheap = (
            job.encoding.is_sparse
            and stored * outputs < 60
            and size <= 2_500
            and size**3 < 3_000 * rows * stored
        )
        solver = "newton" if size <= NEWTON_SIZE or is_cheap else "lbfgs"
    if has_l1 and solver in ("cg", "gd"):
        raise InputError(f"solver={solver!r} takes no L1 penalty: use newton or lbfgs")
    if solver == "newton":
        check_size(solver, size)
        return solver, "full"
    is_affordable = (
        outputs * width**3 < min(GRAM_WORK, 300 * job.profile.size) and outputs * width**2 < 1 << 25
    )
    return solver, "blocks" if is_affordable and width < rows and not has_l1 else "diagonal"
