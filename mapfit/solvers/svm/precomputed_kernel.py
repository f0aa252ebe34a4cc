"""A float32 kernel matrix that is computed once, for many fits to a few wide rows."""

import numpy as np
from scipy import sparse

from mapfit.core.block import Matrix
from mapfit.core.jit import compiled, reordered
from mapfit.solvers.svm.kernels import PANEL, Kernel, KernelMatrix

MOST_BYTES = 1 << 29
FEWEST_NONZEROS = 96
"""With fewer non-zeros in a row, computing a kernel value is as quick as reading a stored one."""


def is_worthwhile(kernel: Kernel, rows: int, nonzeros: float) -> bool:
    return kernel.name != "linear" and 4 * rows**2 <= MOST_BYTES and nonzeros >= FEWEST_NONZEROS


class PrecomputedKernel(KernelMatrix):
    def __init__(self, kernel: Kernel, X: Matrix) -> None:
        """The values are computed now, on all threads. Later each pair of classes has only one."""
        super().__init__(kernel, X)
        if np.isfinite(self.float32_error):  # Otherwise no solver asks for float32.
            buffer = np.empty(self.size * (self.size + PANEL + 16), np.float32)
            self._table = super().block(np.arange(self.size), False, buffer)

    def block(self, rows: np.ndarray, exact: bool, buffer: np.ndarray) -> np.ndarray:
        if exact:
            return super().block(rows, exact, buffer)
        _gather(self._table, rows, out := self._empty_block(len(rows), exact, buffer))
        return out

    def product(
        self,
        targets: np.ndarray,
        sources: np.ndarray,
        coefs: np.ndarray | sparse.csr_matrix,
        exact: bool = True,
        other: KernelMatrix | None = None,
    ) -> np.ndarray:
        if exact or other or sparse.issparse(coefs) or not len(targets):
            return super().product(targets, sources, coefs, exact, other)
        # Rows are sorted by class, so those of one pair form a few contiguous ranges.
        ordered = np.unique(targets)
        gaps = np.flatnonzero(np.diff(ordered) > PANEL)
        starts, stops = ordered[np.append(0, gaps + 1)], ordered[np.append(gaps, -1)] + 1
        _add_rows(self._table, sources, coefs, starts, stops, sums := np.zeros(self.size))
        return sums[targets]


@compiled
def _gather(table: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(rows)):
        values = table[rows[i]]
        for j in range(len(rows)):
            out[i, j] = values[np.uint64(rows[j])]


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
        values = table[rows[i]]
        coef = coefs[i]
        for span in range(len(starts)):
            for at in range(np.uint64(starts[span]), np.uint64(stops[span])):
                sums[at] += coef * values[at]
