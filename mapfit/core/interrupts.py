"""Making sure that Ctrl-C and SIGTERM stop the work, even if a library swallows the exception.

Python raises a signal's exception in whatever code is running. In a callback from C it is printed
and dropped, and some estimators, such as scikit-learn's MLP, catch it and return a partial fit.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

_raised: ContextVar[list[BaseException] | None] = ContextVar("interrupts", default=None)


@contextmanager
def guarded() -> Iterator[None]:
    """If a signal handler raises while the block runs, the block ends with that exception.

    A block nested in another also ends with any that the outer one has seen so far.
    """
    with ExitStack() as stack:
        raised = _raised.get()
        if raised is None:
            raised = []
            if threading.current_thread() is threading.main_thread():
                stack.callback(_raised.reset, _raised.set(raised))
                for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                    if callable(handler := signal.getsignal(number)):
                        stack.enter_context(_recording(number, handler, raised))
        try:
            yield
        finally:
            if raised:
                raise raised[0]


@contextmanager
def _recording(
    number: int, handler: Callable[..., Any], raised: list[BaseException]
) -> Iterator[None]:
    def record(*arguments: Any) -> None:
        try:
            handler(*arguments)
        except BaseException as interrupt:
            raised.append(interrupt)
            raise

    signal.signal(number, record)
    try:
        yield
    finally:
        if signal.getsignal(number) is record:  # Starting Spark installs a handler that must stay.
            signal.signal(number, handler)
