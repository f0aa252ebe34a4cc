"""The predictor of kernel machines."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from mapfit.core.block import Matrix, dense
from mapfit.core.plain import plain
from mapfit.models.base import Predictor
from mapfit.models.linear import Linear
from mapfit.models.onnx.features import Features
from mapfit.models.onnx.graph import Graph
from mapfit.solvers.svm.kernels import Kernel, KernelMatrix
from mapfit.solvers.svm.pairs import by_pair


@plain("svm")
@dataclass(frozen=True)
class SupportVectors(Predictor):
    """For classes, one score for each pair (a, b), positive for a. With two classes it is negated,
    so that a positive score means the second class, as it does for a linear model."""

    kernel: Kernel
    vectors: Matrix
    labels: np.ndarray | None
    """None for regression."""
    beta: np.ndarray
    """Signed multipliers, (vectors, classes - 1), laid out as in `solvers.svm.pairs`."""
    bias: np.ndarray
    position: np.ndarray
    """Each vector's row in the training input."""
    sigmoids: np.ndarray | None = None
    """(2, pairs): the slope and offset that turn a score into its first class's log odds."""

    @property
    def n_classes(self) -> int:
        return int(self.beta.shape[1] + 1)

    @property
    def orientation(self) -> float:
        return -1.0 if self.n_classes == 2 and self.labels is not None else 1.0

    @cached_property
    def coefs(self) -> sparse.csr_matrix:
        """(vectors, scores)"""
        labels = np.zeros(len(self.beta), int) if self.labels is None else self.labels
        return by_pair(labels, self.beta * self.orientation)

    @cached_property
    def as_linear(self) -> Linear:
        """The weight vectors of a linear kernel."""
        return Linear(dense(self.vectors.T @ self.coefs), self.bias * self.orientation)

    @cached_property
    def _matrix(self) -> KernelMatrix:
        return KernelMatrix(self.kernel, self.vectors)

    def scores(self, X: Matrix, excess: np.ndarray | None = None) -> Matrix:
        if self.kernel.name == "linear":
            return self.as_linear.scores(X)
        sums = self._matrix.scores(X, self.coefs)
        if excess is not None and self.kernel.name == "rbf":
            sums *= np.exp(-self.kernel.gamma * excess)[:, None]
        return sums + self.bias * self.orientation

    @cached_property
    def pair_classes(self) -> list[sparse.csr_matrix]:
        """Two (pairs, classes) matrices, which mark each pair's first class and its second."""
        marks = sparse.eye(self.n_classes, format="csr")
        return [marks[side] for side in np.triu_indices(self.n_classes, 1)]

    @property
    def pair_signs(self) -> sparse.csr_matrix:
        return self.pair_classes[0] - self.pair_classes[1]

    def votes(self, scores: np.ndarray) -> np.ndarray:
        return (scores * self.orientation > 0) @ self.pair_signs + np.arange(self.n_classes)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        """The class with most votes, and of several the first, as in LIBSVM."""
        return self.votes(scores).argmax(axis=1)

    @property
    def has_proba(self) -> bool:
        return self.sigmoids is not None

    def proba(self, scores: np.ndarray) -> np.ndarray:
        """Pairs are coupled in closed form (Price, Knerr, Personnaz and Dreyfus, 1995)."""
        assert self.sigmoids is not None
        odds = np.exp(
            np.clip(scores * self.orientation * self.sigmoids[0] + self.sigmoids[1], -60, 60)
        )
        shares = 1 / (1 + (1 / odds) @ self.pair_classes[0] + odds @ self.pair_classes[1])
        return shares / shares.sum(axis=1, keepdims=True)

    def graph_scores(self, features: Features) -> str:
        graph = features.graph
        kernel = self.kernel
        vectors = dense(self.vectors)
        if kernel.name == "linear" or not len(vectors):
            return self.as_linear.graph_scores(features)
        if kernel.name == "rbf":
            values = graph.Exp(graph.Mul(features.squared_distances(vectors), -float(kernel.gamma)))
        else:
            offsets = np.full(len(vectors), float(kernel.coef0))
            inner = features.affine(kernel.gamma * vectors.T, offsets)
            is_poly = kernel.name == "poly"
            values = graph.Pow(inner, float(kernel.degree)) if is_poly else graph.Tanh(inner)
        return graph.Add(graph.MatMul(values, dense(self.coefs)), self.bias * self.orientation)

    def graph_ranks(self, graph: Graph, scores: str, count: int) -> str:
        wins = graph.Cast(graph.Greater(graph.Mul(scores, self.orientation), 0.0), to=graph.real)
        votes = graph.MatMul(wins, dense(self.pair_signs))
        return graph.Add(votes, np.arange(self.n_classes, dtype=float))

    def graph_proba(self, graph: Graph, scores: str, count: int) -> str:
        assert self.sigmoids is not None
        slope, offset = self.sigmoids
        first, second = map(dense, self.pair_classes)
        log_odds = graph.Add(graph.Mul(scores, slope * self.orientation), offset)
        odds = graph.Exp(graph.Clip(log_odds, -60.0, 60.0))
        against = graph.Add(graph.MatMul(graph.Div(1.0, odds), first), graph.MatMul(odds, second))
        shares = graph.Div(1.0, graph.Add(against, 1.0))
        return graph.Div(shares, graph.ReduceSum(shares, [1]))

    def graph_weights(self, width: int) -> int:
        """A graph holds the support vectors densely."""
        pairs = len(self.bias)
        is_linear = self.kernel.name == "linear"
        weights = width * pairs if is_linear else len(self.beta) * (width + pairs)
        return weights + pairs * self.n_classes
