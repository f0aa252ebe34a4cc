"""A fitted model: the encoding, the fitted function, and the record of its training."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from mapfit.core.errors import InputError
from mapfit.data.encoding import Encoding
from mapfit.data.rows import Rows
from mapfit.models.predictors import Linear, SupportVectors


@dataclass(frozen=True)
class Model:
    learner: str
    """The name of the estimator class that fitted it."""
    parameters: dict[str, Any]
    encoding: Encoding
    predictor: Linear | SupportVectors
    guess: float
    """The best constant prediction in training: the mean, or the number of the commonest class."""
    training: dict[str, Any]
    threshold: float | None = None
    """The probability above which the second of two classes is predicted."""
    metrics: dict[str, Any] = field(default_factory=dict)

    @property
    def has_chances(self) -> bool:
        return self.encoding.classes is not None and isinstance(self.predictor, Linear)

    @property
    def cut(self) -> float:
        """The score at which the prediction changes from the first of two classes to the second."""
        return 0.0 if self.threshold is None else float(special.logit(self.threshold))

    def scores(self, rows: Rows, notes: Counter[str] | None = None) -> np.ndarray:
        return self.predictor.scores(
            self.encoding.features(rows, notes), self.encoding.excess(rows)
        )

    def decide(self, scores: np.ndarray) -> np.ndarray:
        """Predicted numbers, or class numbers."""
        return (
            scores[:, 0]
            if self.encoding.classes is None
            else self.predictor.decide(scores - self.cut)
        )

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        """Predictions in the user's own labels."""
        classes = self.encoding.classes
        return self.decide(scores) if classes is None else classes[self.decide(scores)]

    def chances(self, scores: np.ndarray) -> np.ndarray:
        """A probability for each class."""
        self.require_chances()
        assert isinstance(self.predictor, Linear)
        return self.predictor.chances(scores)

    def require_chances(self) -> None:
        if not self.has_chances:
            raise InputError(f"{self.learner} gives no probabilities: use the logistic learner")
