"""Training a network in small batches, as a device does. web/src/network.js does the same.

minimise  mean_i loss_i + alpha * |W|^2 / 2
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mapfit.core.block import Block
from mapfit.solvers.glm.losses import Loss
from mapfit.solvers.network import Layout

MOMENTUM = 0.9
BETA_2 = 0.999
EPSILON = 1e-8


@dataclass(frozen=True)
class OptimiserSettings:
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
    method: OptimiserSettings,
    random: np.random.Generator,
) -> Iterator[float]:
    """Improve `weights` in place, and yield the mean loss of each pass over the rows."""
    penalty = np.full_like(weights, method.alpha)
    steps = 0
    for layer in layout.layers(penalty):
        layer[-1] = 0
    first_moment = np.zeros_like(weights)
    second_moment = np.zeros_like(weights)
    while True:
        shuffled = rows[random.permutation(len(rows))]
        total = 0.0
        with np.errstate(all="ignore"):
            for start in range(0, len(rows), method.batch):
                batch = shuffled[start : start + method.batch]
                value, gradient = layout.sums(weights, loss, batch)
                update = gradient / len(batch) + penalty * weights
                total += value
                steps += 1
                if method.optimiser == "momentum":
                    update = first_moment = MOMENTUM * first_moment + update
                elif method.optimiser == "adam":
                    first_moment += (1 - MOMENTUM) * (update - first_moment)
                    second_moment += (1 - BETA_2) * (update * update - second_moment)
                    correction = (1 - BETA_2**steps) ** 0.5 / (1 - MOMENTUM**steps)
                    update = correction * first_moment / (np.sqrt(second_moment) + EPSILON)
                weights -= method.rate * update
        yield total / len(rows)
