"""Which worker maps which shards in a round, and when the driver takes their partials.

The unit of work is a subtree of the round's merge tree, so the result does not depend on who maps
it. A subtree goes back to the worker that last had it, whose cache holds its rows.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice

from mapfit.core.errors import MapfitError
from mapfit.core.rounds import Node
from mapfit.engines.worker import Place, Work

ATTEMPTS = 4
"""How often a subtree may fail or lose its worker. Spark and Hadoop allow a task as many."""
MOST_UNASKED = 16
UNASKED_BYTES = 1 << 22
"""Workers send their partials unasked if the round has at most MOST_UNASKED subtrees, or if they
come to less than this. Otherwise the driver fetches them in the order in which they merge."""
FETCHED_AT_ONCE = 4


class Schedule:
    """One round's subtrees, by number. `homes` says who last had each, and is kept up to date."""

    def __init__(self, shards: int, level: int, homes: dict[int, Place]) -> None:
        self.subtrees = -(-shards >> level)
        self._shards = shards
        self._level = level
        self._homes = homes
        self.missing = dict.fromkeys(range(self.subtrees))
        """The subtrees whose partials the driver still lacks, in order."""
        self._waiting = set(self.missing)
        self._mapping: dict[bytes, list[int]] = {}
        self._held: dict[int, tuple[bytes, Node]] = {}
        """The holder of each partial that has not arrived, and its node, by its first subtree."""
        self._fetching: set[int] = set()
        self._failures = Counter[int]()

    def balance(self, places: Collection[Place]) -> None:
        """Take from each worker what it has beyond an even share, for later ones to take."""
        share = math.ceil(self.subtrees / max(1, len(places)))
        counts = Counter[Place]()
        for subtree, home in sorted(self._homes.items()):
            counts[home] += 1
            if home in places and counts[home] > share:
                del self._homes[subtree]

    def assign(
        self, workers: dict[bytes, Place], expects_more: bool
    ) -> Iterator[tuple[bytes, Work]]:
        """Work for those that have none. With `expects_more`, rows that an absent worker has
        cached are left for it."""
        if not self._waiting:
            return
        present = set(workers.values())
        own: dict[Place | None, list[int]] = {}
        for subtree in sorted(self._waiting):
            own.setdefault(self._homes.get(subtree), []).append(subtree)
        free = [(peer, place) for peer, place in workers.items() if peer not in self._mapping]
        loads = Counter(self._homes.values())
        for peer, place in sorted(free, key=lambda worker: loads[worker[1]]):
            absent = [home for home in own if home and home not in present and own[home]]
            same_disk = [home for home in absent if home.disk == place.disk]
            if place in own or same_disk:
                subtrees = own.pop(place if place in own else same_disk[0])
            elif own.get(None):
                subtrees = [own[None].pop(0)]
            elif absent and not expects_more:
                subtrees = [own[absent[0]].pop(0)]
            else:
                continue
            self._homes |= dict.fromkeys(subtrees, place)
            self._waiting -= set(subtrees)
            self._mapping[peer] = subtrees
            yield peer, self._work(subtrees)

    def _work(self, subtrees: list[int]) -> Work:
        size = 1 << self._level
        indices = [range(at * size, min((at + 1) * size, self._shards)) for at in subtrees]
        if self.subtrees <= MOST_UNASKED:
            return Work(indices, math.inf)
        return Work(indices, UNASKED_BYTES * len(subtrees) / self.subtrees)

    def mapped(self, peer: bytes, nodes: list[Node]) -> None:
        del self._mapping[peer]
        self._held |= {self._under(node)[0]: (peer, node) for node in nodes}

    def arrived(self, node: Node) -> None:
        del self._held[self._under(node)[0]]
        for subtree in self._under(node):
            del self.missing[subtree]

    def to_fetch(self) -> list[tuple[bytes, Node]]:
        """The held partials whose turn has come."""
        first = set(islice(self.missing, FETCHED_AT_ONCE)) & self._held.keys() - self._fetching
        self._fetching |= first
        return [self._held[subtree] for subtree in sorted(first)]

    def failed(self, peer: bytes, error: MapfitError) -> None:
        """Let any worker try what this one was mapping, or raise `error` after enough attempts."""
        for subtree in self._mapping.pop(peer, ()):
            self._failures[subtree] += 1
            if self._failures[subtree] == ATTEMPTS:
                raise error
            self._waiting.add(subtree)
            del self._homes[subtree]

    def lost(self, peer: bytes) -> None:
        cause = f"a worker died {ATTEMPTS} times on the same shards, perhaps for lack of memory"
        self.failed(peer, MapfitError(cause))
        for first, (holder, node) in list(self._held.items()):
            if holder == peer:
                del self._held[first]
                self._fetching.discard(first)
                self._waiting.update(self._under(node))

    def _under(self, node: Node) -> range:
        level, index = node
        height = level - self._level
        return range(index << height, min((index + 1) << height, self.subtrees))
