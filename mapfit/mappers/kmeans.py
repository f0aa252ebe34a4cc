"""A shard's steps in k-means."""

import numpy as np

from mapfit.core.block import Block
from mapfit.core.folds import lots
from mapfit.core.rounds import fold
from mapfit.data.shard import Shard
from mapfit.reducers import add
from mapfit.reducers.selections import Lowest
from mapfit.solvers.lloyd import Centres


def sums(centres: np.ndarray, shard: Shard) -> dict[str, np.ndarray] | None:
    return fold(add, map(Centres(centres).sums, shard.tiles()))


def labels(centres: np.ndarray, shard: Shard) -> tuple[float, "Labels"] | None:
    """The inertia, and each row's cluster."""
    chosen = Centres(centres)
    found = [(tile.weight, *chosen.nearest(tile.X)) for tile in shard.tiles()]
    return sum(weight @ squares for weight, _, squares in found), Labels(one[1] for one in found)


class Labels(list[np.ndarray]):
    def merge(self, other: "Labels") -> "Labels":
        return Labels(self + other)


def candidates(centres: np.ndarray, count: int, seed: int, shard: Shard) -> Lowest | None:
    """Rows drawn with odds of their weight times their squared distance from the centres.

    Each runs an exponential race, so the winners do not depend on how the rows are split.
    """
    chosen = Centres(centres)

    def winners(block: Block) -> Lowest:
        squares = np.concatenate([chosen.nearest(tile.X)[1] for tile in block.tiles()])
        with np.errstate(divide="ignore"):
            times = -np.log1p(-lots(block.position, seed)) / (block.weight * squares)
        some = (
            np.argpartition(times, count)[:count] if len(block) > count else np.arange(len(block))
        )
        some = some[np.isfinite(times[some])]
        return Lowest.of(count, block[some], times[some])

    return fold(add, map(winners, shard))
