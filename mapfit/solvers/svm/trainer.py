"""What the cascade needs of a kind of support vector machine."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from mapfit.core.block import Block
from mapfit.core.plain import plain
from mapfit.core.sampling import Fold
from mapfit.solvers.svm import dual
from mapfit.solvers.svm.kernels import Kernel, Space


@plain("svm_solution")
@dataclass(frozen=True)
class Machines:
    """Solved machines. All but `beta` have one entry a machine; see `dual.Solution`."""

    beta: np.ndarray
    """Each row's signed multiplier in each machine that it takes part in."""
    bias: np.ndarray
    highest: np.ndarray
    lowest: np.ndarray
    objective: np.ndarray
    steps: np.ndarray

    @classmethod
    def of(cls, beta: np.ndarray, solved: list[dual.Solution]) -> "Machines":
        fields = ("bias", "highest", "lowest", "objective", "steps")
        return cls(beta, *(np.array([getattr(one, name) for one in solved]) for name in fields))

    @property
    def gap(self) -> float:
        return float((self.highest - self.lowest).max(initial=0))

    @property
    def is_support(self) -> np.ndarray:
        return np.asarray(self.beta.any(axis=1))


@dataclass(frozen=True)
class Trainer(ABC):
    kernel: Kernel
    C: np.ndarray
    """The penalty for each class, or the one penalty. A row's bound is its weight times this."""
    tol: float
    max_steps: int | None = None
    without: Fold | None = None
    """Rows that it must not see."""

    @property
    def width(self) -> int:
        """How many machines a row takes part in."""
        return max(len(self.C) - 1, 1)

    def bounds(self, rows: Block) -> np.ndarray:
        bounds = rows.weight * (self.C[rows.y] if len(self.C) > 1 else self.C)
        return bounds * ~self.without.holds(rows.position) if self.without else bounds

    @abstractmethod
    def train(self, space: Space, rows: Block, start: np.ndarray | None = None) -> Machines:
        """Solve for these rows, which `space` holds. `start` need not be feasible."""

    @abstractmethod
    def compare(
        self, vectors: Space, support: Block, beta: np.ndarray, level: np.ndarray, rows: Block
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For rows with no multiplier: each machine's highest and lowest slope, and how far each
        row's slope lies on the wrong side of `level`."""

    def _solve(self, problem: dual.Problem, start: np.ndarray) -> dual.Solution:
        beta = np.clip(start, problem.lower, problem.upper)
        if abs(excess := beta.sum()) > 1e-12 * np.abs(beta).sum():
            heavy = beta * excess > 0
            beta[heavy] *= 1 - excess / beta[heavy].sum()
        return dual.solve(
            problem, beta, self.tol, self.max_steps or max(10_000_000, 100 * len(beta))
        )
