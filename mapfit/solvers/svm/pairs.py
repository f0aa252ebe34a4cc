"""Classification by one machine for each pair of classes.

Multipliers are held as LIBSVM holds them: `beta[row, other]`, where `other` counts the classes
that are not the row's own. In the pair (a, b) with a < b, class a is the positive one.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mapfit.core.block import Block
from mapfit.core.plain import plain
from mapfit.core.threads import parallel_map
from mapfit.solvers.svm import dual, libsvm
from mapfit.solvers.svm.kernels import Space
from mapfit.solvers.svm.trainer import Machines, Trainer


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

    def train(self, space: Space, rows: Block, start: np.ndarray | None = None) -> Machines:
        n_classes, bounds = len(self.C), self.bounds(rows)
        members = [np.flatnonzero((rows.y == label) & (bounds > 0)) for label in range(n_classes)]
        beta = np.zeros((len(rows), self.width)) if start is None else start * (bounds > 0)[:, None]

        def solve(pair: tuple[int, int]) -> dual.Solution:
            a, b = pair
            both = np.concatenate([members[a], members[b]])
            target = np.where(rows.y[both] == a, 1.0, -1.0)
            cells, limit = (both, np.where(target > 0, b - 1, a)), target * bounds[both]
            problem = dual.Problem(space, both, target, np.minimum(limit, 0), np.maximum(limit, 0))
            is_theirs = self.solver == "libsvm"
            solution = (
                libsvm.solve(problem, self.tol) if is_theirs else self._solve(problem, beta[cells])
            )
            beta[cells] = solution.beta
            return solution

        return Machines.of(beta, parallel_map(solve, class_pairs(n_classes)))

    def compare(
        self, vectors: Space, support: Block, beta: np.ndarray, level: np.ndarray, rows: Block
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        n_classes = len(self.C)
        target, pairs = signs(rows.y, n_classes), pair_table(n_classes)[rows.y]
        slopes = target - own_products(vectors, support, beta, rows)
        highest, lowest = np.full(len(level), -np.inf), np.full(len(level), np.inf)
        np.maximum.at(highest, pairs[target > 0], slopes[target > 0])
        np.minimum.at(lowest, pairs[target < 0], slopes[target < 0])
        return highest, lowest, ((slopes - level[pairs]) * target).max(axis=1)


def own_products(vectors: Space, support: Block, beta: np.ndarray, rows: Block) -> np.ndarray:
    """Each row's decision values, less the bias, in the pairs of its own class. Shaped as beta."""
    coefs = by_pair(support.y, beta).tocsc()
    table = pair_table(beta.shape[1] + 1)
    space = Space(vectors.kernel, rows.X, like=vectors)
    products = np.empty((len(rows), beta.shape[1]))
    for label in np.unique(rows.y):
        members, relevant = np.flatnonzero(rows.y == label), coefs[:, table[label]].tocsr()
        sources = np.flatnonzero(np.diff(relevant.indptr))
        products[members] = space.times(members, sources, relevant[sources], of=vectors)
    return products
