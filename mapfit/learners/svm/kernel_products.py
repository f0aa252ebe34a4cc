"""Kernel products that are too large for the driver, run as rounds.

The driver's rows are written once for each merged solve. A round sends the multipliers that moved,
and each task gets some of the rows whose slopes they change. The sums are the driver's own.
"""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from mapfit.core import files, plain
from mapfit.core.block import Matrix
from mapfit.core.rounds import Round
from mapfit.engines import Session
from mapfit.mappers import svm
from mapfit.reducers import concatenate
from mapfit.solvers.svm.kernels import Kernel, Space

_helpers: ContextVar[tuple[Session, float] | None] = ContextVar("helpers", default=None)


@contextmanager
def shared_with(session: Session, budget: float | None) -> Iterator[None]:
    """Within this block, `space` passes products of more than `budget` kernel values to the
    engine."""
    token = _helpers.set((session, session.workers.worth_a_round if budget is None else budget))
    try:
        yield
    finally:
        _helpers.reset(token)


def space(kernel: Kernel, X: Matrix) -> Space:
    helpers = _helpers.get()
    return _Shared(kernel, X, *helpers) if helpers and kernel.name != "linear" else Space(kernel, X)


class _Shared(Space):
    def __init__(self, kernel: Kernel, X: Matrix, session: Session, budget: float) -> None:
        super().__init__(kernel, X)
        self._session, self._budget, self._one_round = session, budget, threading.Lock()

    @functools.cached_property
    def _uri(self) -> str:
        uri = f"{self._session.folder()}/rows"
        files.write(uri, plain.dumps([self.kernel, self.X]))
        return uri

    def times(
        self,
        targets: np.ndarray,
        sources: np.ndarray,
        coefs: Any,
        exact: bool = True,
        of: Space | None = None,
    ) -> np.ndarray:
        if len(targets) * len(sources) <= self._budget:
            return super().times(targets, sources, coefs, exact, of)
        with self._one_round:
            mapper = functools.partial(svm.products, self._uri, sources, coefs, exact)
            tasks = np.array_split(targets, self._session.workers.slots)
            parts = self._session.run(Round(mapper, concatenate), tasks, "kernel products")
        return np.concatenate(parts or [])
