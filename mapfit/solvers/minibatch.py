"""Training a network in small batches, as a device does. web/src/network.js is its twin.

minimise  mean_i loss_i + alpha * |W|^2 / 2
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mapfit.core.block import Block
from mapfit.solvers.glm.losses import Loss
from mapfit.solvers.network import Layout

MOMENTUM, DECAY, EPSILON = 0.9, 0.999, 1e-8


@dataclass(frozen=True)
class Method:
    optimiser: str
    """"sgd", "momentum", or "adam" (Kingma and Ba, 2015)."""
    rate: float
    alpha: float
    batch: int


def epochs(
    layout: Layout,
    weights: np.ndarray,
    loss: Loss,
    rows: Block,
    method: Method,
    random: np.random.Generator,
) -> Iterator[float]:
    """Improve `weights` in place, and yield the mean loss of each pass over the rows."""
    penalty, steps = np.full_like(weights, method.alpha), 0
    for layer in layout.layers(penalty):
        layer[-1] = 0
    mean, square = np.zeros_like(weights), np.zeros_like(weights)
    while True:
        shuffled, total = rows[random.permutation(len(rows))], 0.0
        with np.errstate(all="ignore"):
            for at in range(0, len(rows), method.batch):
                batch = shuffled[at : at + method.batch]
                value, gradient = layout.sums(weights, loss, batch)
                move = gradient / len(batch) + penalty * weights
                total, steps = total + value, steps + 1
                if method.optimiser == "momentum":
                    move = mean = MOMENTUM * mean + move
                elif method.optimiser == "adam":
                    mean += (1 - MOMENTUM) * (move - mean)
                    square += (1 - DECAY) * (move * move - square)
                    correction = (1 - DECAY**steps) ** 0.5 / (1 - MOMENTUM**steps)
                    move = correction * mean / (np.sqrt(square) + EPSILON)
                weights -= method.rate * move
        yield total / len(rows)
