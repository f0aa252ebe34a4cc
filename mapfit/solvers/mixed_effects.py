"""Maximum likelihood for two crossed random effects, from a Gram matrix (Bates et al., 2015).

The effect with more levels has a diagonal block, and is eliminated. One Cholesky factor of the rest
gives the profiled deviance, which is minimised over the two ratios of variances.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, sparse


@dataclass(frozen=True)
class Effects:
    coef: np.ndarray
    """One for each column except the target."""
    variances: np.ndarray
    """Of the effect with more levels, of the other, and of the noise."""
    deviance: float


def solve(gram: sparse.csr_matrix, many: slice, few: slice, rows: int) -> Effects:
    """The last column of `gram` is the target's. `many` and `few` are the columns of the effects
    with more and fewer levels, and all other columns are fixed effects."""
    columns = np.arange(gram.shape[0])
    rest = np.append(columns[few], np.delete(columns, np.r_[many, few]))
    size = few.stop - few.start
    cross = gram[many][:, rest]
    inner = gram[rest][:, rest].toarray()
    totals = gram.diagonal()[many]
    cross_transposed = cross.T.tocsr()
    fixed = np.arange(size, len(rest))
    inner[fixed, fixed] += 1e-11 * inner[fixed, fixed] + 1e-30  # Covariates may be redundant.

    def factor(log_ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        diagonal = totals + np.exp(-log_ratios[0])
        schur = inner - (cross_transposed @ (sparse.diags(1 / diagonal) @ cross)).toarray()
        schur[range(size), range(size)] += np.exp(-log_ratios[1])
        return diagonal, linalg.cholesky(schur.T, lower=True, overwrite_a=True, check_finite=False)

    def deviance(log_ratios: np.ndarray) -> float:
        diagonal, lower = factor(log_ratios)
        log_determinant = np.sum(np.log(diagonal) + log_ratios[0]) + np.sum(
            2 * np.log(lower.diagonal()[:size]) + log_ratios[1]
        )
        return float(log_determinant + rows * (1 + np.log(2 * np.pi * lower[-1, -1] ** 2 / rows)))

    options = {"final_tr_radius": 1e-4}
    best = optimize.minimize(
        deviance, [-1.5, -1.5], method="COBYQA", bounds=[(-18, 12)] * 2, options=options
    )
    diagonal, lower = factor(best.x)
    solved = linalg.solve_triangular(lower[:-1, :-1], lower[-1, :-1], lower=True, trans="T")
    coef = np.empty(len(columns) - 1)
    coef[rest[:-1]] = solved
    coef[many] = cross @ np.append(-solved, 1) / diagonal
    return Effects(coef, lower[-1, -1] ** 2 / rows * np.append(np.exp(best.x), 1), float(best.fun))
