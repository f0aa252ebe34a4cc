"""Associative merges of partial results, and a check of their laws."""

from mapfit.reducers.laws import LawError, check_reducer
from mapfit.reducers.sums import add, concatenate

__all__ = ["LawError", "add", "check_reducer", "concatenate"]
