"""A shard's steps in a cascade of support vector machines."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from mapfit.core import files, plain
from mapfit.core.block import Block, join
from mapfit.core.rounds import fold
from mapfit.core.sampling import uniform_hash
from mapfit.data.shard import Shard
from mapfit.reducers import add
from mapfit.reducers.selections import Extremes, Lowest, Union
from mapfit.solvers.svm.kernels import KernelMatrix
from mapfit.solvers.svm.pairs import own_pair_scores
from mapfit.solvers.svm.trainer import Trainer

SAMPLE_ROWS = 64
NEAR_VIOLATION = 0.05
"""Rows this close to violating are sent too, since the next solve often makes them violate."""


def _trainable(trainer: Trainer, block: Block) -> Block:
    """The rows that can have a multiplier."""
    is_trainable = trainer.bounds(block) > 0
    return block if is_trainable.all() else block[is_trainable]


def training_rows(trainer: Trainer, shard: Shard) -> list[Block]:
    return [_trainable(trainer, block) for block in shard]


def class_samples(trainer: Trainer, shard: Shard) -> Lowest | None:
    """A few random rows of each class, for shards that lack one."""
    blocks = (_trainable(trainer, block) for block in shard)
    return fold(
        add, (Lowest.of(SAMPLE_ROWS, block, uniform_hash(block.position, 0)) for block in blocks)
    )


def support_vectors(trainer: Trainer, extra: Block | None, shard: Shard) -> Union | None:
    """The shard's support vectors, or else one row, when it trains with others' `extra` rows."""
    blocks = training_rows(trainer, shard)
    own = sum(map(len, blocks))
    if not own:
        return None
    if extra:
        positions = np.concatenate([block.position for block in blocks])
        blocks.append(extra[~np.isin(extra.position, positions)])
    rows = join(blocks)
    solution = trainer.train(KernelMatrix(trainer.kernel, rows.X), rows)
    is_sent = solution.is_support[:own]
    chosen = np.flatnonzero(is_sent) if is_sent.any() else np.arange(1)
    return Union([rows[chosen]], [solution.beta[chosen]])


@dataclass(frozen=True)
class KKTCheck:
    """Finds the rows that the driver lacks and that violate its solution."""

    trainer: Trainer
    support: Block
    beta: np.ndarray
    bias: np.ndarray
    known: np.ndarray
    """The positions of the rows that the driver holds."""
    limit: int

    def __call__(self, shard: Shard) -> tuple[Extremes, Lowest] | None:
        vectors = KernelMatrix(self.trainer.kernel, self.support.X)
        blocks = (_trainable(self.trainer, block) for block in shard)
        others = (block[~np.isin(block.position, self.known)] for block in blocks)
        return fold(add, (self._check(vectors, block) for block in others if len(block)))

    def _check(self, vectors: KernelMatrix, rows: Block) -> tuple[Extremes, Lowest]:
        highest, lowest, violation = self.trainer.violations(
            vectors, self.support, self.beta, self.bias, rows
        )
        near = violation > -NEAR_VIOLATION
        # Where there are too many, a random choice of violators is more varied than the worst.
        drawn = uniform_hash(rows.position, len(self.known)) - 2
        keys = np.where(violation > self.trainer.tol / 2, drawn, -violation)
        return Extremes(highest, lowest), Lowest.of(self.limit, rows[near], keys[near])


def held_out_scores(
    trainer: Trainer, support: Block, beta: np.ndarray, share: np.ndarray, shard: Shard
) -> list[Block]:
    """Some `share` of each class's held-out rows, with `own_pair_scores` as X."""
    assert trainer.held_out is not None
    vectors = KernelMatrix(trainer.kernel, support.X)
    scored = []
    for block in shard:
        is_drawn = uniform_hash(block.position, trainer.held_out.seed + 1) < share[block.y]
        if rows := block[is_drawn & trainer.held_out.holds(block.position) & (block.weight > 0)]:
            products = own_pair_scores(vectors, support, beta, rows)
            scored.append(Block(products, rows.y, rows.weight / share[rows.y], rows.position))
    return scored


def kernel_products(uri: str, products: list[Any], tasks: int, task: int) -> list[list[np.ndarray]]:
    """One task's share of the targets of each product, among the driver's rows at `uri`."""
    product = _staged_matrix(uri).product
    return [[product(np.array_split(targets, tasks)[task], *rest) for targets, *rest in products]]


@functools.lru_cache(maxsize=1)
def _staged_matrix(uri: str) -> KernelMatrix:
    return KernelMatrix(*plain.loads(files.read(uri)))
