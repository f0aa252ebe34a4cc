"""Classification by one machine for each pair of classes.

Multipliers are held as LIBSVM holds them: `beta[row, other]`, where `other` counts the classes
that are not the row's own. In the pair (a, b) with a < b, class a is the positive one.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mapfit.core.block import Block
from mapfit.core.plain import plain
from mapfit.solvers.svm import libsvm
from mapfit.solvers.svm.dual import BlockSMO, DualProblem
from mapfit.solvers.svm.kernels import KernelMatrix
from mapfit.solvers.svm.trainer import Trainer


def class_pairs(n_classes: int) -> list[tuple[int, int]]:
    return list(itertools.combinations(range(n_classes), 2))


def pair_table(n_classes: int) -> np.ndarray:
    """`table[c, other]` numbers the pair in which `beta[row, other]` takes part, for class c."""
    numbers = np.zeros((n_classes, n_classes), np.int64)
    numbers[np.triu_indices(n_classes, 1)] = np.arange(n_classes * (n_classes - 1) // 2)
    return (numbers + numbers.T)[~np.eye(n_classes, dtype=bool)].reshape(n_classes, -1)


def signs(labels: np.ndarray, n_classes: int) -> np.ndarray:
    """+1 where a row's class is the positive one of a pair, and -1 elsewhere. Shaped as beta."""
    return np.where(np.arange(n_classes - 1) >= labels[:, None], 1.0, -1.0)


def by_pair(labels: np.ndarray, beta: np.ndarray) -> sparse.csr_matrix:
    """Signed multipliers as a sparse (rows, pairs) matrix."""
    n_classes = beta.shape[1] + 1
    rows, others = np.nonzero(beta)
    places = (rows, pair_table(n_classes)[labels[rows], others])
    shape = (len(beta), n_classes * (n_classes - 1) // 2)
    return sparse.csr_matrix((beta[rows, others], places), shape=shape)


@plain("pair_trainer")
@dataclass(frozen=True)
class PairTrainer(Trainer):
    solver: str = "block"

    def problems(self, matrix: KernelMatrix, rows: Block) -> Callable[[int], DualProblem]:
        bounds = self.bounds(rows)
        members = [np.flatnonzero((rows.y == label) & (bounds > 0)) for label in range(len(self.C))]
        pairs = class_pairs(len(self.C))

        def problem(number: int) -> DualProblem:
            a, b = pairs[number]
            both = np.concatenate([members[a], members[b]])
            target = np.where(rows.y[both] == a, 1.0, -1.0)
            limit = target * bounds[both]
            lower, upper = np.minimum(limit, 0), np.maximum(limit, 0)
            return DualProblem(matrix, both, np.where(target > 0, b - 1, a), target, lower, upper)

        return problem

    def start_solver(self, problem: DualProblem, start: np.ndarray) -> BlockSMO:
        if self.solver == "libsvm":
            return BlockSMO.start(problem, libsvm.solve(problem, self.tol), self.tol, max_steps=0)
        return super().start_solver(problem, start)

    def violations(
        self, vectors: KernelMatrix, support: Block, beta: np.ndarray, bias: np.ndarray, rows: Block
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        n_classes = len(self.C)
        target = signs(rows.y, n_classes)
        pairs = pair_table(n_classes)[rows.y]
        gradient = target - own_pair_scores(vectors, support, beta, rows)
        highest, lowest = np.full(len(bias), -np.inf), np.full(len(bias), np.inf)
        np.maximum.at(highest, pairs[target > 0], gradient[target > 0])
        np.minimum.at(lowest, pairs[target < 0], gradient[target < 0])
        return highest, lowest, ((gradient - bias[pairs]) * target).max(axis=1)


def own_pair_scores(
    vectors: KernelMatrix, support: Block, beta: np.ndarray, rows: Block
) -> np.ndarray:
    """Each row's decision values, less the bias, in the pairs of its own class. Shaped as beta."""
    coefs = by_pair(support.y, beta).tocsc()
    table = pair_table(beta.shape[1] + 1)
    matrix = KernelMatrix(vectors.kernel, rows.X, like=vectors)
    products = np.empty((len(rows), beta.shape[1]))
    for label in np.unique(rows.y):
        members = np.flatnonzero(rows.y == label)
        relevant = coefs[:, table[label]].tocsr()
        sources = np.flatnonzero(np.diff(relevant.indptr))
        products[members] = matrix.product(members, sources, relevant[sources], other=vectors)
    return products
