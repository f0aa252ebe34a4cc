"""Approximate Hessians that can be inverted cheaply. They act on (width, outputs) arrays."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import linalg

from mapfit.core.plain import plain
from mapfit.core.threads import parallel_map


class Preconditioner(Protocol):
    def solve(self, gradient: np.ndarray) -> np.ndarray: ...


@plain("diagonal")
@dataclass(frozen=True)
class Diagonal:
    diagonal: np.ndarray

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        return np.asarray(gradient / self.diagonal)


@plain("cholesky")
@dataclass(frozen=True)
class Cholesky:
    """A dense Hessian over the flattened array, with its diagonal scaled to one."""

    factor: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, hessian: np.ndarray, is_stiff: bool = False) -> "Cholesky":
        """A singular matrix gets the least damping that lets it factor.

        A stiff one has true eigenvalues near rounding error, so its damping starts lower.
        """
        diagonal = hessian.diagonal()
        scale = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
        scaled = hessian / scale / scale[:, None]
        for damping in np.logspace(-16, 4, 21) if is_stiff else np.logspace(-12, 4, 9):
            np.fill_diagonal(scaled, 1 + damping)
            factor, failed = linalg.lapack.dpotrf(scaled.T, lower=True)
            if not failed:
                return cls(factor.T, scale)
        return cls(np.eye(len(scale)), scale)

    def matrix(self) -> np.ndarray:
        root = self.factor * self.scale
        return np.asarray(root.T @ root)

    @property
    def least_pivot(self) -> float:
        return float(self.factor.diagonal().min() ** 2)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        scaled = gradient.ravel() / self.scale
        solved = linalg.cho_solve((self.factor.T, True), scaled, check_finite=False)
        return np.asarray(solved / self.scale).reshape(gradient.shape)


@plain("blocks")
@dataclass(frozen=True)
class BlockDiagonal:
    """A Hessian for each output, and nothing between outputs. Inverses are faster to apply."""

    inverses: np.ndarray

    @classmethod
    def of(cls, hessians: np.ndarray) -> "BlockDiagonal":
        def inverse(hessian: np.ndarray) -> np.ndarray:
            part = Cholesky.of(hessian)
            lower = linalg.lapack.dpotri(part.factor.T, lower=True)[0]
            return (lower + np.tril(lower, -1).T) / part.scale / part.scale[:, None]

        return cls(np.array(parallel_map(inverse, list(hessians))))

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        solved = np.matmul(self.inverses, np.ascontiguousarray(gradient.T)[:, :, None])[:, :, 0].T
        # Softmax coefficients stay where they sum to zero, and this keeps the solve symmetric
        # there.
        return np.ascontiguousarray(
            solved - solved.mean(axis=1, keepdims=True) * (len(self.inverses) > 1)
        )
