"""Counts of distinct values, up to a limit."""

from dataclasses import dataclass
from typing import Any

from mapfit.reducers.sums import add


@dataclass(frozen=True)
class Tally:
    """Past `limit` values it stops growing, since the caller is going to refuse the column."""

    limit: int
    totals: dict[Any, Any]

    @property
    def is_over(self) -> bool:
        return len(self.totals) > self.limit

    def merge(self, other: "Tally") -> "Tally":
        if self.is_over or other.is_over:
            return self if self.is_over else other
        return Tally(self.limit, add(self.totals, other.totals))
