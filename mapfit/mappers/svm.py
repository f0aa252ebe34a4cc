"""A shard's steps in a cascade of support vector machines."""

from dataclasses import dataclass

import numpy as np

from mapfit.core.block import Block, join
from mapfit.core.folds import lots
from mapfit.core.rounds import fold
from mapfit.data.shard import Shard
from mapfit.reducers import add
from mapfit.reducers.selections import Extremes, Lowest, Union
from mapfit.solvers.svm.kernels import Space
from mapfit.solvers.svm.pairs import Trainer, by_pair, pair_table, signs

LENT_ROWS = 64
NEARLY = 0.05
"""Rows this close to violating are sent too, since the next solve often makes them violate."""


def _counting(trainer: Trainer, block: Block) -> Block:
    """The rows that can have a multiplier."""
    counts = block.weight * trainer.C[block.y] > 0
    return block if counts.all() else block[counts]


def everything(trainer: Trainer, shard: Shard) -> Union:
    blocks = [_counting(trainer, block) for block in shard]
    return Union(blocks, [np.zeros((len(block), len(trainer.C) - 1)) for block in blocks])


def lend(trainer: Trainer, shard: Shard) -> Lowest | None:
    """A few random rows of each class, for shards that lack one."""
    blocks = (_counting(trainer, block) for block in shard)
    return fold(add, (Lowest.of(LENT_ROWS, block, lots(block.position, 0)) for block in blocks))


def support_vectors(trainer: Trainer, guests: Block | None, shard: Shard) -> Union | None:
    """Train on the shard's rows and on guests from other shards, and send its own support
    vectors."""
    blocks = [_counting(trainer, block) for block in shard]
    own = sum(map(len, blocks))
    if not own:
        return None
    if guests:
        blocks.append(
            guests[~np.isin(guests.position, np.concatenate([b.position for b in blocks]))]
        )
    rows = join(blocks)
    machines = trainer.train(rows)
    chosen = np.flatnonzero(machines.is_support[:own])
    return Union([rows[chosen]], [machines.alpha[chosen]])


@dataclass(frozen=True)
class Check:
    """Compares the rows that the driver lacks with the merged solution."""

    trainer: Trainer
    support: Block
    alpha: np.ndarray
    level: np.ndarray
    """For each pair, the slope that separates the rows that should rise from those that should
    fall."""
    known: np.ndarray
    """The positions of the rows that the driver holds."""
    limit: int

    def __call__(self, shard: Shard) -> tuple[Extremes, Lowest] | None:
        space = Space(self.trainer.kernel, self.support.X)
        blocks = (_counting(self.trainer, block) for block in shard)
        others = (block[~np.isin(block.position, self.known)] for block in blocks)
        return fold(add, (self._check(space, block) for block in others if len(block)))

    def _check(self, support: Space, rows: Block) -> tuple[Extremes, Lowest]:
        n_classes = len(self.trainer.C)
        coefs = by_pair(self.support.y, self.alpha * signs(self.support.y, n_classes)).tocsc()
        space, table = Space(self.trainer.kernel, rows.X, like=support), pair_table(n_classes)
        highest, lowest = np.full(len(self.level), -np.inf), np.full(len(self.level), np.inf)
        violation = np.empty(len(rows))
        for label in np.unique(rows.y):
            members, pairs = np.flatnonzero(rows.y == label), table[label]
            relevant = coefs[:, pairs].tocsr()
            sources = np.flatnonzero(np.diff(relevant.indptr))
            target = signs(np.array([label]), n_classes)[0]
            slopes = target - space.times(members, sources, relevant[sources], of=support)
            highest[pairs[target > 0]] = slopes.max(axis=0)[target > 0]
            lowest[pairs[target < 0]] = slopes.min(axis=0)[target < 0]
            violation[members] = ((slopes - self.level[pairs]) * target).max(axis=1)
        near = violation > -NEARLY
        # Where there are too many, a random choice of violators moves the model more evenly.
        keys = np.where(
            violation > self.trainer.tol / 2, lots(rows.position, len(self.known)) - 2, -violation
        )
        return Extremes(highest, lowest), Lowest.of(self.limit, rows[near], keys[near])
