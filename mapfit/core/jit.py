"""How mapfit compiles its inner loops: once per machine, and free of the GIL."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any]) -> Any:
    return numba.njit(function, cache=True, nogil=True, error_model="numpy")


def reordered(function: Callable[..., Any]) -> Any:
    """Like `compiled`, but sums may be reordered so that they vectorise. NaN keeps its meaning."""
    flags = {"reassoc", "contract", "nsz"}
    return numba.njit(function, cache=True, nogil=True, error_model="numpy", fastmath=flags)


def inlined(function: Callable[..., Any]) -> Any:
    """A helper of compiled loops, expanded where it is called."""
    return numba.njit(function, forceinline=True, error_model="numpy", _nrt=False)
