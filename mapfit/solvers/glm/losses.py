"""Pointwise losses. They see scores of shape (rows, outputs), and nothing of X."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import special

from mapfit.core.jit import compiled
from mapfit.core.plain import plain


class Loss(ABC):
    outputs = 1

    @abstractmethod
    def values(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's loss, and its derivative by each score."""

    @abstractmethod
    def curvature(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The second derivative by each score, shaped as the scores."""

    def information(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The expected value of `curvature`, on which standard errors rest."""
        return self.curvature(scores, y)


@plain("squared_loss")
@dataclass(frozen=True)
class Squared(Loss):
    """(score - y)^2 / 2"""

    def values(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residual = scores - y[:, None]
        return 0.5 * residual[:, 0] ** 2, residual

    def curvature(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.ones_like(scores)


@plain("tweedie_loss")
@dataclass(frozen=True)
class Tweedie(Loss):
    """Half the deviance of the mean exp(score), where variance grows as the mean ** power."""

    power: float

    def values(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        label_term, mean_term = self._terms(scores, y)
        p = self.power
        score = scores[:, 0]
        log_y = np.log(np.where(y > 0, y, 1.0))
        if p == 1:
            loss = y * (log_y - score - 1) + mean_term
        elif p == 2:
            loss = score - log_y + label_term - 1
        else:
            constant = (y > 0) * np.exp((2 - p) * log_y) / ((1 - p) * (2 - p))
            loss = constant - label_term / (1 - p) + mean_term / (2 - p)
        return loss, (mean_term - label_term)[:, None]

    def curvature(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        if not 1 <= self.power <= 2:  # The true curvature may be negative.
            return self.information(scores, y)
        label_term, mean_term = self._terms(scores, y)
        return np.asarray((2 - self.power) * mean_term + (self.power - 1) * label_term)[:, None]

    def information(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._terms(scores, y)[1][:, None]

    def _terms(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """y * mean ** (1 - power), and mean ** (2 - power). Capped, so that they stay finite."""
        score = scores[:, 0]
        label_term, mean_term = (
            np.exp(np.minimum(k * score, 300)) if k else np.ones(len(y))
            for k in (1 - self.power, 2 - self.power)
        )
        return y * label_term, mean_term


@plain("squared_hinge_loss")
@dataclass(frozen=True)
class SquaredHinge(Loss):
    """max(0, 1 - score)^2 for one class, and max(0, 1 + score)^2 for all others."""

    positive: int

    def values(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sign = 2.0 * (y == self.positive) - 1.0
        slack = np.maximum(1 - sign * scores[:, 0], 0)
        return slack**2, (-2 * sign * slack)[:, None]

    def curvature(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return 2.0 * (self.values(scores, y)[1] != 0)


@plain("logistic_loss")
@dataclass(frozen=True)
class Logistic(Loss):
    """log(1 + exp(-score)) for class 1, and log(1 + exp(score)) for class 0."""

    def values(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        score = np.ascontiguousarray(scores[:, 0])
        decay = np.copysign(score, -1.0)
        losses = np.log1p(np.exp(decay, out=decay))
        _finish_logistic(score, y, losses, decay)
        return losses, decay[:, None]

    def curvature(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        decay = np.exp(-np.abs(scores))
        return np.asarray(decay / (1.0 + decay) ** 2)


@plain("softmax_loss")
@dataclass(frozen=True)
class Softmax(Loss):
    """log(sum(exp(scores))) - scores[y]"""

    outputs: int

    def values(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        true_class = (np.arange(len(y)), y)
        shifted = scores - scores.max(axis=1, keepdims=True)
        slopes = np.exp(shifted)
        # Summing the other classes apart from the true one keeps a loss near zero accurate.
        true_exp = slopes[true_class]
        slopes[true_class] = 0.0
        others = slopes.sum(axis=1)
        slopes[true_class] = -others
        slopes /= (true_exp + others)[:, None]
        return np.log1p((true_exp - 1.0) + others) - shifted[true_class], slopes

    def curvature(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        proba = special.softmax(scores, axis=1)
        return np.asarray(proba * (1.0 - proba))


@compiled
def _finish_logistic(
    score: np.ndarray, y: np.ndarray, losses: np.ndarray, decay: np.ndarray
) -> None:
    """Complete the losses in place, and overwrite `decay`, exp(-|score|), with the slopes."""
    for row in range(len(score)):
        sign = 1.0 - 2.0 * y[row]
        negative_margin = sign * score[row]
        losses[row] += max(negative_margin, 0.0)
        decay[row] = sign * (1.0 if negative_margin > 0 else decay[row]) / (1.0 + decay[row])
