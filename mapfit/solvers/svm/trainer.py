"""Training all the machines of a model: one for each pair of classes, or one for regression."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mapfit.core.block import Block
from mapfit.core.plain import plain
from mapfit.core.sampling import Fold
from mapfit.core.threads import parallel_map
from mapfit.solvers.svm.dual import WORKING_SET, BlockSMO, DualProblem, DualResult
from mapfit.solvers.svm.kernels import Kernel, KernelMatrix, block_buffer


@plain("svm_solution")
@dataclass(frozen=True)
class Solution:
    """All but `beta` have one entry for each machine; see `DualResult`."""

    beta: np.ndarray
    """Each row's signed multiplier in each machine that it takes part in."""
    bias: np.ndarray
    highest: np.ndarray
    lowest: np.ndarray
    objective: np.ndarray
    steps: np.ndarray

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
    held_out: Fold | None = None
    """Rows that it must not train on."""

    def bounds(self, rows: Block) -> np.ndarray:
        bounds = rows.weight * (self.C[rows.y] if len(self.C) > 1 else self.C)
        return bounds * ~self.held_out.holds(rows.position) if self.held_out else bounds

    @abstractmethod
    def problems(self, matrix: KernelMatrix, rows: Block) -> Callable[[int], DualProblem]:
        """A function from a machine's number to its problem on these rows, which `matrix` holds."""

    @abstractmethod
    def violations(
        self, vectors: KernelMatrix, support: Block, beta: np.ndarray, bias: np.ndarray, rows: Block
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For rows with no multiplier: each machine's highest and lowest gradient, and how far
        each row violates the KKT conditions. `vectors` holds the rows of `support`."""

    def start_solver(self, problem: DualProblem, start: np.ndarray) -> BlockSMO:
        """A solver that begins at a feasible point near `start`."""
        beta = np.clip(start, problem.lower, problem.upper)
        if abs(excess := beta.sum()) > 1e-12 * np.abs(beta).sum():
            same_sign = beta * excess > 0
            beta[same_sign] *= 1 - excess / beta[same_sign].sum()
        max_steps = self.max_steps or max(10_000_000, 100 * len(beta))
        return BlockSMO.start(problem, beta, self.tol, max_steps)

    def train(self, matrix: KernelMatrix, rows: Block, start: np.ndarray | None = None) -> Solution:
        """Solve in one go."""
        training = Training.start(self, rows, start)
        training.advance(matrix, rows)
        return training.solution()


@plain("svm_training")
@dataclass
class Training:
    """Machines that are being solved. The result does not depend on where `advance` stops."""

    trainer: Trainer
    beta: np.ndarray
    """The finished machines' multipliers, and the starting point of the others."""
    machines: list[Any]
    """Each is None, then a `BlockSMO`, then a `DualResult`."""

    @classmethod
    def start(cls, trainer: Trainer, rows: Block, beta: np.ndarray | None = None) -> "Training":
        """`beta` need not be feasible."""
        n_classes = max(len(trainer.C), 2)
        if beta is None:
            beta = np.zeros((len(rows), n_classes - 1))
        else:
            beta = beta * (trainer.bounds(rows) > 0)[:, None]
        return cls(trainer, beta, [None] * math.comb(n_classes, 2))

    @property
    def running(self) -> list[BlockSMO]:
        return [machine for machine in self.machines if isinstance(machine, BlockSMO)]

    def ready(self, budget: float) -> list[int]:
        """The unfinished machines, but for those that wait for a product of over `budget`."""
        return [
            number
            for number, one in enumerate(self.machines)
            if one is None or (isinstance(one, BlockSMO) and not one.is_waiting(budget))
        ]

    def advance(
        self, matrix: KernelMatrix, rows: Block, budget: float = math.inf, seconds: float = math.inf
    ) -> None:
        """Go on until no machine is `ready`, or for about `seconds`, but at least for one step."""
        deadline = time.monotonic() + seconds
        problem_of = self.trainer.problems(matrix, rows)
        ready = self.ready(budget)

        def advance_one(number: int) -> None:
            if number != ready[0] and time.monotonic() >= deadline:
                return
            problem = problem_of(number)
            cells = problem.rows, problem.columns
            solver = self.machines[number] or self.trainer.start_solver(problem, self.beta[cells])
            buffer = block_buffer(min(len(problem.rows), WORKING_SET))
            while not (solver.result or solver.is_waiting(budget)):
                solver.step(problem, buffer)
                if time.monotonic() >= deadline:
                    break
            self.machines[number] = solver.result or solver
            if solver.result:
                self.beta[cells] = 0
                np.add.at(self.beta, cells, solver.beta)  # In regression, two variables share one.

        parallel_map(advance_one, ready)

    @property
    def is_done(self) -> bool:
        return all(isinstance(machine, DualResult) for machine in self.machines)

    def solution(self) -> Solution:
        names = ("bias", "highest", "lowest", "objective", "steps")
        return Solution(
            self.beta, *(np.array([getattr(one, name) for one in self.machines]) for name in names)
        )
