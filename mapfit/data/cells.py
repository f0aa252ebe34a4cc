"""Cells: the sets of rows that every split of a cross-validation treats alike."""

import functools
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mapfit.core import files, plain
from mapfit.data.cache import cached


@dataclass(frozen=True)
class Cells:
    """Each row's cell, by its position, in files that all workers reach."""

    starts: tuple[int, ...]
    uris: tuple[str, ...]
    identity: str
    """Says how the cells were drawn. Unlike the URIs, it is the same when a job is run again."""
    kept: tuple[int, ...] | None = None
    """If given, only the rows of these cells are read."""

    def of(self, position: np.ndarray, owner: str = "") -> np.ndarray:
        """The cell of each position. Positions increase. The files are cached for `owner`."""
        cells = np.zeros(len(position), np.int32)
        edges = [*np.searchsorted(position, self.starts), len(position)]
        for start, uri, (low, high) in zip(self.starts, self.uris, pairwise(edges), strict=True):
            if low < high:
                (table,) = cached(uri, functools.partial(_read, uri), owner)
                cells[low:high] = table.take(position[low:high] - start, mode="clip")
        return cells


def _read(uri: str) -> list[np.ndarray]:
    return [plain.loads(files.read(uri))]


def write(uri: str, position: np.ndarray, cells: np.ndarray) -> tuple[int, str]:
    """Store the cell of each position. Positions increase. Returns the first, and the URI."""
    table = np.zeros(position[-1] - position[0] + 1, np.min_scalar_type(cells.max()))
    table[position - position[0]] = cells
    files.write(uri, plain.dumps(table))
    return int(position[0]), uri
