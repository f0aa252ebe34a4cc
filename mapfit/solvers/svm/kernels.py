"""Kernel functions, and products with kernel matrices that are never formed."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mapfit.core.block import Matrix
from mapfit.core.jit import compiled, reordered
from mapfit.core.plain import plain
from mapfit.core.threads import budget, parallel_map
from mapfit.solvers.svm import panels
from mapfit.solvers.svm.panels import Formula, Points

KERNELS = ("linear", "poly", "rbf", "sigmoid")
PANEL = 64
"""A multiple of the panel's width in either precision."""
DENSE_SHARE = 0.6
"""A column with more non-zeros than this is stored densely."""
CANCELLING = 1e3
"""Above this gamma * x ** 2, expanded squares lose too many digits, so a column is subtracted."""
MOST_DIRECT = 256
THREAD_WORK = 1 << 17
"""Kernel values that make another thread worth starting."""


@plain("kernel")
@dataclass(frozen=True)
class Kernel:
    """LIBSVM's kernels: x.z, (gamma x.z + coef0)^degree, exp(-gamma |x-z|^2), tanh(...)."""

    name: str
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 3

    @property
    def formula(self) -> Formula:
        kind = KERNELS.index(self.name)
        return Formula(kind, float(self.gamma), float(self.coef0), int(self.degree))


class KernelMatrix:
    """The kernel matrix of the rows of X. Its values are computed when they are needed: in float64
    if `exact`, and otherwise in float32."""

    def __init__(self, kernel: Kernel, X: Matrix, like: "KernelMatrix | None" = None) -> None:
        """The rows of two matrices can be multiplied if one was made `like` the other."""
        self.kernel = kernel
        self.X = X
        self.size = X.shape[0]
        self._columns: DenseColumns = like._columns if like else _dense_columns(kernel, X)
        self.float64 = _split(X, self._columns)

    @cached_property
    def float32(self) -> Points:
        floats = ("dense", "values", "norms")
        return self.float64._replace(
            **{name: getattr(self.float64, name).astype(np.float32) for name in floats}
        )

    @cached_property
    def float32_error(self) -> float:
        """About the largest error of one float32 kernel value."""
        kernel = self.kernel
        unit = float(np.finfo(np.float32).eps)
        norm = float(self.float64.norms.max(initial=0))
        if self.float64.direct or norm > 1e30 or not 1e-30 < kernel.gamma < 1e30:
            return np.inf
        if kernel.name == "rbf":
            return unit * 2 * (1 + kernel.gamma * norm)
        if kernel.name == "linear":
            return unit * 2 * norm
        reach = np.float64(kernel.gamma * norm + abs(kernel.coef0))
        if kernel.name == "sigmoid":
            return unit * 2 * (1 + reach)
        with np.errstate(over="ignore"):
            return unit * 2 * (1 + kernel.degree) * reach**kernel.degree

    @cached_property
    def typical_float32_error(self) -> float:
        """As `float32_error`, but discounting outliers, which with RBF are near no other row."""
        if self.kernel.name != "rbf" or not self.size:
            return self.float32_error
        usual, worst = 1 + self.kernel.gamma * np.quantile(self.float64.norms, [0.99, 1])
        return self.float32_error * max(0.1, float(usual / worst))

    def block(self, rows: np.ndarray, exact: bool, buffer: np.ndarray) -> np.ndarray:
        """K(rows, rows) in the bytes of `buffer`, its rows padded to a whole number of panels."""
        points = self.float64 if exact else self.float32
        out = self._empty_block(len(rows), exact, buffer)
        formula = self.kernel.formula
        parallel_map(
            lambda part: panels.fill_block(formula, points, rows, part.start, part.stop, out),
            _parts(len(rows), len(rows)),
        )
        return out

    def _empty_block(self, rows: int, exact: bool, buffer: np.ndarray) -> np.ndarray:
        # The extra cache line keeps a panel's stores from all falling into one cache set.
        width = -(-rows // PANEL) * PANEL + 16
        out = buffer.view(np.float64 if exact else np.float32)[: rows * width].reshape(-1, width)
        out[:, rows:] = 0
        return out

    def product(
        self,
        targets: np.ndarray,
        sources: np.ndarray,
        coefs: np.ndarray | sparse.csr_matrix,
        exact: bool = True,
        other: "KernelMatrix | None" = None,
    ) -> np.ndarray:
        """K(targets, sources) @ coefs, for a vector or a CSR matrix of coefficients.

        `targets` number rows of this matrix, and `sources` those of `other`, if it is given.
        """
        other = other or self
        if self.kernel.name == "linear":
            weights = other.X[sources].T @ coefs
            few = 4 * len(targets) < self.X.shape[0]
            product = self.X[targets] @ weights if few else (self.X @ weights)[targets]
            return product.toarray() if sparse.issparse(product) else np.asarray(product)
        if isinstance(coefs, np.ndarray):
            csr = (np.arange(len(coefs) + 1), np.zeros(len(coefs), np.int64), coefs)
            out = np.zeros((len(targets), 1))
        else:
            csr = (coefs.indptr.astype(np.int64), coefs.indices.astype(np.int64), coefs.data)
            out = np.zeros((len(targets), coefs.shape[1]))
        here, there = (self.float64, other.float64) if exact else (self.float32, other.float32)
        csr = (*csr[:2], csr[2].astype(here.values.dtype))
        formula = self.kernel.formula
        parallel_map(
            lambda part: panels.add_products(
                formula, here, targets[part], there, sources, csr, out[part]
            ),
            _parts(len(targets), len(sources)),
        )
        return out[:, 0] if isinstance(coefs, np.ndarray) else out

    def scores(self, X: Matrix, coefs: np.ndarray | sparse.csr_matrix) -> np.ndarray:
        """K(X, the rows of this matrix) @ coefs"""
        rows = KernelMatrix(self.kernel, X, like=self)
        return rows.product(np.arange(rows.size), np.arange(self.size), coefs, other=self)


def block_buffer(rows: int) -> np.ndarray:
    """Memory for `KernelMatrix.block`. Reusing it saves more time than a block takes to compute."""
    buffer = np.empty(rows * (rows + PANEL + 16) + 8)
    return buffer[-buffer.ctypes.data % 64 // 8 :]


def _parts(rows: int, others: int) -> list[slice]:
    """Whole panels for each thread, and several parts each when there is much to do."""
    work = rows * others // THREAD_WORK
    count = max(1, min(budget(), work)) * (1 + work // 1024)
    step = max(1, -(-rows // (count * PANEL))) * PANEL
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


class DenseColumns(NamedTuple):
    """The columns that are stored densely."""

    indices: np.ndarray
    direct: int
    """How many of the first ones are subtracted directly; see `Points`."""
    centre: np.ndarray
    """What is subtracted from each dense column."""


def _dense_columns(kernel: Kernel, X: Matrix) -> DenseColumns:
    totals = np.zeros((3, X.shape[1]))
    if sparse.issparse(X):
        _column_sums_csr(X.indices, X.data, totals)
    else:
        _column_sums_array(X, totals)
    filled, sums, squares = totals
    rows = max(X.shape[0], 1)
    is_dense = filled > DENSE_SHARE * rows
    if kernel.name != "rbf":
        return DenseColumns(np.flatnonzero(is_dense), 0, np.zeros(is_dense.sum()))
    # Each column's sum of squares about its centre, rounded up for the error of this subtraction.
    spreads = squares - is_dense * sums**2 / rows * (1 - 1e-9)
    large = np.flatnonzero(kernel.gamma * spreads > CANCELLING * np.maximum(filled, 1))
    direct = large[np.argsort(-spreads[large])[:MOST_DIRECT]]
    is_dense[direct] = False
    dense = np.concatenate([direct, np.flatnonzero(is_dense)])
    return DenseColumns(dense, len(direct), sums[dense] / rows)


@compiled
def _column_sums_array(X: np.ndarray, totals: np.ndarray) -> None:
    filled, sums, squares = totals[0], totals[1], totals[2]
    for row in range(X.shape[0]):
        for column in range(X.shape[1]):
            value = np.float64(X[row, column])
            filled[column] += value != 0
            sums[column] += value
            squares[column] += value * value


@compiled
def _column_sums_csr(columns: np.ndarray, data: np.ndarray, totals: np.ndarray) -> None:
    for stored in range(len(data)):
        column, value = np.uint64(columns[stored]), np.float64(data[stored])
        totals[0, column] += 1
        totals[1, column] += value
        totals[2, column] += value * value


def _split(X: Matrix, columns: DenseColumns) -> Points:
    places = np.full(X.shape[1], -1, np.int32)
    places[columns.indices] = np.arange(len(columns.indices))
    dense = np.empty((X.shape[0], len(columns.indices)))
    # Allocate for every value that could be stored. Pages that stay untouched cost nothing.
    capacity = X.nnz if sparse.issparse(X) else X.shape[0] * (X.shape[1] - len(columns.indices))
    indices, values = np.empty(capacity + 1, np.uint32), np.empty(capacity + 1)
    indptr = np.zeros(X.shape[0] + 1, np.int64)
    norms = np.empty(X.shape[0])
    points = Points(dense, indptr, indices, values, norms, X.shape[1], columns.direct)
    if sparse.issparse(X):
        _split_csr(X.indptr, X.indices, X.data, places, points)
    else:
        _split_array(X, places, points)
    _centre(points, columns.centre)
    return points._replace(indices=indices[: indptr[-1]], values=values[: indptr[-1]])


@compiled
def _split_array(X: np.ndarray, places: np.ndarray, points: Points) -> None:
    dense, indptr, indices, values = points[:4]
    full, others = np.flatnonzero(places >= 0), np.flatnonzero(places < 0)
    at = 0
    for row in range(X.shape[0]):
        for column in full:
            dense[row, places[column]] = X[row, column]
        for column in others:
            indices[at], values[at] = column, X[row, column]
            at += X[row, column] != 0
        indptr[row + 1] = at


@compiled
def _split_csr(
    starts: np.ndarray, columns: np.ndarray, data: np.ndarray, places: np.ndarray, points: Points
) -> None:
    dense, indptr, indices, values = points[:4]
    dense[:] = 0
    at = 0
    for row in range(len(starts) - 1):
        for stored in range(starts[row], starts[row + 1]):
            if places[columns[stored]] >= 0:
                dense[row, places[columns[stored]]] = data[stored]
            else:
                indices[at], values[at] = columns[stored], data[stored]
                at += 1
        indptr[row + 1] = at


@reordered
def _centre(points: Points, centre: np.ndarray) -> None:
    """Centre the dense columns, and fill in the norms."""
    dense, indptr, _, values, norms, _, direct = points
    for row in range(len(norms)):
        norm = 0.0
        for place in range(len(centre)):
            dense[row, place] -= centre[place]
        for value in dense[row, direct:]:
            norm += value * value
        for value in values[indptr[row] : indptr[row + 1]]:
            norm += value * value
        norms[row] = norm
