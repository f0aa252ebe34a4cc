"""The reducers that most rounds need."""

import dataclasses
from collections import Counter
from typing import Any, TypeVar

T = TypeVar("T")


def add(left: Any, right: Any) -> Any:
    """Add numbers and arrays, also within tuples, lists, dicts and dataclasses.

    A missing key or None counts as zero, and a part with a `merge` method merges itself.
    """
    if left is None or right is None:
        return right if left is None else left
    if hasattr(left, "merge"):
        return left.merge(right)
    if isinstance(left, dict):
        sums = {key: add(left.get(key), right.get(key)) for key in {**left, **right}}
        return Counter(sums) if isinstance(left, Counter) else sums
    if isinstance(left, list | tuple):
        parts = [add(a, b) for a, b in zip(left, right, strict=True)]
        return left._make(parts) if hasattr(left, "_make") else type(left)(parts)
    if dataclasses.is_dataclass(left) and not isinstance(left, type):
        names = [field.name for field in dataclasses.fields(left)]
        return dataclasses.replace(
            left, **{n: add(getattr(left, n), getattr(right, n)) for n in names}
        )
    return left + right


def concatenate(left: list[T], right: list[T]) -> list[T]:
    """Collect lists in shard order. Mappers that write use it to report what they wrote."""
    return left + right
