"""The leading eigenvectors of a symmetric matrix that is known only by its products."""

from dataclasses import dataclass

import numpy as np

from mapfit.core.plain import plain

MAX_BLOCKS = 8
OVERSAMPLING = 2


@plain("krylov")
@dataclass
class BlockLanczos:
    """Block Lanczos with thick restarts, as a state that is told the product with `block`."""

    count: int
    tol: float
    max_iter: int
    block: np.ndarray
    basis: list[np.ndarray]
    """Orthonormal blocks."""
    projected: np.ndarray
    """The matrix in that basis."""
    values: np.ndarray
    iterations: int = 0
    status: str = "running"

    @classmethod
    def start(cls, width: int, count: int, tol: float, max_iter: int, seed: int) -> "BlockLanczos":
        block = np.random.default_rng(seed).standard_normal(
            (width, min(width, count + OVERSAMPLING))
        )
        return cls(count, tol, max_iter, _orthonormal(block, 0), [], np.zeros((0, 0)), np.zeros(0))

    @property
    def vectors(self) -> np.ndarray:
        """The eigenvectors, as columns. They are valid once the iteration has finished."""
        return self.basis[0]

    def tell(self, product: np.ndarray) -> None:
        size = self.block.shape[1]
        self.iterations += 1
        self.basis = [*self.basis, self.block]
        self.projected = np.pad(self.projected, (0, size))
        self.projected[-size:] = np.hstack([product.T @ part for part in self.basis])
        values, ritz_vectors = np.linalg.eigh(self.projected)
        values, ritz_vectors = values[::-1], ritz_vectors[:, ::-1]
        residual = product - self._combine(self.projected[-size:].T)
        last = ritz_vectors[-size:, : self.count]
        squared_errors = np.einsum("ij,ij->j", last, residual.T @ residual @ last)
        self.values = values[: self.count]
        block = _orthonormal(residual, 1e-12 * values[0])
        if (
            squared_errors <= (self.tol * np.maximum(self.values, 1e-6 * values[0])) ** 2
        ).all() or not block.size:
            self.status = "converged"
        elif self.iterations >= self.max_iter:
            self.status = "max_iter"
        else:
            self.block = _orthonormal(
                block - self._combine(np.vstack([part.T @ block for part in self.basis])), 0.1
            )
        if self.status != "running" or len(self.basis) >= MAX_BLOCKS:
            kept = 2 * self.count + OVERSAMPLING if self.status == "running" else self.count
            self.basis = [self._combine(ritz_vectors[:, :kept])]
            self.projected = np.diag(values[:kept])

    def _combine(self, coefficients: np.ndarray) -> np.ndarray:
        total = np.zeros((len(self.block), coefficients.shape[1]))
        offset = 0
        for part in self.basis:
            total += part @ coefficients[offset : offset + part.shape[1]]
            offset += part.shape[1]
        return total


def _orthonormal(block: np.ndarray, threshold: float) -> np.ndarray:
    """A basis of the directions in which the block is longer than `threshold`."""
    squares, eigenvectors = np.linalg.eigh(block.T @ block)
    is_kept = squares > max(threshold**2, 1e-14 * squares[-1])
    return block @ (eigenvectors[:, is_kept] / np.sqrt(squares[is_kept]))
