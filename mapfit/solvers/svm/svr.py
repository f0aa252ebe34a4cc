"""Epsilon-insensitive regression, as a dual problem with two variables for each row."""

from dataclasses import dataclass

import numpy as np

from mapfit.core.block import Block
from mapfit.core.plain import plain
from mapfit.solvers.svm import dual
from mapfit.solvers.svm.kernels import Space
from mapfit.solvers.svm.trainer import Machines, Trainer


@plain("tube_trainer")
@dataclass(frozen=True)
class SVRTrainer(Trainer):
    epsilon: float = 0.1

    def train(self, space: Space, rows: Block, start: np.ndarray | None = None) -> Machines:
        bounds, zero = self.bounds(rows), np.zeros(len(rows))
        target = np.append(rows.y - self.epsilon, rows.y + self.epsilon)
        twice = np.tile(np.arange(len(rows)), 2)
        problem = dual.Problem(
            space, twice, target, np.append(zero, -bounds), np.append(bounds, zero)
        )
        solution = self._solve(problem, np.tile(zero if start is None else start[:, 0], 2))
        return Machines.of(solution.beta.reshape(2, -1).sum(axis=0)[:, None], [solution])

    def compare(
        self, vectors: Space, support: Block, beta: np.ndarray, level: np.ndarray, rows: Block
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        space = Space(self.kernel, rows.X, like=vectors)
        residual = rows.y - space.times(
            np.arange(len(rows)), np.arange(len(support)), beta[:, 0], of=vectors
        )
        highest, lowest = residual.max(keepdims=True), residual.min(keepdims=True)
        return (
            highest - self.epsilon,
            lowest + self.epsilon,
            np.abs(residual - level) - self.epsilon,
        )
