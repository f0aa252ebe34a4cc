"""A shard's steps in k-means."""

import numpy as np

from mapfit.core.block import Block
from mapfit.core.rounds import fold
from mapfit.core.sampling import uniform_hash
from mapfit.data.shard import Shard
from mapfit.reducers import add
from mapfit.reducers.selections import Lowest, smallest
from mapfit.solvers.lloyd import Centres


def sums(centres: np.ndarray, shard: Shard) -> tuple[np.ndarray, np.ndarray] | None:
    return fold(add, map(Centres(centres).sums, shard.tiles()))


def outcome(
    centres: np.ndarray, with_labels: bool, shard: Shard
) -> tuple[float, dict[int, np.ndarray]]:
    """The inertia and, if wanted, each tile's cluster labels, keyed by its first position."""
    nearest = Centres(centres).nearest
    inertia = 0.0
    labels = {}
    for tile in shard.tiles():
        clusters, squares = nearest(tile.X)
        inertia += tile.weight @ squares
        if with_labels:
            labels[tile.position[0]] = clusters
    return inertia, labels


def candidates(centres: np.ndarray, count: int, seed: int, shard: Shard) -> Lowest | None:
    """Rows drawn with odds of their weight times their squared distance from the centres.

    Each row draws an exponential time from its position, and the earliest win. So the result does
    not depend on how the rows are split.
    """
    nearest = Centres(centres).nearest

    def winners(block: Block) -> Lowest:
        squares = np.concatenate([nearest(tile.X)[1] for tile in block.tiles()])
        with np.errstate(divide="ignore"):
            times = -np.log1p(-uniform_hash(block.position, seed)) / (block.weight * squares)
        kept = smallest(times, count)
        # In input order, since the driver's seeding depends on the order of the candidates.
        kept = np.sort(kept[np.isfinite(times[kept])])
        return Lowest.of(count, block[kept], times[kept])

    return fold(add, map(winners, shard))
