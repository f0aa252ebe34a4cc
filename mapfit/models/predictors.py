"""The fitted functions. They take encoded features, and know classes only by number."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse, special

from mapfit.core.block import Matrix, dense
from mapfit.core.plain import plain
from mapfit.solvers.svm.kernels import Kernel, Space
from mapfit.solvers.svm.pairs import by_pair


@plain("linear")
@dataclass(frozen=True)
class Linear:
    """One score for a number or for the second of two classes; otherwise one for each class."""

    coef: np.ndarray
    """(width, scores)"""
    intercept: np.ndarray

    def scores(self, X: Matrix, excess: np.ndarray | None = None) -> np.ndarray:
        return np.asarray(X @ self.coef + self.intercept)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return np.asarray(
            scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(int)
        )

    def chances(self, scores: np.ndarray) -> np.ndarray:
        if scores.shape[1] > 1:
            return np.asarray(special.softmax(scores, axis=1))
        return np.asarray(special.expit(scores * [-1, 1]))


@plain("svm")
@dataclass(frozen=True)
class SupportVectors:
    """One score for each pair of classes (a, b), positive for a. With two classes it is negated,
    so that a positive score means the second class, as it does for a linear model."""

    kernel: Kernel
    vectors: Matrix
    labels: np.ndarray
    beta: np.ndarray
    """Signed multipliers, (vectors, classes - 1), laid out as in `solvers.svm.pairs`."""
    bias: np.ndarray
    position: np.ndarray
    """Each vector's row in the training input."""

    @property
    def n_classes(self) -> int:
        return int(self.beta.shape[1] + 1)

    @property
    def orientation(self) -> float:
        return -1.0 if self.n_classes == 2 else 1.0

    @cached_property
    def coefs(self) -> sparse.csr_matrix:
        """(vectors, scores)"""
        return by_pair(self.labels, self.beta * self.orientation)

    @cached_property
    def as_linear(self) -> Linear:
        """The weight vectors of a linear kernel."""
        return Linear(dense(self.vectors.T @ self.coefs), self.bias * self.orientation)

    @cached_property
    def _space(self) -> Space:
        return Space(self.kernel, self.vectors)

    def scores(self, X: Matrix, excess: np.ndarray | None = None) -> np.ndarray:
        """`excess` is each row's squared length in further features, where all vectors are zero."""
        if self.kernel.name == "linear":
            return self.as_linear.scores(X)
        rows = Space(self.kernel, X, like=self._space)
        sums = rows.times(
            np.arange(X.shape[0]), np.arange(len(self.labels)), self.coefs, of=self._space
        )
        if excess is not None and self.kernel.name == "rbf":
            sums *= np.exp(-self.kernel.gamma * excess)[:, None]
        return np.asarray(sums + self.bias * self.orientation)

    @cached_property
    def ballot(self) -> sparse.csr_matrix:
        """(pairs, classes): +1 for each pair's first class and -1 for its second."""
        first, second = (
            sparse.eye(self.n_classes, format="csr")[side]
            for side in np.triu_indices(self.n_classes, 1)
        )
        return first - second

    def votes(self, scores: np.ndarray) -> np.ndarray:
        return np.asarray((scores * self.orientation > 0) @ self.ballot + np.arange(self.n_classes))

    def decide(self, scores: np.ndarray) -> np.ndarray:
        """The class with most votes, and of several the first, as in LIBSVM."""
        return np.asarray(self.votes(scores).argmax(axis=1))

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}
