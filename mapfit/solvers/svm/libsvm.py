"""LIBSVM itself as the solver of one two-class problem."""

from typing import Any

import numpy as np
from scipy import sparse

from mapfit.core import threads
from mapfit.solvers.svm.dual import DualProblem

CACHE_MB = 500


def solve(problem: DualProblem, tol: float) -> np.ndarray:
    """The signed multipliers, solved from scratch with one bound for each class."""
    from libsvm.svmutil import svm_train
    from threadpoolctl import threadpool_limits

    beta = np.zeros(len(problem.rows))
    if problem.upper.any() and problem.lower.any():
        kind, gamma, coef0, degree = problem.matrix.kernel.formula
        options = (
            f"-q -t {kind} -g {gamma} -r {coef0} -d {degree} -e {tol} -m {CACHE_MB}"
            f" -c 1 -w1 {problem.upper.max()} -w-1 {-problem.lower.min()}"
        )
        X = sparse.csr_matrix(problem.matrix.X[problem.rows], dtype=np.float64)

        def train() -> Any:
            with threadpool_limits(threads.budget(), "openmp"):
                return svm_train(problem.target, X, options)

        # On the main thread, Ctrl-C would be raised in LIBSVM's print callback, which drops it.
        model = threads.submit(train).result()
        support = np.array(model.get_sv_indices(), np.int64) - 1
        beta[support] = problem.target[support] * np.abs(model.sv_coef[0][: model.l])
    return beta
