"""Pointwise losses. They see scores of shape (rows, outputs), and nothing of X."""

import itertools
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import special

from mapfit.core.plain import plain


class Loss(ABC):
    outputs = 1

    @abstractmethod
    def values(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's loss, and its derivative by each score."""

    @abstractmethod
    def curvature(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The second derivative by each score, shaped as the scores."""

    def terms(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Weights h, one column for each of `axes()`: a row's Hessian is the sum of h v v'."""
        return self.curvature(scores, y)

    def axes(self) -> np.ndarray:
        return np.ones((1, 1))

    def coupling(self, scores: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """The weighted sum of the rows' Hessians, (outputs, outputs)."""
        return np.diag(weight @ self.curvature(scores, y))


@plain("squared_loss")
@dataclass(frozen=True)
class Squared(Loss):
    """(score - y)^2 / 2"""

    def values(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residual = scores - y[:, None]
        return 0.5 * residual[:, 0] ** 2, residual

    def curvature(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.ones_like(scores)


@plain("logistic_loss")
@dataclass(frozen=True)
class Logistic(Loss):
    """log(1 + exp(-score)) for class 1, and log(1 + exp(score)) for class 0."""

    def values(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sign = 1.0 - 2.0 * y
        against = sign * scores[:, 0]
        small = np.exp(-np.abs(against))
        wrong = np.where(against > 0, 1.0, small) / (1.0 + small)
        return np.maximum(against, 0) + np.log1p(small), (sign * wrong)[:, None]

    def curvature(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        small = np.exp(-np.abs(scores))
        return np.asarray(small / (1.0 + small) ** 2)


@plain("softmax_loss")
@dataclass(frozen=True)
class Softmax(Loss):
    """log(sum(exp(scores))) - scores[y]"""

    outputs: int

    def values(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = (np.arange(len(y)), y)
        shifted = scores - scores.max(axis=1, keepdims=True)
        slopes = np.exp(shifted)
        # Keeping the row's own class apart preserves the digits of a loss near zero.
        mine, slopes[own] = slopes[own], 0.0
        others = slopes.sum(axis=1)
        slopes[own] = -others
        slopes /= (mine + others)[:, None]
        return np.log1p((mine - 1.0) + others) - shifted[own], slopes

    def curvature(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        chances = special.softmax(scores, axis=1)
        return np.asarray(chances * (1.0 - chances))

    def terms(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        chances, (a, b) = special.softmax(scores, axis=1), np.triu_indices(self.outputs, 1)
        return np.asarray(chances.take(a, axis=1) * chances.take(b, axis=1))

    def axes(self) -> np.ndarray:
        return np.array([a - b for a, b in itertools.combinations(np.eye(self.outputs), 2)])

    def coupling(self, scores: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        chances = special.softmax(scores, axis=1)
        shared = chances.T @ (chances * weight[:, None])
        np.fill_diagonal(shared, 0.0)
        return np.asarray(np.diag(shared.sum(axis=1)) - shared)
