"""What every predictor is: a fitted function of encoded features, which knows classes by number."""

from abc import ABC, abstractmethod
from dataclasses import fields
from typing import Any, ClassVar

import numpy as np
from scipy import special

from mapfit.core.block import Matrix
from mapfit.models.onnx.features import Features
from mapfit.models.onnx.graph import ExportError, Graph


class Predictor(ABC):
    """By default a regressor has one score, and a classifier's scores are log odds: one for each
    class, or with two classes only the second's."""

    task: ClassVar[str] = "regress"
    """The model's task, unless its encoding has classes."""
    compares_float32: ClassVar[bool] = False
    """Whether it compares float32 values with thresholds, so that its graph must not shift them."""

    @abstractmethod
    def scores(self, X: Matrix, excess: np.ndarray | None = None) -> Matrix:
        """`excess` is each row's squared length in further features, which training never saw."""

    @property
    def has_proba(self) -> bool:
        return True

    def value(self, scores: np.ndarray) -> np.ndarray:
        return scores[:, 0]

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(int)

    def proba(self, scores: np.ndarray) -> np.ndarray:
        is_binary = scores.shape[1] == 1
        return special.expit(scores * [-1, 1]) if is_binary else special.softmax(scores, axis=1)

    def distortion(self, X: Matrix) -> np.ndarray | None:
        """For an unsupervised model: each row's squared distance from its centre or projection."""
        return None

    def graph_scores(self, features: Features) -> str:
        """Add `scores` to the features' ONNX graph, and return the tensor's name."""
        raise ExportError(f"{type(self).__name__} has no ONNX graph")

    def graph_value(self, graph: Graph, scores: str) -> str:
        """`value`, in a graph."""
        return scores

    def graph_ranks(self, graph: Graph, scores: str, count: int) -> str:
        """From `count` scores, one number for each label. Their argmax is what `decide` gives."""
        return scores if count > 1 else graph.Mul(scores, [0.0, 1.0])

    def graph_proba(self, graph: Graph, scores: str, count: int) -> str:
        """`proba`, in a graph."""
        return graph.Softmax(self.graph_ranks(graph, scores, count), axis=1)

    def graph_weights(self, width: int) -> int:
        """How many numbers its graph holds, for features of this width."""
        return sum(part.size for part in vars(self).values() if isinstance(part, np.ndarray))

    def __getstate__(self: Any) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


class VotingPredictor(Predictor):
    """A classifier's scores are each class's share of the votes, or its probability."""

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return scores.argmax(axis=1)

    def proba(self, scores: np.ndarray) -> np.ndarray:
        return scores

    def graph_proba(self, graph: Graph, scores: str, count: int) -> str:
        return scores
