"""A shard's steps in k-means."""

import numpy as np

from mapfit.core.block import Block
from mapfit.core.rounds import fold
from mapfit.core.sampling import uniform_hash
from mapfit.data.shard import Shard
from mapfit.reducers import add
from mapfit.reducers.selections import Lowest
from mapfit.solvers.lloyd import Centres


def sums(centres: np.ndarray, shard: Shard) -> tuple[np.ndarray, np.ndarray] | None:
    return fold(add, map(Centres(centres).sums, shard.tiles()))


def outcome(
    centres: np.ndarray, with_labels: bool, shard: Shard
) -> tuple[float, dict[int, np.ndarray]]:
    """The inertia and, if wanted, the rows' clusters under each tile's first position."""
    chosen, inertia, labels = Centres(centres), 0.0, {}
    for tile in shard.tiles():
        own, squares = chosen.nearest(tile.X)
        inertia += tile.weight @ squares
        if with_labels:
            labels[tile.position[0]] = own
    return inertia, labels


def candidates(centres: np.ndarray, count: int, seed: int, shard: Shard) -> Lowest | None:
    """Rows drawn with odds of their weight times their squared distance from the centres.

    Each runs an exponential race, so the winners do not depend on how the rows are split.
    """
    chosen = Centres(centres)

    def winners(block: Block) -> Lowest:
        squares = np.concatenate([chosen.nearest(tile.X)[1] for tile in block.tiles()])
        with np.errstate(divide="ignore"):
            times = -np.log1p(-uniform_hash(block.position, seed)) / (block.weight * squares)
        some = (
            np.argpartition(times, count)[:count] if len(block) > count else np.arange(len(block))
        )
        # In input order, since the driver's seeding depends on the order of the candidates.
        some = np.sort(some[np.isfinite(times[some])])
        return Lowest.of(count, block[some], times[some])

    return fold(add, map(winners, shard))
