"""The map/reduce contract.

A round maps a pure function over the shards, and merges the partial results with an associative
reducer. Partials merge in a binary tree that is fixed by shard number, so every engine adds the
same floating-point numbers in the same order, and a reducer need not be commutative.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

P = TypeVar("P")
Node: TypeAlias = tuple[int, int]
"""(level, index): the merge of the 2 ** level shards that start at index * 2 ** level."""


@dataclass(frozen=True)
class Round(Generic[P]):
    """One pass over the shards: what a solver asks for, and what an engine runs.

    Parameters
    ----------
    mapper : callable
        From a shard to a partial result, or None for nothing. It may run twice, and may write
        files.
    reducer : callable
        Merges two partials, the earlier shards' first. It must not change either.
    tasks : int
        For a solver's round that reads no shards: the mapper is given each number below this.

    Examples
    --------
    >>> with mapfit.session() as live:
    ...     live.run(mapfit.Round(abs, max), [3, -7, 5])
    7
    """

    mapper: Callable[[Any], P | None]
    reducer: Callable[[P, P], P]
    tasks: int | None = None


@dataclass(frozen=True)
class BatchedMapper:
    """A mapper that `combined` joins with others of its function, into one pass over a shard."""

    function: Callable[[list[Any], Any], list[Any] | None]
    """(requests, shard) -> a partial result for each request, or None for nothing."""
    request: Any

    def __call__(self, shard: Any) -> Any:
        return _map_all([self], shard)[0]


PAUSE: Round[None] = Round(lambda _: None, lambda *_: None, tasks=0)
"""Asked for between the parts of a long computation on the driver, so that it can be saved."""


class Solver(Protocol):
    """A fit as a state. It never runs a round: it asks for one, and is told the result."""

    def ask(self) -> Round[Any] | None:
        """The round that it needs next, or None when it has finished. Asking twice is harmless."""

    def tell(self, result: Any) -> None: ...


class Tree(Generic[P]):
    """Partials of any subset of the shards, merged as far as that subset allows."""

    def __init__(self, reducer: Callable[[P, P], P], shards: int) -> None:
        self._reducer = reducer
        self._shards = shards
        self.nodes: dict[Node, P | None] = {}

    def add(self, node: Node, partial: P | None) -> None:
        level, index = node
        while 1 << level < self._shards:
            sibling = (level, index ^ 1)
            if sibling in self.nodes:
                other = self.nodes.pop(sibling)
                left, right = (other, partial) if index & 1 else (partial, other)
                partial = merge(self._reducer, left, right)
            elif (index ^ 1) << level < self._shards:
                break
            level = level + 1
            index = index >> 1
        self.nodes[level, index] = partial

    def result(self) -> P | None:
        if list(self.nodes) != [((self._shards - 1).bit_length(), 0)]:
            raise RuntimeError(f"a round of {self._shards} shards ended with {sorted(self.nodes)}")
        return next(iter(self.nodes.values()))


def merge(reducer: Callable[[P, P], P], left: P | None, right: P | None) -> P | None:
    """The reducer, with None as its identity."""
    if left is None or right is None:
        return right if left is None else left
    return reducer(left, right)


def fold(reducer: Callable[[P, P], P], partials: Iterable[P | None]) -> P | None:
    """Merge partials in order, as a mapper does with those of its blocks."""
    return functools.reduce(functools.partial(merge, reducer), partials, None)


def combined(rounds: list[Round[Any]]) -> Round[list[Any]]:
    """One round that does the work of several with the same tasks, and lists their results."""
    mapper = functools.partial(_map_all, [one.mapper for one in rounds])
    reducer = functools.partial(_reduce_all, [one.reducer for one in rounds])
    return Round(mapper, reducer, rounds[0].tasks)


def _map_all(mappers: list[Any], shard: Any) -> list[Any]:
    partials: dict[int, Any] = {}
    batches: dict[Any, dict[int, Any]] = {}
    for index, mapper in enumerate(mappers):
        if isinstance(mapper, BatchedMapper):
            batches.setdefault(mapper.function, {})[index] = mapper.request
        else:
            partials[index] = mapper(shard)
    for function, requests in batches.items():
        if answers := function(list(requests.values()), shard):
            partials.update(zip(requests, answers, strict=True))
    return [partials.get(index) for index in range(len(mappers))]


def _reduce_all(reducers: list[Any], left: list[Any], right: list[Any]) -> list[Any]:
    return list(map(merge, reducers, left, right))
