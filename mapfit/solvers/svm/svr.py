"""Epsilon-insensitive regression, as a dual problem with two variables for each row."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mapfit.core.block import Block
from mapfit.core.plain import plain
from mapfit.solvers.svm.dual import DualProblem
from mapfit.solvers.svm.kernels import KernelMatrix
from mapfit.solvers.svm.trainer import Trainer


@plain("svr_trainer")
@dataclass(frozen=True)
class SVRTrainer(Trainer):
    epsilon: float = 0.1

    def problems(self, matrix: KernelMatrix, rows: Block) -> Callable[[int], DualProblem]:
        bounds = self.bounds(rows)
        zero = np.zeros(len(rows))
        lower, upper = np.append(zero, -bounds), np.append(bounds, zero)
        target = np.append(rows.y - self.epsilon, rows.y + self.epsilon)
        twice = np.tile(np.arange(len(rows)), 2)
        return lambda _: DualProblem(matrix, twice, np.zeros_like(twice), target, lower, upper)

    def violations(
        self, vectors: KernelMatrix, support: Block, beta: np.ndarray, bias: np.ndarray, rows: Block
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        residual = rows.y - vectors.scores(rows.X, beta[:, 0])
        highest = residual.max(keepdims=True) - self.epsilon
        lowest = residual.min(keepdims=True) + self.epsilon
        return highest, lowest, np.abs(residual - bias) - self.epsilon
