"""A shard's steps in a cascade of support vector machines."""

import functools
from dataclasses import dataclass

import numpy as np

from mapfit.core import files, plain
from mapfit.core.block import Block, join
from mapfit.core.rounds import fold
from mapfit.core.sampling import uniform_hash
from mapfit.data.shard import Shard
from mapfit.reducers import add
from mapfit.reducers.selections import Extremes, Lowest, Union
from mapfit.solvers.svm.kernels import Space
from mapfit.solvers.svm.pairs import own_products
from mapfit.solvers.svm.trainer import Trainer

LENT_ROWS = 64
NEARLY = 0.05
"""Rows this close to violating are sent too, since the next solve often makes them violate."""


def _counting(trainer: Trainer, block: Block) -> Block:
    """The rows that can have a multiplier."""
    counts = trainer.bounds(block) > 0
    return block if counts.all() else block[counts]


def everything(trainer: Trainer, shard: Shard) -> list[Block]:
    return [_counting(trainer, block) for block in shard]


def lend(trainer: Trainer, shard: Shard) -> Lowest | None:
    """A few random rows of each class, for shards that lack one."""
    blocks = (_counting(trainer, block) for block in shard)
    return fold(
        add, (Lowest.of(LENT_ROWS, block, uniform_hash(block.position, 0)) for block in blocks)
    )


def support_vectors(trainer: Trainer, guests: Block | None, shard: Shard) -> Union | None:
    """Train on the shard's rows and on guests from other shards. Send its own support vectors, or
    if it has none, one row."""
    blocks = everything(trainer, shard)
    own = sum(map(len, blocks))
    if not own:
        return None
    if guests:
        blocks.append(
            guests[~np.isin(guests.position, np.concatenate([b.position for b in blocks]))]
        )
    rows = join(blocks)
    machines = trainer.train(Space(trainer.kernel, rows.X), rows)
    is_sent = machines.is_support[:own]
    chosen = np.flatnonzero(is_sent) if is_sent.any() else np.arange(1)
    return Union([rows[chosen]], [machines.beta[chosen]])


@dataclass(frozen=True)
class Check:
    """Compares the rows that the driver lacks with the merged solution."""

    trainer: Trainer
    support: Block
    beta: np.ndarray
    level: np.ndarray
    """For each machine, the slope between the rows that should rise and those that should fall."""
    known: np.ndarray
    """The positions of the rows that the driver holds."""
    limit: int

    def __call__(self, shard: Shard) -> tuple[Extremes, Lowest] | None:
        vectors = Space(self.trainer.kernel, self.support.X)
        blocks = (_counting(self.trainer, block) for block in shard)
        others = (block[~np.isin(block.position, self.known)] for block in blocks)
        return fold(add, (self._check(vectors, block) for block in others if len(block)))

    def _check(self, vectors: Space, rows: Block) -> tuple[Extremes, Lowest]:
        highest, lowest, violation = self.trainer.compare(
            vectors, self.support, self.beta, self.level, rows
        )
        near = violation > -NEARLY
        # Where there are too many, a random choice of violators moves the model more evenly.
        drawn = uniform_hash(rows.position, len(self.known)) - 2
        keys = np.where(violation > self.trainer.tol / 2, drawn, -violation)
        return Extremes(highest, lowest), Lowest.of(self.limit, rows[near], keys[near])


def held_out_scores(
    trainer: Trainer, support: Block, beta: np.ndarray, share: np.ndarray, shard: Shard
) -> list[Block]:
    """Some `share` of each class's rows that the trainer did not see, with `own_products` as X."""
    assert trainer.without is not None
    vectors, scored = Space(trainer.kernel, support.X), []
    for block in shard:
        is_drawn = uniform_hash(block.position, trainer.without.seed + 1) < share[block.y]
        if rows := block[is_drawn & trainer.without.holds(block.position) & (block.weight > 0)]:
            products = own_products(vectors, support, beta, rows)
            scored.append(Block(products, rows.y, rows.weight / share[rows.y], rows.position))
    return scored


def products(
    uri: str, sources: np.ndarray, coefs: np.ndarray, exact: bool, targets: np.ndarray
) -> list[np.ndarray]:
    """A part of a kernel product among the driver's rows, which it wrote to `uri`."""
    return [_staged_space(uri).times(targets, sources, coefs, exact)]


@functools.lru_cache(maxsize=1)
def _staged_space(uri: str) -> Space:
    return Space(*plain.loads(files.read(uri)))
