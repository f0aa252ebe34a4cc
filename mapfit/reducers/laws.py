"""Checks that a reducer gives one answer however the engine groups the partials."""

import copy
import dataclasses
import itertools
import pickle
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import cloudpickle
import numpy as np
from scipy import sparse

P = TypeVar("P")


class LawError(AssertionError):
    """A reducer broke one of the laws of a round."""


def check_reducer(reducer: Callable[[P, P], P], partials: Sequence[P], rtol: float = 1e-9) -> None:
    """Check that a reducer is associative, leaves its arguments alone, and can be pickled.

    Parameters
    ----------
    reducer : callable
        Merges two partials.
    partials : sequence
        At least three samples.
    rtol : float
        Numbers may differ by this share of the largest in their array.

    Raises
    ------
    LawError
        If the reducer breaks one of those laws.

    Examples
    --------
    >>> mapfit.check_reducer(max, [1, 5, 3])
    """
    if len(partials) < 3:
        raise ValueError("checking a reducer takes at least three sample partials")

    def merged(left: P, right: P) -> P:
        copies = copy.deepcopy(left), copy.deepcopy(right)
        result = reducer(*copies)
        if not _same(copies, (left, right), 0):
            raise LawError("the reducer changed an argument, which a retried task would use again")
        try:
            shipped = pickle.loads(cloudpickle.dumps(result))
        except Exception as error:
            raise LawError(f"a result cannot be sent between machines: {error}") from error
        if not _same(shipped, result, 0):
            raise LawError("a result changes when it is sent between machines")
        return result

    for i, j, k in itertools.islice(itertools.permutations(range(len(partials)), 3), 120):
        a, b, c = partials[i], partials[j], partials[k]
        if not _same(merged(merged(a, b), c), merged(a, merged(b, c)), rtol):
            raise LawError(
                f"the reducer is not associative on partials {i}, {j} and {k},"
                " so its result would depend on the number of shards"
            )


def _same(a: Any, b: Any, rtol: float) -> bool:
    is_container = isinstance(a, dict) or sparse.issparse(a)
    is_plain_object = hasattr(a, "__dict__") and not is_container and "__eq__" not in vars(type(a))
    if dataclasses.is_dataclass(a) or is_plain_object:
        names = [f.name for f in dataclasses.fields(a)] if dataclasses.is_dataclass(a) else vars(a)
        return type(a) is type(b) and all(_same(getattr(a, n), getattr(b, n), rtol) for n in names)
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key], rtol) for key in a)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(_same(x, y, rtol) for x, y in zip(a, b, strict=True))
    a, b = (np.asarray(x.toarray() if sparse.issparse(x) else x) for x in (a, b))
    if a.shape != b.shape or a.dtype.kind != "f":
        return bool(np.array_equal(a, b))
    largest = np.abs(a[np.isfinite(a)]).max(initial=0)
    return bool(np.allclose(a, b, rtol=0, atol=rtol * largest, equal_nan=True))
