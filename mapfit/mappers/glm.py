"""A shard's share of a linear model's sums."""

import dataclasses
import functools

import numpy as np

from mapfit.core.block import Block, join
from mapfit.core.rounds import fold
from mapfit.data.shard import Shard
from mapfit.reducers import add
from mapfit.solvers import least_squares
from mapfit.solvers.glm.solver import GlmSolver
from mapfit.solvers.glm.sums import Sums, SumsRequest, answer
from mapfit.solvers.preconditioners import Cholesky
from mapfit.solvers.proximal import Proximal

ROWS_PER_COEFFICIENT = 20
"""A shard with fewer rows than this would only add noise to a warm start."""
LOCAL_STEPS = 8
BLOCKS_ROWS = 1 << 14
"""A Gram matrix for each class takes many small calls, which hold the GIL, for each tile."""


def sums(queries: list[SumsRequest], shard: Shard) -> list[Sums] | None:
    # A tile's Gram matrices should not take longer to add up than to compute.
    squared = [query.coef.size for query in queries if query.curvature not in (None, "diagonal")]
    least = 4 * max(squared, default=0)
    if any(query.curvature == "blocks" for query in queries):
        least = max(least, BLOCKS_ROWS)
    return fold(add, (answer(queries, tile) for tile in shard.tiles(least)))


def factor(centre: np.ndarray, mean: float, shard: Shard) -> np.ndarray:
    return least_squares.factor_rows(shard, centre, mean)


def cell_factors(centre: np.ndarray, mean: float, shard: Shard) -> dict[int, "Factor"]:
    cells: dict[int, list[Block]] = {}
    for block in shard:
        cells.setdefault(block.cell, []).append(block)
    return {
        cell: Factor(least_squares.factor_rows(blocks, centre, mean))
        for cell, blocks in cells.items()
    }


@dataclasses.dataclass(frozen=True)
class Factor:
    matrix: np.ndarray

    def merge(self, other: "Factor") -> "Factor":
        return Factor(least_squares.merge_factors(self.matrix, other.matrix))


def local_solutions(
    fits: list[GlmSolver], stride: int, weight: float, shard: Shard
) -> list[tuple[np.ndarray, np.ndarray, float] | None] | None:
    """Fit one row in `stride`, with each penalty cut to their share of the total `weight`.

    Each gives the Hessian H, H @ solution, and an estimate of the shard's objective at the start.
    Their sums give an average in which each shard counts most along the directions that it knows
    best, which holds up when the files are sorted. A fit starts from the last one of its kind, so
    they should come in order of falling penalty.
    """
    samples = [block[::stride] for block in shard]
    if sum(map(len, samples)) < ROWS_PER_COEFFICIENT * max(fit.descent.point.size for fit in fits):
        return None
    rows = join(samples)
    results = []
    latest: dict[object, np.ndarray] = {}
    for fit in fits:
        goal = fit.objective
        kind = (fit.objective.loss, fit.objective.is_free[-1])
        local = _shrunk(fit, float(rows.weight.sum()) / weight)
        cold = answer([SumsRequest(goal.loss, fit.coef, goal.class_weight)], rows)[0]["loss"]
        if kind in latest:
            local.descent.point = goal.frame.from_raw(latest[kind])
        while query := local.request():
            local.tell(functools.reduce(add, (answer([query], tile)[0] for tile in rows.tiles())))
        point, hessian = local.descent.point, local.descent.preconditioner
        # A shard of one class, or a separable one, has no solution worth averaging.
        if is_solved := local.descent.status == "converged" and isinstance(hessian, Cholesky):
            latest[kind], matrix = local.coef, hessian.matrix()
        results.append(
            (matrix, (matrix @ point.ravel()).reshape(point.shape), float(cold) * stride)
            if is_solved
            else None
        )
    return results


def _shrunk(fit: GlmSolver, share: float) -> GlmSolver:
    goal = fit.objective
    objective = dataclasses.replace(
        goal, penalty=goal.penalty * share, intercept_penalty=goal.intercept_penalty * share
    )
    descent = dataclasses.replace(fit.descent, tol=0.03, max_iter=LOCAL_STEPS, history=[])
    if isinstance(descent, Proximal):
        descent.l1 = descent.l1 * share
    return GlmSolver(objective, descent, fit.curvature, stride=2)
