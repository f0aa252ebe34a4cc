"""Linear classifiers.

    minimise  C * sum_i weight_i * loss_i + l1_ratio * |W|_1 + (1 - l1_ratio) * |W|^2 / 2

The loss is -log P(y_i | x_i) for `LogisticRegression`, and the squared hinge for `LinearSVC`. See
`mapfit.learners.linear.glm` for their rounds. The result is exact, however the rows are split.
"""

import math
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np

from mapfit.core.errors import InputError
from mapfit.driver.job import Job
from mapfit.driver.profile import Totals
from mapfit.learners.base import Probabilistic, WeightedClassifier
from mapfit.learners.linear import glm
from mapfit.learners.parameters import NONE, POSITIVE, Rule, estimator, number, one_of
from mapfit.solvers.glm.losses import Logistic, Softmax, SquaredHinge

ABSENT = -45.0
"""The score of a class that has no weight. Its probability is below rounding error."""


@estimator
class _LinearClassifier(WeightedClassifier, glm.Glm):
    """A linear classifier.

    Parameters
    ----------
    C : float
        The weight of the loss against the penalty.
    """

    C: float = 1.0

    def decision_function(self, X: Any) -> np.ndarray:
        """For each row of `X`, a score for each class, or one for the second of two classes."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @property
    def n_iter_(self) -> Any:
        return np.array([self._model.training["iterations"]])


@estimator
class LogisticRegression(Probabilistic, _LinearClassifier):
    """Logistic regression, with softmax for more than two classes.

    Parameters
    ----------
    C : float
        The weight of the loss against the penalty. With `inf` there is no penalty, and `objective_`
        is the loss alone.
    l1_ratio : float
        The share of the penalty that is L1, from 0 to 1.

    Examples
    --------
    >>> X, y = [[0], [1], [4], [5]], ["low", "low", "high", "high"]
    >>> mapfit.LogisticRegression().fit(X, y).predict([[0.5], [4.5]]).tolist()
    ['low', 'high']
    """

    _rules: ClassVar[dict[str, Rule]] = {"C": POSITIVE | one_of(math.inf)}
    _: KW_ONLY
    l1_ratio: float = 0.0

    def _problems(self, job: Job, totals: Totals) -> list[glm.GlmProblem]:
        factors = self._class_factors(job, totals)
        # Even odds have the greatest curvature, so the first steps from there do not overshoot.
        logs = np.where(totals.classes * factors > 0, 0.0, ABSENT)
        loss = Logistic() if len(logs) == 2 else Softmax(len(logs))
        intercept = np.diff(logs) if len(logs) == 2 else logs - logs.mean()
        unit = 1.0 if math.isinf(self.C) else self.C
        weights = None if self.class_weight is None else factors
        return [glm.GlmProblem(loss, 1 / self.C, self.l1_ratio, unit, intercept, weights)]


@estimator
class LinearSVC(_LinearClassifier):
    """A linear support vector machine, for one class against the rest.

    All classes share their rounds. As in LIBLINEAR, with more than two classes a class's weight
    counts only in its own machine.

    Parameters
    ----------
    penalty : {"l2", "l1"}
        The norm of the penalty.
    loss : {"squared_hinge"}
        For the plain hinge, use `CascadeSVC(kernel="linear")`.
    l1_ratio : float
        The share of the penalty that is L1. If given, it overrides `penalty`.
    intercept_scaling : float
        The intercept is penalised as the weight of a feature that always has this value.

    Examples
    --------
    >>> X, y = [[0], [1], [4], [5]], ["low", "low", "high", "high"]
    >>> mapfit.LinearSVC().fit(X, y).predict([[0.5], [4.5]]).tolist()
    ['low', 'high']
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "penalty": one_of("l2", "l1"),
        "loss": one_of("squared_hinge", "hinge"),
        "l1_ratio": number(0, most=1) | NONE,
        "intercept_scaling": POSITIVE,
    }
    _: KW_ONLY
    penalty: str = "l2"
    loss: str = "squared_hinge"
    l1_ratio: float | None = None
    intercept_scaling: float = 1.0

    def check_parameters(self) -> None:
        super().check_parameters()
        if self.loss == "hinge":
            raise InputError("for the plain hinge loss, use CascadeSVC(kernel='linear')")

    def _problems(self, job: Job, totals: Totals) -> list[glm.GlmProblem]:
        factors = self._class_factors(job, totals)
        ratio = float(self.penalty == "l1") if self.l1_ratio is None else self.l1_ratio
        weights = {1: factors}
        if len(factors) > 2:
            weights = dict(enumerate(np.where(np.eye(len(factors)), factors, 1.0)))
        feature = self.intercept_scaling if self.fit_intercept else None
        return [
            glm.GlmProblem(SquaredHinge(label), 1 / self.C, ratio, self.C, 0.0, weight, feature)
            for label, weight in weights.items()
        ]

    @property
    def n_iter_(self) -> Any:
        return self._model.training["iterations"]
