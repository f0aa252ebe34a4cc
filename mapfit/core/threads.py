"""A budget of threads that nested parallel loops share, so they never outnumber the cores."""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_budget: ContextVar[int | None] = ContextVar("threads", default=None)
_blas_lock = threading.Lock()
_blas_limits: list[Any] = []


@functools.cache
def cores() -> int:
    """The cores that this process may use, given its affinity and its container's quota."""
    from joblib import cpu_count

    return int(cpu_count())


def budget() -> int:
    """How many threads the calling code may keep busy."""
    return _budget.get() or cores()


@contextmanager
def limited(threads: int) -> Iterator[None]:
    token = _budget.set(threads)
    try:
        yield
    finally:
        _budget.reset(token)


def spread(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`[work(item) for item in items]` on threads that divide the caller's budget.

    After a failure no further item starts, and the earliest item's error is raised.
    """
    workers = min(budget(), len(items))
    if workers <= 1:
        return [work(item) for item in items]
    share = budget() // workers
    pending = iter(range(len(items)))
    results: dict[int, R] = {}
    failures: dict[int, BaseException] = {}

    def drain() -> None:
        with limited(share):
            while not failures and (index := next(pending, None)) is not None:
                try:
                    results[index] = work(items[index])
                except Exception as error:
                    failures[index] = error

    helpers = [
        threading.Thread(target=copy_context().run, args=(drain,), daemon=True)
        for _ in range(workers - 1)
    ]
    for helper in helpers:
        helper.start()
    try:
        drain()
        for helper in helpers:
            helper.join()
    except BaseException as interrupt:
        failures[-1] = interrupt
    if failures:
        raise failures[min(failures)]
    return [results[index] for index in range(len(items))]


@contextmanager
def blas(threads: int) -> Iterator[None]:
    """Limit BLAS, whose setting is the whole process's, until the last such block has ended."""
    with _blas_lock:
        _blas_limits.append(_blas_libraries().limit(limits=threads))
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limits.pop().restore_original_limits()


@functools.cache
def _blas_libraries() -> Any:
    import scipy.linalg  # noqa: F401  SciPy brings a BLAS of its own, which must be loaded to be found.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
