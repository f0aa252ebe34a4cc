"""The walk over candidates as a tree of pipeline steps, which fits each distinct prefix once."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from mapfit.learners.batched_fit import attempt
from mapfit.tuning.candidates import Candidate, is_builtin
from mapfit.tuning.results import Outcome

Group = list[Candidate]


class SplitRows(ABC):
    """One split's training and test rows, after some steps of a pipeline."""

    split: int

    @abstractmethod
    def after(self, step: Any) -> "SplitRows":
        """Fit the step to the training rows, and pass both sides through it."""

    @abstractmethod
    def evaluate(self, group: Group) -> list[Outcome]:
        """Fit and score the last stages of one of `branches`."""

    def fork(
        self, branch: Callable[[Any, Group], list[Outcome]], groups: list[Group]
    ) -> list[list[Outcome]]:
        """Go down each branch with these rows."""
        return [branch(self, group) for group in groups]


def branches(candidates: Sequence[Candidate], depth: int) -> list[Group]:
    """Groups that have the same stage at this depth, or that end there and can share a job."""
    groups: dict[Any, Group] = {}
    for candidate in candidates:
        stage = candidate.stages[depth]
        is_last = depth == len(candidate.stages) - 1
        key = stage.data_needs() if is_last and is_builtin(stage) else candidate.keys[depth]
        groups.setdefault((repr(candidate.options), is_last, key), []).append(candidate)
    return list(groups.values())


def walk(rows: SplitRows, candidates: Sequence[Candidate], depth: int = 0) -> list[Outcome]:
    """The outcomes of candidates whose first `depth` steps the rows have passed through."""

    def descend(rows: SplitRows, group: Group) -> list[Outcome]:
        if depth == len(group[0].stages) - 1:
            return rows.evaluate(group)
        began = time.perf_counter()
        passed = rows.after(group[0].stages[depth])
        seconds = time.perf_counter() - began
        outcomes = walk(passed, group, depth + 1)
        return [replace(outcome, fit_seconds=outcome.fit_seconds + seconds) for outcome in outcomes]

    def branch(rows: SplitRows, group: Group) -> list[Outcome]:
        return or_failed(attempt(descend, rows, group), group, rows.split)

    return [outcome for part in rows.fork(branch, branches(candidates, depth)) for outcome in part]


def or_failed(result: list[Outcome] | Exception, group: Group, split: int) -> list[Outcome]:
    """The outcomes, or the exception as each candidate's failure."""
    if isinstance(result, Exception):
        return [Outcome.failed(candidate.number, split, result) for candidate in group]
    return result
