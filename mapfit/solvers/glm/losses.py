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
        (pull, push), p, score = self._parts(scores, y), self.power, scores[:, 0]
        log_y = np.log(np.where(y > 0, y, 1.0))
        if p == 1:
            loss = y * (log_y - score - 1) + push
        elif p == 2:
            loss = score - log_y + pull - 1
        else:
            least = (y > 0) * np.exp((2 - p) * log_y) / ((1 - p) * (2 - p))
            loss = least - pull / (1 - p) + push / (2 - p)
        return loss, (push - pull)[:, None]

    def curvature(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        if not 1 <= self.power <= 2:  # The true curvature may be negative.
            return self.information(scores, y)
        pull, push = self._parts(scores, y)
        return np.asarray((2 - self.power) * push + (self.power - 1) * pull)[:, None]

    def information(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._parts(scores, y)[1][:, None]

    def _parts(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """y * mean ** (1 - power), and mean ** (2 - power). Wild trial steps stay finite."""
        score = scores[:, 0]
        pull, push = (
            np.exp(np.minimum(k * score, 300)) if k else np.ones(len(y))
            for k in (1 - self.power, 2 - self.power)
        )
        return y * pull, push


@plain("squared_hinge_loss")
@dataclass(frozen=True)
class SquaredHinge(Loss):
    """max(0, 1 - score)^2 for one class, and max(0, 1 + score)^2 for all others."""

    positive: int

    def values(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sign = 2.0 * (y == self.positive) - 1.0
        shortfall = np.maximum(1 - sign * scores[:, 0], 0)
        return shortfall**2, (-2 * sign * shortfall)[:, None]

    def curvature(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return 2.0 * (self.values(scores, y)[1] != 0)


@plain("logistic_loss")
@dataclass(frozen=True)
class Logistic(Loss):
    """log(1 + exp(-score)) for class 1, and log(1 + exp(score)) for class 0."""

    def values(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        score = np.ascontiguousarray(scores[:, 0])
        small = np.copysign(score, -1.0)
        losses = np.log1p(np.exp(small, out=small))
        _finish_logistic(score, y, losses, small)
        return losses, small[:, None]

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
        proba = special.softmax(scores, axis=1)
        return np.asarray(proba * (1.0 - proba))


@compiled
def _finish_logistic(
    score: np.ndarray, y: np.ndarray, losses: np.ndarray, small: np.ndarray
) -> None:
    """`small`, which is exp(-|score|), becomes the slope."""
    for row in range(len(score)):
        sign = 1.0 - 2.0 * y[row]
        against = sign * score[row]
        losses[row] += max(against, 0.0)
        small[row] = sign * (1.0 if against > 0 else small[row]) / (1.0 + small[row])
