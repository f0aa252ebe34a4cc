"""Classification by one machine for each pair of classes.

Multipliers are held as LIBSVM holds them: `alpha[row, other]`, where `other` counts the classes
that are not the row's own. In the pair (a, b) with a < b, class a is the positive one.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mapfit.core.block import Block
from mapfit.core.plain import plain
from mapfit.core.threads import spread
from mapfit.solvers.svm import dual, libsvm
from mapfit.solvers.svm.kernels import Kernel, Space


def class_pairs(n_classes: int) -> list[tuple[int, int]]:
    return list(itertools.combinations(range(n_classes), 2))


def pair_table(n_classes: int) -> np.ndarray:
    """`table[c, other]` numbers the pair in which `alpha[row, other]` takes part, for class c."""
    numbers = np.zeros((n_classes, n_classes), np.int64)
    numbers[np.triu_indices(n_classes, 1)] = np.arange(n_classes * (n_classes - 1) // 2)
    return (numbers + numbers.T)[~np.eye(n_classes, dtype=bool)].reshape(n_classes, -1)


def signs(labels: np.ndarray, n_classes: int) -> np.ndarray:
    """+1 where a row's class is the positive one of a pair, and -1 elsewhere. Shaped as alpha."""
    return np.where(np.arange(n_classes - 1) >= labels[:, None], 1.0, -1.0)


def by_pair(labels: np.ndarray, beta: np.ndarray) -> sparse.csr_matrix:
    """Signed multipliers as a sparse (rows, pairs) matrix."""
    n_classes = beta.shape[1] + 1
    rows, others = np.nonzero(beta)
    places = (rows, pair_table(n_classes)[labels[rows], others])
    shape = (len(beta), n_classes * (n_classes - 1) // 2)
    return sparse.csr_matrix((beta[rows, others], places), shape=shape)


@plain("svm_solution")
@dataclass(frozen=True)
class Machines:
    """The solution of every pair. All but `alpha` have one entry a pair; see `dual.Solution`."""

    alpha: np.ndarray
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
        return np.asarray(self.alpha.any(axis=1))


@plain("svm_trainer")
@dataclass(frozen=True)
class Trainer:
    kernel: Kernel
    C: np.ndarray
    """The penalty for each class. A row's bound is its weight times this."""
    tol: float
    max_steps: int | None = None
    solver: str = "block"

    def train(self, rows: Block, start: np.ndarray | None = None) -> Machines:
        """Solve every pair on these rows. `start` need not be feasible."""
        n_classes, space = len(self.C), Space(self.kernel, rows.X)
        members = [np.flatnonzero(rows.y == label) for label in range(n_classes)]
        bounds = rows.weight * self.C[rows.y]
        alpha = np.zeros((len(rows), n_classes - 1)) if start is None else start.copy()

        def solve(pair: tuple[int, int]) -> dual.Solution:
            a, b = pair
            both = np.concatenate([members[a], members[b]])
            target = np.where(rows.y[both] == a, 1.0, -1.0)
            cells, limit = (both, np.where(target > 0, b - 1, a)), target * bounds[both]
            problem = dual.Problem(space, both, target, np.minimum(limit, 0), np.maximum(limit, 0))
            if self.solver == "libsvm":
                solution = libsvm.solve(problem, self.tol)
            else:
                beta = _balanced(target * np.minimum(alpha[cells], bounds[both]))
                steps = self.max_steps or max(10_000_000, 100 * len(both))
                solution = dual.solve(problem, beta, self.tol, steps)
            alpha[cells] = np.abs(solution.beta)
            return solution

        solved = spread(solve, class_pairs(n_classes))
        fields = ("bias", "highest", "lowest", "objective", "steps")
        return Machines(alpha, *(np.array([getattr(one, f) for one in solved]) for f in fields))


def _balanced(beta: np.ndarray) -> np.ndarray:
    """Shrink the heavier sign until the sum is zero."""
    excess = beta.sum()
    if abs(excess) > 1e-12 * np.abs(beta).sum():
        heavy = beta * excess > 0
        beta[heavy] *= 1 - excess / beta[heavy].sum()
    return beta
