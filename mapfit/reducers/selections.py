"""Partials that keep some of the rows."""

from dataclasses import dataclass

import numpy as np

from mapfit.core.block import Block, join


def smallest(keys: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` smallest keys, in no particular order."""
    return np.argpartition(keys, count)[:count] if len(keys) > count else np.arange(len(keys))


@dataclass(frozen=True)
class Lowest:
    """The `limit` rows of each class that have the lowest keys. Ties go to the earlier row."""

    limit: int
    rows: Block
    keys: np.ndarray

    @classmethod
    def of(cls, limit: int, rows: Block, keys: np.ndarray) -> "Lowest":
        classes = rows.y if rows.y.dtype.kind == "i" else np.zeros(len(rows), int)
        order = np.lexsort((rows.position, keys, classes))
        classes = classes[order]
        rank = np.arange(len(order)) - np.searchsorted(classes, classes)
        chosen = np.sort(order[rank < limit])
        return cls(limit, rows[chosen], keys[chosen])

    def merge(self, other: "Lowest") -> "Lowest":
        rows = join([self.rows, other.rows])
        return Lowest.of(self.limit, rows, np.append(self.keys, other.keys))


@dataclass(frozen=True)
class Sample:
    """The `limit` values with the lowest random keys: a uniform sample, whatever the shards."""

    limit: int
    values: np.ndarray
    keys: np.ndarray

    @classmethod
    def of(cls, limit: int, values: np.ndarray, keys: np.ndarray) -> "Sample":
        chosen = smallest(keys, limit)
        chosen = chosen[np.argsort(keys[chosen])]
        return cls(limit, values[chosen], keys[chosen])

    def merge(self, other: "Sample") -> "Sample":
        values = np.concatenate([self.values, other.values])
        return Sample.of(self.limit, values, np.append(self.keys, other.keys))


@dataclass(frozen=True)
class Union:
    """Rows with their multipliers. Shards own disjoint rows, so nothing is counted twice."""

    rows: list[Block]
    betas: list[np.ndarray]

    def merge(self, other: "Union") -> "Union":
        return Union(self.rows + other.rows, self.betas + other.betas)


@dataclass(frozen=True)
class Extremes:
    highest: np.ndarray
    lowest: np.ndarray

    def merge(self, other: "Extremes") -> "Extremes":
        return Extremes(
            np.maximum(self.highest, other.highest), np.minimum(self.lowest, other.lowest)
        )
