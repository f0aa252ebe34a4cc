"""Counts of distinct values, up to a limit."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ValueCounts:
    """Past `limit` values it stops growing, since the caller is going to refuse the column."""

    limit: int
    totals: dict[Any, Any]

    @property
    def is_over(self) -> bool:
        return len(self.totals) > self.limit

    def merge(self, other: "ValueCounts") -> "ValueCounts":
        if self.is_over or other.is_over:
            return self if self.is_over else other
        totals = dict(self.totals)
        for key, total in other.totals.items():
            totals[key] = totals.get(key, 0) + total
        return ValueCounts(self.limit, totals)
