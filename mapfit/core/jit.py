"""How mapfit compiles its inner loops: once per machine, and free of the GIL."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba

from mapfit.core.scratch import user_folder


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a loop when it is first called."""
    return _cached(numba.njit(function, nogil=True, error_model="numpy"))


def reordered(function: Callable[..., Any]) -> Any:
    """Like `compiled`, but sums may be reordered so that they vectorise. NaN keeps its meaning."""
    flags = {"reassoc", "contract", "nsz"}
    return _cached(numba.njit(function, nogil=True, error_model="numpy", fastmath=flags))


def inlined(function: Callable[..., Any]) -> Any:
    """A helper of compiled loops, expanded where it is called."""
    return numba.njit(function, forceinline=True, error_model="numpy", _nrt=False)


def _cached(loop: Any) -> Any:
    """Keep the machine code beside the package, in the home folder, or among temporary files.

    If none of these can be written, each process compiles the loop again.
    """
    try:
        loop.enable_caching()
    except RuntimeError:
        configured = numba.config.CACHE_DIR
        with suppress(OSError, RuntimeError):
            numba.config.CACHE_DIR = str(user_folder() / "numba")
            loop.enable_caching()
        numba.config.CACHE_DIR = configured
    return loop
