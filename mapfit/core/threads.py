"""A budget of threads that nested parallel loops share, so they never outnumber the cores."""

import functools
import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_budget: ContextVar[int | None] = ContextVar("threads", default=None)
_blas_lock = threading.Lock()
_blas_limits: list[Any] = []
_idle: list[queue.SimpleQueue[Any]] = []
"""The inboxes of the pool's threads that have nothing to do."""
os.register_at_fork(after_in_child=_idle.clear)  # A child has none of its parent's threads.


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
    """Set the budget while the block runs."""
    token = _budget.set(threads)
    try:
        yield
    finally:
        _budget.reset(token)


def submit(work: Callable[[], R]) -> Future[R]:
    """Start `work` at once on a thread of the pool, with the caller's context and budget.

    The pool grows when no thread is idle, so nested calls cannot wait for each other. Its threads
    are daemons: with `ThreadPoolExecutor`, Ctrl-C would wait for a long call into C to return.
    """
    future: Future[R] = Future()
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="mapfit", daemon=True).start()
    inbox.put((future, functools.partial(copy_context().run, work)))
    return future


def _serve(inbox: queue.SimpleQueue[Any]) -> None:
    while True:
        future, work = inbox.get()
        try:
            finish = functools.partial(future.set_result, work())
        except BaseException as error:
            finish = functools.partial(future.set_exception, error)
        del work
        _idle.append(inbox)  # Before the caller wakes, so that its next call finds this thread.
        finish()
        del future, finish  # An idle thread must not keep its last result alive.


def parallel_map(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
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

    try:
        helpers = [submit(drain) for _ in range(workers - 1)]
        drain()
        for helper in helpers:
            helper.result()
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
