"""Approximate Hessians that can be inverted cheaply. They act on (width, outputs) arrays."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import linalg

from mapfit.core.plain import plain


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
    def of(cls, hessian: np.ndarray) -> "Cholesky":
        """A singular matrix gets the least damping that lets it factor."""
        diagonal = hessian.diagonal()
        scale = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
        scaled = hessian / scale / scale[:, None]
        for damping in np.logspace(-12, 4, 9):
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


@plain("kronecker")
@dataclass(frozen=True)
class Kronecker:
    """gram (x) coupling + diag(ridge) (x) I, which falls apart along the coupling's
    eigenvectors."""

    basis: np.ndarray
    parts: list[Cholesky]

    @classmethod
    def of(cls, gram: np.ndarray, coupling: np.ndarray, ridge: np.ndarray) -> "Kronecker":
        strengths, basis = np.linalg.eigh(coupling / max(coupling.trace(), 1e-300))
        strengths = np.maximum(strengths, 1e-6)
        return cls(basis, [Cholesky.of(strength * gram + np.diag(ridge)) for strength in strengths])

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        turned = (gradient @ self.basis).T
        solved = [part.solve(column) for part, column in zip(self.parts, turned, strict=True)]
        return np.asarray(np.column_stack(solved) @ self.basis.T)
