"""A shard: the description of some rows, which a mapper iterates as blocks."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mapfit.core.block import Block, join
from mapfit.core.sampling import Fold
from mapfit.data.cache import cached
from mapfit.data.cells import Cells
from mapfit.data.encoding import Encoding
from mapfit.data.rows import Piece, Rows, Schema


@dataclass(frozen=True)
class HoldoutSide:
    """One side of a hold-out. Test rows are those in a fold, or else those ordered after a cut."""

    is_test: bool
    fold: Fold | None = None
    cut: float = np.inf

    def holds_out(self, rows: Rows) -> np.ndarray:
        """Whether each row is a test row."""
        assert rows.position is not None
        return self.fold.holds(rows.position) if self.fold else np.asarray(rows.order) > self.cut

    def of(self, rows: Rows) -> Rows:
        """Those of the rows that are on this side."""
        return rows[self.holds_out(rows) == self.is_test]


@dataclass(frozen=True)
class Shard:
    index: int
    pieces: tuple[Piece, ...]
    schema: Schema
    first: int = 0
    """The position of its first row in the whole input."""
    side: HoldoutSide | None = None
    cells: Cells | None = None
    through: Encoding | None = None
    """Fitted steps that the rows pass through as they are read."""
    encoding: Encoding | None = None
    rows_owner: str = ""
    """The owner, in the cache, of its rows as they were read."""
    blocks_owner: str | None = None
    """The owner, in the cache, of its blocks. None if the rows need no encoding."""

    def __iter__(self) -> Iterator[Block]:
        """The labelled rows, encoded. No block is empty, but a shard may be."""
        if self.blocks_owner is None:
            return self._encode()
        return iter(cached(str(self.index), self._encode, self.blocks_owner))

    def tiles(self, least: int = 0) -> Iterator[Block]:
        return (tile for block in self for tile in block.tiles(least))

    def whole(self) -> Block | None:
        blocks = list(self)
        return join(blocks) if blocks else None

    def rows(self) -> Iterator[Rows]:
        """All its rows on this side of the hold-out, labelled or not, as they were read."""
        at = self.first
        for piece in self.pieces:
            read = functools.partial(piece.read, self.schema)
            key = piece.key and f"{piece.key}{self.schema}"
            for chunk in cached(key, read, self.rows_owner) if key else read():
                rows = dataclasses.replace(chunk, position=np.arange(at, at + len(chunk)))
                at += len(chunk)
                rows = self.side.of(rows) if self.side else rows
                if self.cells and self.cells.kept is not None:
                    cells = self.cells.of(np.asarray(rows.position), self.rows_owner)
                    rows = rows[np.isin(cells, self.cells.kept)]
                if len(rows):
                    yield self.through.passed(rows) if self.through else rows

    def _encode(self) -> Iterator[Block]:
        assert self.encoding is not None
        for rows in self.rows():
            if len(labelled := rows.labelled()):
                block = self.encoding.block(labelled, verbatim=self.blocks_owner is None)
                yield from self._by_cell(block)

    def _by_cell(self, block: Block) -> Iterator[Block]:
        if self.cells is None or self.cells.kept is not None:
            yield block
            return
        cells = self.cells.of(block.position, self.rows_owner)
        for cell in np.flatnonzero(np.bincount(cells)).tolist():
            yield dataclasses.replace(block[np.flatnonzero(cells == cell)], cell=cell)


def group(pieces: Sequence[Piece], count: int, schema: Schema) -> list[Shard]:
    """`count` shards of consecutive pieces, as even in size as they can be."""
    sizes = np.array([piece.size for piece in pieces]) + 1.0
    owners = ((np.cumsum(sizes) - sizes / 2) * count / sizes.sum()).astype(int)
    starts = np.searchsorted(owners, np.arange(count + 1))
    return [Shard(i, tuple(pieces[starts[i] : starts[i + 1]]), schema) for i in range(count)]
