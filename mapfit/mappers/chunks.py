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
    counts = (np.bincount(_strata(block), minlength=classes) for block in shard)
    return [sum(counts, np.zeros(classes, int))]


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
        """Each block, with the chunk of each of its rows."""
        seen = self.before[shard.index].copy()
        for block in shard:
            strata = _strata(block)
            counts = np.bincount(strata, minlength=len(seen))
            offsets = np.repeat(seen - np.cumsum(counts) + counts, counts)
            ranks = np.empty(len(block), int)  # Each row's number within its class.
            ranks[np.argsort(strata, kind="stable")] = np.arange(len(block)) + offsets
            seen += counts
            turns = ranks // self.count * MAX_CLASSES + strata
            starts = (uniform_hash(turns, self.seed) * self.count).astype(int)
            yield block, (ranks + starts) % self.count

    def scatter(self, folder: str, shard: Shard) -> list[tuple[int, str]]:
        written = []
        for number, (block, owners) in enumerate(self.dealt(shard)):
            for chunk in np.unique(owners).tolist():
                written.append((chunk, f"{folder}/{chunk}-{shard.index}-{number}"))
                files.write(written[-1][1], plain.dumps(block[owners == chunk]))
        return written


@dataclass(frozen=True)
class Chunk:
    """The rows of some files or shards. With a split, only the shards' rows in this chunk."""

    number: int
    uris: tuple[str, ...] = ()
    shards: tuple[Shard, ...] = ()
    stratified_split: StratifiedSplit | None = None

    def rows(self) -> Block | None:
        blocks = [plain.loads(files.read(uri)) for uri in self.uris]
        for shard in self.shards:
            if split := self.stratified_split:
                blocks += [block[owners == self.number] for block, owners in split.dealt(shard)]
            else:
                blocks += shard
        rows = join(blocks) if blocks else None
        return rows if rows and rows.weight.any() else None
