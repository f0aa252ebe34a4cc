"""Fitted steps: functions from features to features, which a model can apply before its own."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mapfit.core.block import Matrix, dense
from mapfit.core.plain import plain


class Step(ABC):
    @abstractmethod
    def apply(self, X: Matrix) -> Matrix: ...

    def width(self, n_inputs: int) -> int:
        return n_inputs

    def names(self, inputs: list[str]) -> list[str]:
        return inputs


def apply_steps(steps: Iterable[Step], X: Matrix) -> Matrix:
    for step in steps:
        X = step.apply(X)
    return X


@plain("scaling")
@dataclass(frozen=True)
class Scaling(Step):
    """(x - offset) / scale"""

    offset: np.ndarray | None
    scale: np.ndarray | None

    def apply(self, X: Matrix) -> Matrix:
        if self.offset is not None:
            X = dense(X) - self.offset
        if self.scale is None:
            return X
        if sparse.issparse(X):
            return sparse.csr_matrix((X.data / self.scale[X.indices], X.indices, X.indptr), X.shape)
        return X / self.scale


@plain("binarising")
@dataclass(frozen=True)
class Binarising(Step):
    threshold: float

    def apply(self, X: Matrix) -> Matrix:
        return ((dense(X) if self.threshold < 0 else X) > self.threshold).astype(float)


@plain("binning")
@dataclass(frozen=True)
class Binning(Step):
    edges: list[np.ndarray]
    """For each feature: its lowest value in training, the cuts between bins, and its highest."""
    one_hot: bool

    @property
    def sizes(self) -> np.ndarray:
        return np.array([len(edges) - 1 for edges in self.edges])

    def apply(self, X: Matrix) -> Matrix:
        columns = zip(self.edges, dense(X).T, strict=True)
        bins = np.column_stack([np.searchsorted(edges[1:-1], x, "right") for edges, x in columns])
        if not self.one_hot:
            return bins.astype(float)
        indices = (bins + np.cumsum(self.sizes) - self.sizes).ravel()
        indptr = np.arange(0, bins.size + 1, bins.shape[1])
        return sparse.csr_matrix(
            (np.ones(bins.size), indices, indptr), (len(bins), self.sizes.sum())
        )

    def width(self, n_inputs: int) -> int:
        return int(self.sizes.sum()) if self.one_hot else n_inputs

    def names(self, inputs: list[str]) -> list[str]:
        pairs = zip(inputs, self.edges, strict=True)
        bins = [f"{name} from {edge:.6g}" for name, edges in pairs for edge in edges[:-1]]
        return bins if self.one_hot else inputs


@plain("projection")
@dataclass(frozen=True)
class Projection(Step):
    """Coordinates along principal axes."""

    mean: np.ndarray
    axes: np.ndarray
    """(components, width), orthonormal."""
    variance: np.ndarray
    """Along each axis."""
    total_variance: float
    whiten: bool

    @property
    def matrix(self) -> np.ndarray:
        deviation = np.maximum(np.sqrt(self.variance), np.finfo(float).eps)
        return self.axes.T / deviation if self.whiten else self.axes.T

    def apply(self, X: Matrix) -> Matrix:
        return X @ self.matrix - self.mean @ self.matrix

    def width(self, n_inputs: int) -> int:
        return len(self.axes)

    def names(self, inputs: list[str]) -> list[str]:
        return [f"pca{number}" for number in range(len(self.axes))]
