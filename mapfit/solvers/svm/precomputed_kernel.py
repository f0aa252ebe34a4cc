"""A float32 kernel matrix that is computed once, for many fits to a few wide rows."""

import numpy as np
from scipy import sparse

from mapfit.core.block import Matrix
from mapfit.core.jit import compiled, reordered
from mapfit.solvers.svm.kernels import PANEL, Kernel, Space

MOST_BYTES = 1 << 29
FEWEST_VALUES = 96
"""With fewer stored in a row, computing a kernel value is as quick as fetching it from memory."""


def pays(kernel: Kernel, rows: int, values: float) -> bool:
    return kernel.name != "linear" and 4 * rows**2 <= MOST_BYTES and values >= FEWEST_VALUES


class PrecomputedKernel(Space):
    def __init__(self, kernel: Kernel, X: Matrix) -> None:
        """The table is filled now, on all threads, before pairs of classes divide them."""
        super().__init__(kernel, X)
        if np.isfinite(self.float32_error):  # Otherwise no solver asks for float32.
            room = np.empty(self.size * (self.size + PANEL + 16), np.float32)
            self._table = super().block(np.arange(self.size), False, room)

    def block(self, rows: np.ndarray, exact: bool, room: np.ndarray) -> np.ndarray:
        if exact:
            return super().block(rows, exact, room)
        _gather(self._table, rows, out := self._blank(len(rows), exact, room))
        return out

    def times(
        self,
        targets: np.ndarray,
        sources: np.ndarray,
        coefs: np.ndarray | sparse.csr_matrix,
        exact: bool = True,
        of: Space | None = None,
    ) -> np.ndarray:
        if exact or of or sparse.issparse(coefs) or not len(targets):
            return super().times(targets, sources, coefs, exact, of)
        # Rows lie in the order of their classes, so a pair's are a few stretches of the table's.
        ordered = np.unique(targets)
        gaps = np.flatnonzero(np.diff(ordered) > PANEL)
        starts, stops = ordered[np.append(0, gaps + 1)], ordered[np.append(gaps, -1)] + 1
        _add_rows(self._table, sources, coefs, starts, stops, sums := np.zeros(self.size))
        return sums[targets]


@compiled
def _gather(table: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(rows)):
        whole = table[rows[i]]
        for j in range(len(rows)):
            out[i, j] = whole[np.uint64(rows[j])]


@reordered
def _add_rows(
    table: np.ndarray,
    rows: np.ndarray,
    coefs: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    sums: np.ndarray,
) -> None:
    for i in range(len(rows)):
        whole, coef = table[rows[i]], coefs[i]
        for stretch in range(len(starts)):
            for at in range(np.uint64(starts[stretch]), np.uint64(stops[stretch])):
                sums[at] += coef * whole[at]
