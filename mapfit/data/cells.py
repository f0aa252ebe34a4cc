"""Cells: the sets of rows that every split of a cross-validation treats alike."""

import functools
from dataclasses import dataclass

import numpy as np

from mapfit.core import files, plain
from mapfit.data.cache import cached


@dataclass(frozen=True)
class Cells:
    """Each row's cell, by its position, in files that all workers reach."""

    starts: tuple[int, ...]
    uris: tuple[str, ...]
    identity: str
    """What they were drawn from, which unlike the URIs is the same when a job is run again."""
    kept: tuple[int, ...] | None = None
    """If given, only the rows of these cells are read."""

    def of(self, position: np.ndarray, owner: str = "") -> np.ndarray:
        """The cell of each of some increasing positions. The files are cached for `owner`."""
        cells = np.zeros(len(position), np.int32)
        edges = np.searchsorted(position, self.starts)
        for start, uri, low, high in zip(
            self.starts, self.uris, edges, [*edges[1:], len(position)], strict=True
        ):
            if low < high:
                (table,) = cached(uri, functools.partial(_read, uri), owner)
                cells[low:high] = table.take(position[low:high] - start, mode="clip")
        return cells


def _read(uri: str) -> list[np.ndarray]:
    return [plain.loads(files.read(uri))]


def write(uri: str, position: np.ndarray, cells: np.ndarray) -> tuple[int, str]:
    """Store the cells of some increasing positions. Returns the first position, and the URI."""
    table = np.zeros(position[-1] - position[0] + 1, np.min_scalar_type(cells.max()))
    table[position - position[0]] = cells
    files.write(uri, plain.dumps(table))
    return int(position[0]), uri
