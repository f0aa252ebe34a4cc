"""The fitted functions. They take encoded features, and know classes only by number."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import sparse, special

from mapfit.core.block import Matrix, dense, squared_lengths
from mapfit.core.plain import plain
from mapfit.data.steps import Projection, Step
from mapfit.solvers.network import Layout
from mapfit.solvers.svm.kernels import Kernel, Space
from mapfit.solvers.svm.pairs import by_pair


class Predictor(ABC):
    """By default there is one score for a number or for the second of two classes, and otherwise
    one for each class; and a classifier's scores are log odds."""

    task: ClassVar[str] = "regress"
    """What it does if there are no classes."""

    @abstractmethod
    def scores(self, X: Matrix, excess: np.ndarray | None = None) -> Matrix:
        """`excess` is each row's squared length in further features, which training never saw."""

    @property
    def has_chances(self) -> bool:
        return True

    def value(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, 0]

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(int)

    def chances(self, scores: np.ndarray) -> np.ndarray:
        is_binary = scores.shape[1] == 1
        return special.expit(scores * [-1, 1]) if is_binary else special.softmax(scores, axis=1)

    def distortion(self, X: Matrix) -> np.ndarray | None:
        """For an unsupervised model: each row's squared distance from its summary."""
        return None

    def __getstate__(self: Any) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


class Shares(Predictor):
    """A classifier's scores are each class's share of the votes, or its probability."""

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return scores.argmax(axis=1)

    def chances(self, scores: np.ndarray) -> np.ndarray:
        return scores


@plain("linear")
@dataclass(frozen=True)
class Linear(Predictor):
    coef: np.ndarray
    """(width, scores)"""
    intercept: np.ndarray
    link: str = "identity"
    """"log" for a mean that is exp(score), and "logit" for probabilities."""
    errors: np.ndarray | None = None
    """Standard errors, (width + 1, scores), with the intercept's last."""
    freedom: float = np.inf
    """The degrees of freedom of the estimated dispersion."""

    def scores(self, X: Matrix, excess: np.ndarray | None = None) -> Matrix:
        return X @ self.coef + self.intercept

    @property
    def has_chances(self) -> bool:
        return self.link == "logit"

    def value(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(scores[:, 0]) if self.link == "log" else scores[:, 0]

    @property
    def p_values(self) -> np.ndarray | None:
        """Two-sided, shaped as `errors`. NaN for a coefficient that was not estimated."""
        if self.errors is None:
            return None
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = -np.abs(np.vstack([self.coef, self.intercept]) / self.errors)
        return 2 * (
            special.ndtr(ratio) if np.isinf(self.freedom) else special.stdtr(self.freedom, ratio)
        )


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
    """(2, pairs): the slope and offset that turn a pair's score into log odds for its first
    class."""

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
    def _space(self) -> Space:
        return Space(self.kernel, self.vectors)

    def scores(self, X: Matrix, excess: np.ndarray | None = None) -> Matrix:
        if self.kernel.name == "linear":
            return self.as_linear.scores(X)
        rows = Space(self.kernel, X, like=self._space)
        sums = rows.times(
            np.arange(rows.size), np.arange(len(self.beta)), self.coefs, of=self._space
        )
        if excess is not None and self.kernel.name == "rbf":
            sums *= np.exp(-self.kernel.gamma * excess)[:, None]
        return sums + self.bias * self.orientation

    @cached_property
    def sides(self) -> list[sparse.csr_matrix]:
        """Two (pairs, classes) matrices, which mark each pair's first class and its second."""
        marks = sparse.eye(self.n_classes, format="csr")
        return [marks[side] for side in np.triu_indices(self.n_classes, 1)]

    @property
    def ballot(self) -> sparse.csr_matrix:
        return self.sides[0] - self.sides[1]

    def votes(self, scores: np.ndarray) -> np.ndarray:
        return (scores * self.orientation > 0) @ self.ballot + np.arange(self.n_classes)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        """The class with most votes, and of several the first, as in LIBSVM."""
        return self.votes(scores).argmax(axis=1)

    @property
    def has_chances(self) -> bool:
        return self.sigmoids is not None

    def chances(self, scores: np.ndarray) -> np.ndarray:
        """Pairs are coupled in closed form (Price, Knerr, Personnaz and Dreyfus, 1995)."""
        assert self.sigmoids is not None
        odds = np.exp(
            np.clip(scores * self.orientation * self.sigmoids[0] + self.sigmoids[1], -60, 60)
        )
        shares = 1 / (1 + (1 / odds) @ self.sides[0] + odds @ self.sides[1])
        return shares / shares.sum(axis=1, keepdims=True)


@plain("network")
@dataclass(frozen=True)
class Network(Predictor):
    layout: Layout
    weights: np.ndarray

    def scores(self, X: Matrix, excess: np.ndarray | None = None) -> Matrix:
        return self.layout.forward(self.weights, X)[-1]


@plain("gaussians")
@dataclass(frozen=True)
class Gaussians(Predictor):
    """A score is the joint log likelihood of a class and the row."""

    totals: np.ndarray
    prior: np.ndarray
    mean: np.ndarray
    """(classes, width)"""
    variance: np.ndarray

    @property
    def constant(self) -> np.ndarray:
        return (
            np.log(np.maximum(self.prior, 1e-300))
            - np.log(2 * np.pi * self.variance).sum(axis=1) / 2
        )

    def scores(self, X: Matrix, excess: np.ndarray | None = None) -> Matrix:
        precision, middle = 1 / self.variance.T, self.prior @ self.mean * (not sparse.issparse(X))
        X, mean = X if sparse.issparse(X) else X - middle, (self.mean - middle).T
        squares = (X.multiply(X) if sparse.issparse(X) else X * X) @ precision
        return (
            self.constant
            - (squares - 2 * (X @ (mean * precision)) + (mean**2 * precision).sum(axis=0)) / 2
        )


@plain("multinomials")
@dataclass(frozen=True)
class Multinomials(Predictor):
    totals: np.ndarray
    prior: np.ndarray
    counts: np.ndarray
    """(classes, width)"""
    alpha: float

    @cached_property
    def as_linear(self) -> Linear:
        smoothed = self.counts + self.alpha
        logs = np.log(smoothed / smoothed.sum(axis=1, keepdims=True))
        return Linear(np.ascontiguousarray(logs.T), np.log(np.maximum(self.prior, 1e-300)), "logit")

    def scores(self, X: Matrix, excess: np.ndarray | None = None) -> Matrix:
        return self.as_linear.scores(X)


@plain("centroids")
@dataclass(frozen=True)
class Centroids(Predictor):
    """A score is the squared distance from a centre."""

    task = "cluster"
    centres: np.ndarray
    mean: np.ndarray

    def scores(self, X: Matrix, excess: np.ndarray | None = None) -> Matrix:
        middle = self.mean * (not sparse.issparse(X))
        X, centres = X if sparse.issparse(X) else X - middle, self.centres - middle
        distances = X @ (-2 * centres.T)
        distances += squared_lengths(centres)
        distances += squared_lengths(X)[:, None]
        return np.maximum(distances, 0, out=distances)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return scores.argmin(axis=1)

    def distortion(self, X: Matrix) -> np.ndarray | None:
        return self.scores(X).min(axis=1)


@plain("transformation")
@dataclass(frozen=True)
class Transformation(Predictor):
    """The scores are a step's features."""

    task = "transform"
    step: Step

    def scores(self, X: Matrix, excess: np.ndarray | None = None) -> Matrix:
        return self.step.apply(X)

    def distortion(self, X: Matrix) -> np.ndarray | None:
        if not isinstance(step := self.step, Projection):
            return None
        kept = squared_lengths(X @ step.axes.T - step.axes @ step.mean)
        return np.maximum(Centroids(step.mean[None], step.mean).scores(X)[:, 0] - kept, 0)
