"""The compiled kernel loops.

A panel is a few dozen rows, transposed so that each fills one lane of a vector. Other rows
stream past it. One streamed row costs one vector operation per stored value, so sparse rows cost
only their non-zeros, and the kernel function is applied before anything leaves the registers.
"""

import math
from typing import NamedTuple

import numpy as np

from mapfit.core.jit import compiled, inlined
from mapfit.core.simd import WIDE_BYTES, aligned_zeros, exp2, filled, maximum, minimum, store, wide

LINEAR, POLY, RBF, SIGMOID = range(4)
LOG2E = 1 / math.log(2)
POWER_LIMIT = 62.0
"""Powers of two are clipped here, far below rounding error and far above slow subnormals."""
RUN = 128
"""Products are summed in the rows' own precision for this many rows, then in float64."""


class Formula(NamedTuple):
    kind: int
    gamma: float
    coef0: float
    degree: int


class Points(NamedTuple):
    """Rows, with well-filled columns in `dense` and the rest as CSR.

    Distances come from products and the squared `norms`, except over the first `direct` dense
    columns. Those are so large that expanded squares would cancel, so they are subtracted.
    """

    dense: np.ndarray
    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    norms: np.ndarray
    width: int
    direct: int


class Panel(NamedTuple):
    cells: np.ndarray
    """Vectors: one of zeros, one of norms, the dense columns, then the sparse columns in use."""
    slots: np.ndarray
    """Where each sparse column's vector starts. Columns not in use share the zeros."""
    lanes: int


@compiled
def _new_panel(points: Points, rows: np.ndarray) -> Panel:
    lanes = WIDE_BYTES // points.values.itemsize
    longest = 0
    for row in rows:
        longest = max(longest, points.indptr[row + 1] - points.indptr[row])
    vectors = 2 + points.dense.shape[1] + min(points.width, lanes * longest)
    cells = aligned_zeros(vectors * lanes, points.values)
    return Panel(cells, np.zeros(points.width, np.uint32), lanes)


@compiled
def _pack(panel: Panel, points: Points, rows: np.ndarray) -> int:
    """Fill a clear panel, and return how many cells are in use."""
    cells, slots, lanes = panel
    dense, indptr, indices, values, norms, _, _ = points
    used = (2 + dense.shape[1]) * lanes
    for lane in range(len(rows)):
        row = rows[lane]
        cells[lanes + lane] = norms[row]
        for column in range(dense.shape[1]):
            cells[(2 + column) * lanes + lane] = dense[row, column]
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            if slots[indices[at]] == 0:
                slots[indices[at]] = used
                used += lanes
            cells[np.uint64(slots[indices[at]] + lane)] = values[at]
    return used


@compiled
def _clear(panel: Panel, points: Points, rows: np.ndarray, used: int) -> None:
    cells, slots, _ = panel
    cells[:used] = 0
    if len(slots) <= used:
        slots[:] = 0
        return
    for row in rows:
        for at in range(points.indptr[row], points.indptr[row + 1]):
            slots[points.indices[at]] = 0


@inlined
def _kernel(formula: Formula, panel: Panel, points: Points, row: int):  # type: ignore[no-untyped-def]
    """The kernel of one row with every row of the panel, as a vector."""
    cells, slots, _ = panel
    lanes = WIDE_BYTES // cells.itemsize
    total = wide(cells, 0)
    for at in range(np.uint64(points.indptr[row]), np.uint64(points.indptr[row + 1])):
        total = total + wide(cells, slots[points.indices[at]]) * points.values[at]
    for column in range(points.direct, points.dense.shape[1]):
        total = total + wide(cells, (2 + column) * lanes) * points.dense[row, column]
    if formula.kind == RBF:
        total = wide(cells, lanes) + points.norms[row] - total * 2.0
        for column in range(points.direct):
            difference = wide(cells, (2 + column) * lanes) - points.dense[row, column]
            total = total + difference * difference
        return exp2(maximum(total * (-formula.gamma * LOG2E), -POWER_LIMIT))
    if formula.kind == LINEAR:
        return total
    total = total * formula.gamma + formula.coef0
    if formula.kind == SIGMOID:
        growth = exp2(minimum(maximum(total * (2 * LOG2E), -POWER_LIMIT), POWER_LIMIT))
        return (growth - 1.0) / (growth + 1.0)
    power = filled(total, 1.0)
    for _ in range(formula.degree):
        power = power * total
    return power


@compiled
def fill_block(
    formula: Formula, points: Points, rows: np.ndarray, start: int, stop: int, out: np.ndarray
) -> None:
    """out[i, j] = K(rows[i], rows[j]) for j from `start` to `stop`. `out` has whole panels."""
    panel = _new_panel(points, rows[start:stop])
    for first in range(start, stop, panel.lanes):
        packed = rows[first : min(first + panel.lanes, stop)]
        used = _pack(panel, points, packed)
        for i in range(len(rows)):
            store(out, i * out.shape[1] + first, _kernel(formula, panel, points, rows[i]))
        _clear(panel, points, packed, used)


@compiled
def add_products(
    formula: Formula,
    targets: Points,
    target_rows: np.ndarray,
    sources: Points,
    source_rows: np.ndarray,
    coefs: tuple[np.ndarray, np.ndarray, np.ndarray],
    out: np.ndarray,
) -> None:
    """out += K(target_rows, source_rows) @ coefs, where coefs is CSR (indptr, indices, data)."""
    indptr, outputs, data = coefs
    panel = _new_panel(targets, target_rows)
    lanes = panel.lanes
    sums = aligned_zeros(out.shape[1] * lanes, targets.values)
    run = RUN if sums.itemsize == 4 else max(len(source_rows), 1)
    for first in range(0, len(target_rows), lanes):
        packed = target_rows[first : first + lanes]
        used = _pack(panel, targets, packed)
        for begin in range(0, len(source_rows), run):
            for i in range(begin, min(begin + run, len(source_rows))):
                values = _kernel(formula, panel, sources, source_rows[i])
                for at in range(indptr[i], indptr[i + 1]):
                    cell = outputs[at] * lanes
                    store(sums, cell, wide(sums, cell) + values * data[at])
            for output in range(out.shape[1]):
                for lane in range(len(packed)):
                    out[first + lane, output] += sums[output * lanes + lane]
            sums[:] = 0
        _clear(panel, targets, packed, used)
