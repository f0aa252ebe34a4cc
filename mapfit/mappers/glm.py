"""A shard's share of a linear model's sums."""

import dataclasses

import numpy as np

from mapfit.core.block import join
from mapfit.core.rounds import fold
from mapfit.data.shard import Shard
from mapfit.reducers import add
from mapfit.solvers import least_squares
from mapfit.solvers.glm.fit import Fit
from mapfit.solvers.glm.sums import Query, Sums, answer
from mapfit.solvers.preconditioners import Cholesky
from mapfit.solvers.proximal import Proximal

ROWS_PER_COEFFICIENT = 20
"""A shard with fewer rows than this would only add noise to a warm start."""
LOCAL_STEPS = 8


def sums(queries: list[Query], shard: Shard) -> list[Sums] | None:
    # A tile's Gram matrices should not take longer to add up than to compute.
    squared = [query.coef.size for query in queries if query.curvature not in (None, "diagonal")]
    return fold(add, (answer(queries, tile) for tile in shard.tiles(4 * max(squared, default=0))))


def factor(centre: np.ndarray, mean: float, shard: Shard) -> np.ndarray:
    return least_squares.factor_rows(shard, centre, mean)


def local_solution(
    fit: Fit, stride: int, weight: float, shard: Shard
) -> tuple[np.ndarray, np.ndarray, float] | None:
    """Fit one row in `stride`, with the penalty cut to their share of the total `weight`.

    Returns the Hessian H, H @ solution, and an estimate of the shard's objective at the start.
    Their sums give an average in which each shard counts most along the directions that it knows
    best, which holds up when the files are sorted.
    """
    samples = [block[::stride] for block in shard]
    if sum(map(len, samples)) < ROWS_PER_COEFFICIENT * fit.descent.point.size:
        return None
    rows = join(samples)
    share = float(rows.weight.sum()) / weight
    goal = fit.objective
    objective = dataclasses.replace(
        goal, penalty=goal.penalty * share, intercept_penalty=goal.intercept_penalty * share
    )
    descent = dataclasses.replace(fit.descent, tol=0.03, max_iter=LOCAL_STEPS, history=[])
    if isinstance(descent, Proximal):
        descent.l1 = descent.l1 * share
    local = Fit(objective, descent, fit.curvature, stride=2)
    while query := local.ask():
        total = fold(add, (answer([query], tile) for tile in rows.tiles()))
        assert total is not None
        local.tell(total[0])
    # A shard of one class, or a separable one, has no solution worth averaging.
    if descent.status != "converged" or not isinstance(descent.preconditioner, Cholesky):
        return None
    hessian = descent.preconditioner.matrix()
    return (
        hessian,
        (hessian @ descent.point.ravel()).reshape(descent.point.shape),
        descent.history[0] * stride,
    )
