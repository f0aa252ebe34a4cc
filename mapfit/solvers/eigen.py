"""The leading eigenvectors of a symmetric matrix that is known only by its products."""

from dataclasses import dataclass

import numpy as np

from mapfit.core.plain import plain

MOST_BLOCKS = 6


@plain("krylov")
@dataclass
class Krylov:
    """Block Lanczos with thick restarts, as a state that asks for the product with `block`."""

    count: int
    tol: float
    max_iter: int
    block: np.ndarray
    basis: np.ndarray
    image: np.ndarray
    """The matrix times `basis`."""
    values: np.ndarray
    vectors: np.ndarray
    iterations: int = 0
    status: str = "running"

    @classmethod
    def start(cls, width: int, count: int, tol: float, max_iter: int, seed: int) -> "Krylov":
        block = np.random.default_rng(seed).standard_normal((width, min(width, count + 10)))
        empty = np.zeros((width, 0))
        return cls(count, tol, max_iter, np.linalg.qr(block).Q, empty, empty, np.zeros(0), empty)

    def ask(self) -> np.ndarray | None:
        return self.block if self.status == "running" else None

    def tell(self, product: np.ndarray) -> None:
        size, self.iterations = self.count + 10, self.iterations + 1
        basis, image = np.hstack([self.basis, self.block]), np.hstack([self.image, product])
        values, turn = np.linalg.eigh(basis.T @ image)
        values, turn = values[::-1], turn[:, ::-1]
        vectors = basis @ turn[:, :size]
        residual = image @ turn[:, :size] - vectors * values[:size]
        self.values, self.vectors = values[: self.count], vectors[:, : self.count]
        lengths = np.linalg.norm(residual, axis=0)
        is_open = lengths > self.tol * np.maximum(values[:size], 1e-6 * values[0])
        if not is_open[: self.count].any() or basis.shape[1] >= len(basis):
            self.status = "converged"
            return
        if self.iterations >= self.max_iter:
            self.status = "max_iter"
        if basis.shape[1] >= MOST_BLOCKS * size:
            basis, image = basis @ turn[:, : 2 * size], image @ turn[:, : 2 * size]
        block = (residual[:, is_open] / lengths[is_open])[:, : len(basis) - basis.shape[1]]
        for _ in range(2):
            block = block - basis @ (basis.T @ block)
            sizes, axes = np.linalg.eigh(block.T @ block)
            block = block @ (axes[:, sizes > 1e-12] / np.sqrt(sizes[sizes > 1e-12]))
        self.basis, self.image, self.block = basis, image, block
