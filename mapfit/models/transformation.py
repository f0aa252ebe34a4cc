"""A fitted step, such as a scaler or PCA, as a model of its own."""

from dataclasses import dataclass

import numpy as np

from mapfit.core.block import Matrix, squared_lengths
from mapfit.core.plain import plain
from mapfit.data.steps import Projection, Step
from mapfit.models.base import Predictor
from mapfit.models.kmeans import Centroids
from mapfit.models.onnx.features import Features


@plain("transformation")
@dataclass(frozen=True)
class Transformation(Predictor):
    """The scores are a step's features."""

    task = "transform"
    step: Step

    def scores(self, X: Matrix, excess: np.ndarray | None = None) -> Matrix:
        return self.step.apply(X)

    def graph_scores(self, features: Features) -> str:
        features = features.after(self.step)
        return features.graph.Add(features.dense(), features.centre)

    def distortion(self, X: Matrix) -> np.ndarray | None:
        if not isinstance(step := self.step, Projection):
            return None
        kept = squared_lengths(X @ step.axes.T - step.axes @ step.mean)
        return np.maximum(Centroids(step.mean[None], step.mean).scores(X)[:, 0] - kept, 0)
