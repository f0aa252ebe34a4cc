"""Random, stratified chunks of the rows, and where a task finds each."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mapfit.core import files, plain
from mapfit.core.block import Block, join
from mapfit.core.limits import MAX_CLASSES
from mapfit.core.sampling import uniform_hash
from mapfit.data.shard import Shard


def class_counts(classes: int, shard: Shard) -> list[np.ndarray]:
    return [
        sum(
            (np.bincount(_strata(block), minlength=classes) for block in shard),
            np.zeros(classes, int),
        )
    ]


def _strata(block: Block) -> np.ndarray:
    return block.y if block.y.dtype.kind == "i" else np.zeros(len(block), int)


@dataclass(frozen=True)
class StratifiedSplit:
    """Each class's rows are dealt in turns, one to each chunk, and each turn starts at a random
    chunk. So chunks hold equal numbers of each class, however the input is sorted or split."""

    count: int
    seed: int
    before: np.ndarray
    """(shards, classes): the rows in earlier shards."""

    def dealt(self, shard: Shard) -> Iterator[tuple[Block, np.ndarray]]:
        seen = self.before[shard.index].copy()
        for block in shard:
            strata, ranks = _strata(block), np.empty(len(block), int)
            order, counts = (
                np.argsort(strata, kind="stable"),
                np.bincount(strata, minlength=len(seen)),
            )
            ranks[order] = np.arange(len(block)) + np.repeat(
                seen - np.cumsum(counts) + counts, counts
            )
            seen += counts
            starts = (
                uniform_hash(ranks // self.count * MAX_CLASSES + strata, self.seed) * self.count
            )
            yield block, (ranks + starts.astype(int)) % self.count

    def scatter(self, folder: str, shard: Shard) -> list[tuple[int, str]]:
        written = []
        for number, (block, owners) in enumerate(self.dealt(shard)):
            for chunk in np.unique(owners).tolist():
                written.append((chunk, f"{folder}/{chunk}-{shard.index}-{number}"))
                files.write(written[-1][1], plain.dumps(block[owners == chunk]))
        return written


@dataclass(frozen=True)
class Chunk:
    """The rows of some files, or of some shards: all of them, or those that are dealt to this
    chunk."""

    number: int
    uris: tuple[str, ...] = ()
    shards: tuple[Shard, ...] = ()
    stratified_split: StratifiedSplit | None = None

    def rows(self) -> Block | None:
        blocks = [plain.loads(files.read(uri)) for uri in self.uris]
        for shard in self.shards:
            blocks += (
                [
                    block[owners == self.number]
                    for block, owners in self.stratified_split.dealt(shard)
                ]
                if self.stratified_split
                else shard
            )
        rows = join(blocks) if blocks else None
        return rows if rows and rows.weight.any() else None
