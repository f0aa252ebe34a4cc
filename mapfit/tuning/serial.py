"""Searching among any estimators. A task is one split of one branch of the tree."""

import functools
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from mapfit.core import files
from mapfit.core.rounds import Round
from mapfit.engines import Session, remote
from mapfit.engines.local import machine_memory
from mapfit.learners.base import Estimator
from mapfit.mappers import members
from mapfit.reducers import concatenate
from mapfit.tuning import together
from mapfit.tuning.tree import Candidate, Outcome, Unit, branches

COPIES = 6
"""A task is assumed to need this many times the memory of the data."""
TASKS_PER_SLOT = 8
"""A round holds this many, so that slots seldom wait for each other and a kill loses little."""


@dataclass(frozen=True)
class Side:
    X: Any
    y: Any
    weight: Any

    def __getitem__(self, rows: Any) -> "Side":
        return Side(
            *(
                None if part is None else _safe_indexing(part, rows)
                for part in (self.X, self.y, self.weight)
            )
        )

    @property
    def weights(self) -> dict[str, Any]:
        return {} if self.weight is None else {"sample_weight": self.weight}


class Problem(Protocol):
    @property
    def splits(self) -> Sequence[Any]: ...

    @property
    def size(self) -> int:
        """The bytes of rows that it does not hold itself."""

    def sides(self, split: int) -> list[Side]:
        """The training rows, and the test rows."""

    def scorers(self, split: int) -> Sequence[Callable[..., float]]: ...


@dataclass(frozen=True)
class Arrays:
    rows: Side
    splits: list[tuple[Any, Any]]
    scoring: Sequence[Callable[..., float]]
    size = 0

    def sides(self, split: int) -> list[Side]:
        return [self.rows[side] for side in self.splits[split]]

    def scorers(self, split: int) -> Sequence[Callable[..., float]]:
        return self.scoring


def units(
    session: Session, problem: Problem, candidates: list[Candidate], parallelism: int | None
) -> list[Unit]:
    leaves, groups = branches(candidates, 0)
    own = [one for one in leaves if isinstance(one.stages[0], Estimator)]
    groups += [own] * bool(own) + [[one] for one in leaves if one not in own]
    tasks = [(split, group) for split in range(len(problem.splits)) for group in groups]
    workers, content = session.workers, remote.dumps(problem)
    at_once = min(
        parallelism or workers.slots,
        max(1, machine_memory() // (COPIES * (len(content) + problem.size)))
        if workers.in_process and not parallelism
        else len(tasks),
    )
    is_held = any(members.holds_the_gil(stage) for one in candidates for stage in one.stages)
    isolate = workers.in_process and at_once > 1 and is_held
    source: Problem | str = problem
    if isolate or not workers.in_process:
        files.write(source := f"{session.folder()}/problem", content)
    mapper = functools.partial(_run, source)
    mapper = functools.partial(members.in_process, mapper) if isolate else mapper

    def run(wave: list[tuple[int, list[Candidate]]]) -> list[Outcome]:
        # With no cap to keep, single tasks let each slot take the next when it is free.
        lanes = len(wave) if at_once >= workers.slots else min(at_once, len(wave))
        return (
            session.run(
                Round(mapper, concatenate),
                [wave[lane::lanes] for lane in range(lanes)],
                f"{len(wave)} branches",
            )
            or []
        )

    step = TASKS_PER_SLOT * at_once
    return [functools.partial(run, tasks[at : at + step]) for at in range(0, len(tasks), step)]


@functools.lru_cache(maxsize=1)
def _fetched(uri: str) -> Problem:
    """The driver wrote this to its session's private folder."""
    return pickle.loads(files.read(uri))


def _run(source: Problem | str, tasks: list[tuple[int, list[Candidate]]]) -> list[Outcome]:
    problem = _fetched(source) if isinstance(source, str) else source
    outcomes: list[Outcome] = []
    for split, candidates in tasks:
        train, test = problem.sides(split)
        outcomes += _Walk(split, problem.scorers(split)).below(candidates, 0, train, test, 0.0)
    return outcomes


@dataclass(frozen=True)
class _Walk:
    split: int
    scorers: Sequence[Callable[..., float]]

    def below(
        self, candidates: list[Candidate], depth: int, train: Side, test: Side, seconds: float
    ) -> Iterator[Outcome]:
        leaves, groups = branches(candidates, depth)
        kinds: dict[object, list[Candidate]] = {}
        for one in leaves:
            last = one.stages[-1]
            kinds.setdefault(type(last) if isinstance(last, Estimator) else one.number, []).append(
                one
            )
        for kind in kinds.values():
            try:
                fitted = _fitted(
                    [clone(one.stages[-1]) for one in kind], _protected(train, kind[0].stages[-1])
                )
            except Exception as error:
                fitted = [together.Trained(error, 0.0)] * len(kind)
            yield from (
                self._scored(one, trained, test, seconds)
                for one, trained in zip(kind, fitted, strict=True)
            )
        for group in groups:
            began, step = time.perf_counter(), clone(group[0].stages[depth])
            try:
                given, held = _protected(train, step), _protected(test, step)
                X = (
                    step.fit_transform(given.X, given.y)
                    if hasattr(step, "fit_transform")
                    else step.fit(given.X, given.y).transform(given.X)
                )
                passed = (
                    Side(X, train.y, train.weight),
                    Side(step.transform(held.X), test.y, test.weight),
                )
            except Exception as error:
                yield from (Outcome.failed(one.number, self.split, error) for one in group)
            else:
                yield from self.below(
                    group, depth + 1, *passed, seconds + time.perf_counter() - began
                )

    def _scored(
        self, candidate: Candidate, trained: together.Trained, test: Side, seconds: float
    ) -> Outcome:
        began, fitted = time.perf_counter(), trained.estimator
        if isinstance(fitted, Exception):
            return Outcome.failed(candidate.number, self.split, fitted)
        try:
            scores = [
                float(scorer(fitted, test.X, *[test.y] * (test.y is not None), **test.weights))
                for scorer in self.scorers
            ]
        except Exception as error:
            return Outcome.failed(candidate.number, self.split, error)
        return Outcome(
            candidate.number,
            self.split,
            scores,
            seconds + trained.seconds,
            time.perf_counter() - began,
            None,
            getattr(fitted, "converged_", True),
        )


def _protected(side: Side, stage: Any) -> Side:
    """Other candidates share these rows, so a stage that works in place gets a copy."""
    settings = stage.get_params()
    in_place = any(
        name.rpartition("__")[2] in ("copy", "copy_X", "copy_x") and value is False
        for name, value in settings.items()
    )
    return side[np.arange(side.X.shape[0])] if in_place else side


def _fitted(estimators: list[Any], rows: Side) -> list[together.Trained]:
    began, first = time.perf_counter(), estimators[0]
    if not isinstance(first, Estimator):
        first.fit(rows.X, rows.y, **rows.weights)
        return [together.Trained(first, time.perf_counter() - began)]
    for one in estimators:
        one.set_params(engine=None)
    with first._job(rows.X, rows.y, rows.weight) as job:
        return [row[0] for row in together.train(job, estimators, [None])]
