"""The predictor of multilayer perceptrons."""

from dataclasses import dataclass

import numpy as np

from mapfit.core.block import Matrix
from mapfit.core.plain import plain
from mapfit.models.base import Predictor
from mapfit.models.onnx.features import Features
from mapfit.solvers.network import Layout

OPERATORS = {"relu": "Relu", "tanh": "Tanh", "logistic": "Sigmoid", "identity": "Identity"}
"""ONNX's name for each activation."""


@plain("network")
@dataclass(frozen=True)
class Network(Predictor):
    layout: Layout
    weights: np.ndarray

    def scores(self, X: Matrix, excess: np.ndarray | None = None) -> Matrix:
        return self.layout.forward(self.weights, X)[-1]

    def graph_scores(self, features: Features) -> str:
        graph = features.graph
        first, *others = self.layout.layers(self.weights)
        values = features.affine(first[:-1], first[-1])
        for layer in others:
            values = getattr(graph, OPERATORS[self.layout.activation])(values)
            values = graph.Add(graph.MatMul(values, layer[:-1]), layer[-1])
        return values
