"""The leading eigenvectors of a symmetric matrix that is known only by its products."""

from dataclasses import dataclass

import numpy as np

from mapfit.core.plain import plain

MOST_BLOCKS = 8
SPARE = 2


@plain("krylov")
@dataclass
class Krylov:
    """Block Lanczos with thick restarts, as a state that asks for the product with `block`."""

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
    def start(cls, width: int, count: int, tol: float, max_iter: int, seed: int) -> "Krylov":
        block = np.random.default_rng(seed).standard_normal((width, min(width, count + SPARE)))
        return cls(count, tol, max_iter, _orthonormal(block, 0), [], np.zeros((0, 0)), np.zeros(0))

    @property
    def vectors(self) -> np.ndarray:
        """Once it has finished."""
        return self.basis[0]

    def ask(self) -> np.ndarray | None:
        return self.block if self.status == "running" else None

    def tell(self, product: np.ndarray) -> None:
        size, self.iterations, self.basis = (
            self.block.shape[1],
            self.iterations + 1,
            [*self.basis, self.block],
        )
        self.projected = np.pad(self.projected, (0, size))
        self.projected[-size:] = np.hstack([product.T @ part for part in self.basis])
        values, turn = np.linalg.eigh(self.projected)
        values, turn = values[::-1], turn[:, ::-1]
        rest = product - self._combined(self.projected[-size:].T)
        last = turn[-size:, : self.count]
        errors = np.einsum("ij,ij->j", last, rest.T @ rest @ last)
        self.values = values[: self.count]
        block = _orthonormal(rest, 1e-12 * values[0])
        if (
            errors <= (self.tol * np.maximum(self.values, 1e-6 * values[0])) ** 2
        ).all() or not block.size:
            self.status = "converged"
        elif self.iterations >= self.max_iter:
            self.status = "max_iter"
        else:
            self.block = _orthonormal(
                block - self._combined(np.vstack([part.T @ block for part in self.basis])), 0.1
            )
        if self.status != "running" or len(self.basis) >= MOST_BLOCKS:
            kept = 2 * self.count + SPARE if self.status == "running" else self.count
            self.basis, self.projected = [self._combined(turn[:, :kept])], np.diag(values[:kept])

    def _combined(self, shares: np.ndarray) -> np.ndarray:
        total, at = np.zeros((len(self.block), shares.shape[1])), 0
        for part in self.basis:
            total += part @ shares[at : at + part.shape[1]]
            at += part.shape[1]
        return total


def _orthonormal(block: np.ndarray, tiny: float) -> np.ndarray:
    """A basis of the directions in which the block is longer than `tiny`."""
    squares, axes = np.linalg.eigh(block.T @ block)
    is_kept = squares > max(tiny**2, 1e-14 * squares[-1])
    return block @ (axes[:, is_kept] / np.sqrt(squares[is_kept]))
