"""A multilayer perceptron's forward pass, and back-propagation. Its weights are one flat array."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mapfit.core.block import Block, Matrix
from mapfit.core.plain import plain
from mapfit.solvers.glm.losses import Logistic, Loss, Softmax, Squared


def _sigmoid(z: np.ndarray) -> np.ndarray:
    """NumPy's tanh is vectorised, and SciPy's expit is not."""
    z *= 0.5
    np.tanh(z, out=z)
    z += 1
    z *= 0.5
    return z


Function = Callable[[np.ndarray], np.ndarray]
ACTIVATIONS: dict[str, tuple[Function, Function]] = {
    "relu": (lambda z: np.maximum(z, 0, out=z), lambda a: a > 0),
    "tanh": (lambda z: np.tanh(z, out=z), lambda a: 1 - a * a),
    "logistic": (_sigmoid, lambda a: a * (1 - a)),
    "identity": (lambda z: z, np.ones_like),
}
"""Each function, in place, and its derivative in terms of its output."""


def loss_for(classes: int) -> Loss:
    """With no classes, the label is a number."""
    return Squared() if not classes else Logistic() if classes == 2 else Softmax(classes)


@plain("layout")
@dataclass(frozen=True)
class Layout:
    sizes: list[int]
    """The inputs, each hidden layer, and the outputs."""
    activation: str

    @property
    def size(self) -> int:
        return sum((inputs + 1) * outputs for inputs, outputs in itertools.pairwise(self.sizes))

    def layers(self, weights: np.ndarray) -> list[np.ndarray]:
        """Views of shape (inputs + 1, outputs), with the biases last."""
        views = []
        end = 0
        for inputs, outputs in itertools.pairwise(self.sizes):
            views.append(weights[end : (end := end + (inputs + 1) * outputs)].reshape(-1, outputs))
        return views

    def initial(self, random: np.random.Generator) -> np.ndarray:
        """Glorot and Bengio's uniform weights."""
        weights = random.uniform(-1, 1, self.size)
        for layer in self.layers(weights):
            layer *= np.sqrt(6 / (sum(layer.shape) - 1))
        return weights

    def forward(self, weights: np.ndarray, X: Matrix) -> list[Matrix]:
        """The input, each hidden layer's output, and the scores."""
        values = [X]
        layers = self.layers(weights)
        for layer in layers:
            z = values[-1] @ layer[:-1]
            z += layer[-1]
            values.append(z if layer is layers[-1] else ACTIVATIONS[self.activation][0](z))
        return values

    def sums(self, weights: np.ndarray, loss: Loss, rows: Block) -> tuple[float, np.ndarray]:
        """The rows' weighted loss, and its gradient."""
        *values, scores = self.forward(weights, rows.X)
        losses, slope = loss.values(scores, rows.y)
        slope = slope * rows.weight[:, None]
        gradient = np.empty_like(weights)
        for layer, out, inputs in reversed(
            [*zip(self.layers(weights), self.layers(gradient), values, strict=True)]
        ):
            out[:-1] = inputs.T @ slope
            out[-1] = np.ones(len(slope)) @ slope
            if inputs is not rows.X:
                slope = np.dot(slope, layer[:-1].T)
                slope *= ACTIVATIONS[self.activation][1](inputs)
        return float(rows.weight @ losses), gradient
