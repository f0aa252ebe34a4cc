"""A fitted model: the encoding, the fitted function, and the record of its training."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mapfit.core.block import Matrix
from mapfit.core.errors import InputError
from mapfit.data.encoding import Encoding
from mapfit.data.rows import Rows
from mapfit.models.base import Predictor
from mapfit.models.provenance import Provenance
from mapfit.models.transformation import Transformation


@dataclass(frozen=True)
class Model:
    learner: str
    """The name of the estimator class that fitted it."""
    parameters: dict[str, Any]
    encoding: Encoding
    predictor: Predictor
    guess: float
    """The best constant prediction in training: the mean, or the number of the commonest class."""
    training: dict[str, Any]
    threshold: float | None = None
    """The probability above which the second of two classes is predicted."""
    metrics: dict[str, Any] = field(default_factory=dict)
    provenance: Provenance | None = None
    """Which rows it trained on, if `mapfit train` or `mapfit tune` made it."""

    @property
    def task(self) -> str:
        """One of "classify", "regress", "cluster" and "transform"."""
        return self.predictor.task if self.encoding.classes is None else "classify"

    @property
    def has_proba(self) -> bool:
        return self.task == "classify" and self.predictor.has_proba

    @property
    def as_encoding(self) -> Encoding:
        """A transformer's encoding followed by its step, for use in front of another model."""
        assert isinstance(self.predictor, Transformation)
        return self.encoding.then(self.predictor.step)

    def scores(self, rows: Rows, counts: Counter[str] | None = None) -> Matrix:
        X = self.encoding.features(rows, counts)
        return self.predictor.scores(X, self.encoding.excess(rows))

    def decide(self, scores: np.ndarray) -> np.ndarray:
        """Predicted numbers, or the numbers of classes or clusters."""
        if self.task == "regress":
            return self.predictor.value(scores)
        if self.threshold is not None:
            return (self.proba(scores)[:, 1] > self.threshold).astype(int)
        return self.predictor.decide(scores)

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        """Predictions in the user's own labels."""
        classes = self.encoding.classes
        return self.decide(scores) if classes is None else classes[self.decide(scores)]

    def proba(self, scores: np.ndarray) -> np.ndarray:
        """A probability for each class."""
        self.require_proba()
        return self.predictor.proba(scores)

    def require_proba(self) -> None:
        if not self.has_proba:
            remedy = ": train it with probability=true" if "probability" in self.parameters else ""
            raise InputError(f"this {self.learner} gives no probabilities{remedy}")
