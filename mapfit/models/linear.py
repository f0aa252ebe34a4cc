"""The predictor of linear models."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from mapfit.core.block import Matrix
from mapfit.core.plain import plain
from mapfit.models.base import Predictor
from mapfit.models.onnx.features import Features
from mapfit.models.onnx.graph import Graph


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
    def has_proba(self) -> bool:
        return self.link == "logit"

    def value(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(scores[:, 0]) if self.link == "log" else scores[:, 0]

    def graph_scores(self, features: Features) -> str:
        return features.affine(self.coef, self.intercept)

    def graph_value(self, graph: Graph, scores: str) -> str:
        return graph.Exp(scores) if self.link == "log" else scores

    @property
    def p_values(self) -> np.ndarray | None:
        """Two-sided, shaped as `errors`. NaN for a coefficient that was not estimated."""
        if self.errors is None:
            return None
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = -np.abs(np.vstack([self.coef, self.intercept]) / self.errors)
        tail = special.ndtr(ratio) if np.isinf(self.freedom) else special.stdtr(self.freedom, ratio)
        return 2 * tail
