"""The predictors of naive Bayes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from mapfit.core.block import Matrix
from mapfit.core.plain import plain
from mapfit.models.base import Predictor
from mapfit.models.linear import Linear
from mapfit.models.onnx.features import Features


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
        log_prior = np.log(np.maximum(self.prior, 1e-300))
        return log_prior - np.log(2 * np.pi * self.variance).sum(axis=1) / 2

    def scores(self, X: Matrix, excess: np.ndarray | None = None) -> Matrix:
        mean = self.mean.T
        if not sparse.issparse(X):  # Centring keeps the digits of columns with a large offset.
            middle = self.prior @ self.mean
            X = X - middle
            mean = (self.mean - middle).T
        precision = 1 / self.variance.T
        squares = (X.multiply(X) if sparse.issparse(X) else X * X) @ precision
        distances = squares - 2 * (X @ (mean * precision)) + (mean**2 * precision).sum(axis=0)
        return self.constant - distances / 2

    def graph_scores(self, features: Features) -> str:
        graph = features.graph
        deviations = graph.Sub(graph.Unsqueeze(features.dense(), [1]), self.mean - features.centre)
        scaled = graph.Div(deviations, np.sqrt(2 * self.variance))
        return graph.Sub(self.constant, graph.ReduceSumSquare(scaled, axes=[2], keepdims=0))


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

    def graph_scores(self, features: Features) -> str:
        return self.as_linear.graph_scores(features)
