"""Multilayer perceptrons.

    minimise  (sum_i weight_i * loss_i + alpha * |W|^2 / 2) / sum_i weight_i

with the log loss, or half the squared error. A round sends the weights, and gets back the loss and
the back-propagated gradient, summed over all rows (Chu et al., 2006). The objective is not convex,
so other shards, which round otherwise, may lead to another minimum that is as good.
"""

import functools
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from mapfit.core.plain import plain
from mapfit.core.rounds import Round
from mapfit.driver.job import Job
from mapfit.learners.base import Classifier, Estimator, FitResult, Probabilistic, Regressor
from mapfit.learners.parameters import COUNT, Rule, estimator, list_of, one_of, seed
from mapfit.mappers import sums
from mapfit.models.mlp import Network
from mapfit.reducers import add
from mapfit.solvers.descent import Descent
from mapfit.solvers.glm.losses import Loss
from mapfit.solvers.network import ACTIVATIONS, Layout, loss_for
from mapfit.solvers.preconditioners import Diagonal

PATIENCE = 10


@plain("network_fit")
@dataclass
class MlpSolver:
    """The descent's point is the weights for standardised features and targets, each of which is
    (raw - `centre`) / `scale`. The last entry of both is the target's."""

    layout: Layout
    loss: Loss
    alpha: float
    total: float
    tol: float
    centre: np.ndarray
    scale: np.ndarray
    descent: Descent

    @property
    def progress(self) -> str:
        return f"loss {self.descent.value:.6g}" if self.descent.history else "starting"

    def raw(self, point: np.ndarray) -> np.ndarray:
        layers = self.layout.layers(weights := point.copy())
        layers[0][:-1] /= self.scale[:-1, None]
        layers[0][-1] -= self.centre[:-1] @ layers[0][:-1]
        layers[-1] *= self.scale[-1]
        layers[-1][-1] += self.centre[-1]
        return weights

    def ask(self) -> Round[Any] | None:
        if self.descent.status != "running":
            return None
        weights = self.raw(self.descent.trial)
        return Round(functools.partial(sums.backpropagate, self.layout, weights, self.loss), add)

    def tell(self, result: tuple[float, np.ndarray]) -> None:
        descent = self.descent
        penalised = self.raw(self.descent.trial)
        for layer in self.layout.layers(penalised):
            layer[-1] = 0
        value = (result[0] + self.alpha * penalised @ penalised / 2) / self.total
        layers = self.layout.layers(gradient := (result[1] + self.alpha * penalised) / self.total)
        layers[0][:-1] -= np.outer(self.centre[:-1], layers[0][-1])
        layers[0][:-1] /= self.scale[:-1, None]
        layers[-1] *= self.scale[-1]
        descent.tell(float(value), gradient, None)
        recent = descent.history[-PATIENCE - 1 :]
        is_level = (
            len(recent) > PATIENCE and recent[0] - recent[-1] < self.tol * self.scale[-1] ** 2
        )
        if is_level or descent.status == "stalled":  # At a kink of relu, no step goes down.
            descent.status = "converged"


@estimator
class _Perceptron(Estimator):
    """A multilayer perceptron.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int
        The units in each hidden layer.
    activation : {"relu", "tanh", "logistic", "identity"}
        The hidden units' function.
    solver : {"lbfgs", "cg", "gd"}
        Each works on the whole data. scikit-learn's "adam" and "sgd" are not offered.
    alpha : float
        The strength of the L2 penalty.
    max_iter : int
        The most steps.
    tol : float
        A fit has converged when ten steps gain less than this. For regression it is relative to the
        target's variance.
    random_state : int or RandomState
        Seeds the first weights. None means 0.

    Attributes
    ----------
    coefs_ : list of ndarray
        Each layer's weights, of shape (inputs, outputs).
    intercepts_ : list of ndarray
        Each layer's biases.
    loss_ : float
        The final objective.
    loss_curve_ : list of float
        The objective after each step.
    """

    _table_scale = "standard"
    _rules: ClassVar[dict[str, Rule]] = {
        "hidden_layer_sizes": COUNT | list_of(COUNT),
        "activation": one_of(*ACTIVATIONS),
        "solver": one_of("lbfgs", "cg", "gd"),
    }
    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    _: KW_ONLY
    solver: str = "lbfgs"
    alpha: float = 1e-4
    max_iter: int = 200
    tol: float = 1e-4
    random_state: Any = None

    def _fit(self, job: Job) -> FitResult:
        features, totals, target = job.profile.features, job.profile.totals, job.profile.target
        loss = loss_for(len(totals.classes))
        hidden = [int(size) for size in np.ravel(self.hidden_layer_sizes)]
        layout = Layout([job.encoding.width, *hidden, loss.outputs], self.activation)
        # Rare features are not stretched, which would make the first layer's start large.
        is_filled = features.nonzero > job.profile.rows / 2
        spread = np.where(is_filled, np.sqrt(features.variance), (features.high - features.low) / 2)
        scale = np.append(spread, np.sqrt(target.variance[0]) if target else 1.0)
        scale = np.where(scale > 0, scale, np.maximum(np.abs(np.append(features.mean, 0)), 1.0))
        start = layout.initial(np.random.default_rng(seed(self.random_state)))
        descent = Descent(self.solver, 1e-9, self.max_iter, start)
        descent.preconditioner = Diagonal(np.array([scale[-1] ** 2]))
        centre = np.append(features.mean, totals.mean)
        (fit,) = job.drive(
            [MlpSolver(layout, loss, self.alpha, totals.weight, self.tol, centre, scale, descent)]
        )
        history = fit.descent.history
        trouble = "it reached max_iter" if fit.descent.status == "max_iter" else None
        details = {"solver": self.solver, "iterations": len(history) - 1, "history": history}
        return FitResult(Network(layout, fit.raw(fit.descent.point)), history[-1], trouble, details)

    @property
    def coefs_(self) -> list[np.ndarray]:
        return [layer[:-1] for layer in self._predictor.layout.layers(self._predictor.weights)]

    @property
    def intercepts_(self) -> list[np.ndarray]:
        return [layer[-1] for layer in self._predictor.layout.layers(self._predictor.weights)]

    @property
    def loss_(self) -> float:
        return self.objective_

    @property
    def loss_curve_(self) -> list[float]:
        return self._model.training["history"]


@estimator
class MLPClassifier(Probabilistic, Classifier, _Perceptron):
    """A multilayer perceptron that minimises the log loss.

    Examples
    --------
    >>> X, y = [[0], [1], [4], [5]], ["low", "low", "high", "high"]
    >>> mapfit.MLPClassifier(8).fit(X, y).predict([[0.5], [4.5]]).tolist()
    ['low', 'high']
    """


@estimator
class MLPRegressor(Regressor, _Perceptron):
    """A multilayer perceptron that minimises the squared error.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> mapfit.MLPRegressor(8).fit(X, y).predict([[2]]).round(0).tolist()
    [5.0]
    """
