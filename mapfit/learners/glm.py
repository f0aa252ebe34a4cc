"""The driver that all generalised linear models share.

    minimise  sum_i weight_i * loss(x_i' W + b, y_i) + penalty * |W|^2 / 2

Loss, gradient and curvature are sums over rows (Chu et al., 2006). A round sends the coefficients,
and gets back those sums. The result is the single-machine optimum however the rows are split.
"""

import functools
from typing import Any

import numpy as np

from mapfit.core.errors import InputError
from mapfit.core.rounds import Round
from mapfit.learners.base import Fitted
from mapfit.learners.job import Job
from mapfit.mappers import glm
from mapfit.models.model import Model
from mapfit.models.predictors import Linear
from mapfit.reducers import add
from mapfit.solvers.descent import METHODS, Descent
from mapfit.solvers.glm.fit import Fit, Objective
from mapfit.solvers.glm.frame import Frame
from mapfit.solvers.glm.losses import Loss, Squared
from mapfit.solvers.glm.sums import Curvature, Query
from mapfit.solvers.preconditioners import Cholesky, Diagonal

SOLVERS = ("auto", *METHODS)
NEWTON_SIZE = 600
"""`auto` takes Newton's method up to this many coefficients, and further while rows are sparse."""
MOST_SQUARED = 8_000
GRAM_WORK = 3e11
"""L-BFGS is preconditioned with a full Gram matrix if factoring takes fewer operations than
this."""
SAMPLE_PER_COEFFICIENT = 2_000
START_PER_COEFFICIENT = 400

TROUBLE = {
    "max_iter": "it reached max_iter. Raise that, or use solver='auto'",
    "stalled": "rounding errors stopped the line search. Scale the features, or raise tol",
    "separable": (
        "some classes are separable, so without a penalty there is no optimum. Use a finite C"
    ),
}


def plan(queries: list[Query]) -> Round[Any]:
    return Round(functools.partial(glm.sums, queries), add)


def solve(
    job: Job,
    loss: Loss,
    penalty: float,
    intercept: np.ndarray | None,
    solver: str,
    tol: float,
    max_iter: int,
    class_weight: np.ndarray | None = None,
) -> Fit:
    """`intercept` is where the intercept starts, or None for a model without one."""
    profile, has_intercept = job.profile, intercept is not None
    weight = profile.weight if class_weight is None else float(profile.class_weights @ class_weight)
    variance = profile.variance if has_intercept else profile.variance + profile.mean**2
    # Counting the penalty as variance leaves every coefficient with about the same curvature.
    scale = np.sqrt(np.where(variance > 0, variance + 4 * penalty / weight, 1.0))
    frame = Frame(profile.mean * has_intercept, scale, profile.nonzero == profile.rows)
    reach = np.append(profile.span / scale, 1.0) * (not isinstance(loss, Squared))
    objective = Objective(
        loss, penalty, frame, np.append(variance > 0, has_intercept), reach, class_weight
    )

    start = np.zeros((len(scale) + 1, loss.outputs))
    start[-1] = 0.0 if intercept is None else intercept
    method, curvature = _method(job, solver, loss.outputs)
    is_sampled = method == "newton" and not job.encoding.is_sparse and not isinstance(loss, Squared)
    stride = max(1, profile.rows // (SAMPLE_PER_COEFFICIENT * start.size)) if is_sampled else 1
    fit = Fit(objective, Descent(method, tol, max_iter, start), curvature, stride)
    fit.wants_curvature = method != "gd"
    if isinstance(loss, Squared):
        fit.descent.floor = 1e-12 * weight * (profile.target_variance + 1e-12 * profile.guess**2)
    elif penalty == 0:
        fit.separable_below = 1e-3 * weight / profile.rows
    if method == "gd":
        fit.descent.preconditioner = Diagonal(np.full((1, 1), weight / 4))
    if method == "newton" and not isinstance(loss, Squared):
        _start_from_shards(job, fit, weight)
    return job.drive([fit], plan)[0]


def fitted(fit: Fit, objective_unit: float) -> Fitted:
    """`objective_unit` converts the objective above to the one that scikit-learn states."""
    coef, descent = fit.coef, fit.descent
    history = [objective_unit * value for value in descent.history]
    details = {"solver": descent.method, "iterations": len(history), "history": history}
    return Fitted(Linear(coef[:-1], coef[-1]), history[-1], TROUBLE.get(descent.status), details)


def linear(model: Model) -> Linear:
    assert isinstance(model.predictor, Linear)
    return model.predictor


def check_size(solver: str, size: int) -> None:
    if size > MOST_SQUARED:
        raise InputError(
            f"solver={solver!r} needs a square matrix of the coefficients, so it takes up to"
            f" {MOST_SQUARED:,} of them, and this model has {size:,}: use lbfgs"
        )


def _method(job: Job, solver: str, outputs: int) -> tuple[str, Curvature]:
    width = job.encoding.width + 1
    size, stored = width * outputs, job.profile.nonzero.sum() / job.profile.rows
    if solver == "auto":
        is_cheap = job.encoding.is_sparse and stored * outputs < 60 and size <= 2_500
        solver = "newton" if size <= NEWTON_SIZE or is_cheap else "lbfgs"
    if solver == "newton":
        check_size(solver, size)
        return solver, "full"
    is_affordable = (
        outputs * width**3 < GRAM_WORK and outputs * width**2 < 1 << 25 and width < job.profile.rows
    )
    return solver, "kronecker" if is_affordable else "diagonal"


def _start_from_shards(job: Job, fit: Fit, weight: float) -> None:
    """Start at the average of the shards' own solutions, which saves about half of the rounds."""
    size, rows = fit.descent.point.size, job.profile.rows
    per_shard = max(
        START_PER_COEFFICIENT * size // len(job.shards), 2 * glm.ROWS_PER_COEFFICIENT * size, 2_000
    )
    if rows < per_shard * len(job.shards) / 2 or not job.profile.is_mixed:
        return
    stride = max(1, rows // (per_shard * len(job.shards)))
    mapper = functools.partial(glm.local_solution, fit, stride, job.profile.weight)
    if total := job.run(mapper, name="solving each shard"):
        fit.retreat = fit.descent.point, weight * np.log(len(job.profile.class_weights))
        fit.descent.point = Cholesky.of(total[0]).solve(total[1])
