"""The predictor of k-means."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mapfit.core.block import Matrix, squared_lengths
from mapfit.core.plain import plain
from mapfit.models.base import Predictor
from mapfit.models.onnx.features import Features
from mapfit.models.onnx.graph import Graph


@plain("centroids")
@dataclass(frozen=True)
class Centroids(Predictor):
    """A score is the squared distance from a centre."""

    task = "cluster"
    centres: np.ndarray
    mean: np.ndarray

    def scores(self, X: Matrix, excess: np.ndarray | None = None) -> Matrix:
        centres = self.centres
        if not sparse.issparse(X):  # Centring keeps the digits of columns with a large offset.
            X = X - self.mean
            centres = centres - self.mean
        distances = X @ (-2 * centres.T)
        distances += squared_lengths(centres)
        distances += squared_lengths(X)[:, None]
        return np.maximum(distances, 0, out=distances)

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return scores.argmin(axis=1)

    def distortion(self, X: Matrix) -> np.ndarray | None:
        return self.scores(X).min(axis=1)

    def graph_scores(self, features: Features) -> str:
        return features.squared_distances(self.centres)

    def graph_ranks(self, graph: Graph, scores: str, count: int) -> str:
        return graph.Neg(scores)
