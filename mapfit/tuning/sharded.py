"""Searching among mapfit's own estimators and steps, on rows that stay in their shards."""

import functools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mapfit.data.cells import Cells
from mapfit.data.dataset import Dataset
from mapfit.learners.job import Job
from mapfit.tuning import gathered, scorers, serial, together
from mapfit.tuning.folds import Split
from mapfit.tuning.tree import Candidate, Outcome, Unit, branches


@dataclass(frozen=True)
class Sharded:
    job: Job
    """Of all the rows. Its encoding is used only where it holds nothing learned from test rows."""
    data: Dataset
    cells: Cells
    splits: list[Split]
    metrics: Sequence[str]
    beta: float
    parallelism: int | None

    def units(self, candidates: list[Candidate]) -> list[Unit]:
        shared, groups = [], dict[str, list[Candidate]]()
        for one in candidates:
            if (
                len(one.stages) == 1
                and not one.options
                and together.can_share_folds(self.job, one.stages[0])
            ):
                shared.append(one)
            else:
                groups.setdefault(repr(one.options), []).append(one)
        units: list[Unit] = [lambda: self._all_folds(shared)] * bool(shared)
        for group in groups.values():
            foreign = [one for one in group if gathered.suits(self.job, one)]
            if foreign and isinstance(found := together.attempt(self._gathered, foreign), list):
                units, group = units + found, [one for one in group if one not in foreign]
            numbers = range(len(self.splits) if group else 0)
            units += [functools.partial(self._one_fold, group, number) for number in numbers]
        return units

    def _training_rows(self, candidate: Candidate, split: int) -> Dataset:
        cells = replace(self.cells, kept=self.splits[split].train)
        return replace(self.data, cells=cells, **candidate.options)

    def _gathered(self, candidates: list[Candidate]) -> list[Unit]:
        ensembles, sides = [one.stages[0] for one in candidates], []
        for number, split in enumerate(self.splits):
            with ensembles[0]._job(self._training_rows(candidates[0], number), None, None) as job:
                sides.append((job.shards, job.within(replace(self.cells, kept=split.test)).shards))
        problem = gathered.Gathered(
            sides, ensembles, self.metrics, self.beta, job.is_weighted, self.job.profile.size
        )
        members = list(map(gathered.opened, candidates))
        return serial.units(self.job.session, problem, members, self.parallelism)

    def _all_folds(self, candidates: list[Candidate]) -> list[Outcome]:
        job = self.job.within(self.cells)
        grid = together.train(
            job, [one.stages[0] for one in candidates], [split.train for split in self.splits]
        )
        entries = [
            (one.number, number, trained)
            for one, row in zip(candidates, grid, strict=True)
            for number, trained in enumerate(row)
        ]
        return self._scored(
            job, entries, [self.splits[number].test for _, number, _ in entries], 0.0
        )

    def _one_fold(self, candidates: list[Candidate], number: int) -> list[Outcome]:
        data = together.attempt(self._training_rows, candidates[0], number)
        return list(self._below(candidates, 0, data, number, 0.0))

    def _below(
        self, candidates: list[Candidate], depth: int, data: Any, split: int, seconds: float
    ) -> Iterator[Outcome]:
        """`data` has passed through the steps above this depth, which took `seconds`, or is their
        error."""
        if isinstance(data, Exception):
            yield from (Outcome.failed(one.number, split, data) for one in candidates)
            return
        leaves, groups = branches(candidates, depth)
        kinds: dict[type, list[Candidate]] = {}
        for one in leaves:
            kinds.setdefault(type(one.stages[-1]), []).append(one)
        for kind in kinds.values():
            found = together.attempt(self._leaves, kind, data, split, seconds)
            yield from (
                self._below(kind, depth, found, split, 0.0)
                if isinstance(found, Exception)
                else found
            )
        for group in groups:
            began = time.perf_counter()
            passed = together.attempt(group[0].stages[depth].fit_transform, data)
            yield from self._below(
                group, depth + 1, passed, split, seconds + time.perf_counter() - began
            )

    def _leaves(
        self, candidates: list[Candidate], data: Dataset, split: int, seconds: float
    ) -> list[Outcome]:
        with candidates[0].stages[-1]._job(data, None, None) as job:
            grid = together.train(job, [one.stages[-1] for one in candidates], [None])
            entries = [
                (one.number, split, row[0]) for one, row in zip(candidates, grid, strict=True)
            ]
            return self._scored(
                job.within(replace(self.cells, kept=self.splits[split].test)),
                entries,
                [None] * len(entries),
                seconds,
            )

    def _scored(
        self,
        job: Job,
        entries: list[tuple[int, int, together.Trained]],
        cells: list[Any],
        seconds: float,
    ) -> list[Outcome]:
        began, outcomes = time.perf_counter(), []
        tests = [
            (trained.estimator.model_, own)
            for (_, _, trained), own in zip(entries, cells, strict=True)
            if not isinstance(trained.estimator, Exception)
        ]
        scores = iter(scorers.score(job, tests, self.metrics, self.beta) if tests else ())
        scoring = (time.perf_counter() - began) / max(len(tests), 1)
        for candidate, split, trained in entries:
            if isinstance(fitted := trained.estimator, Exception):
                outcomes.append(Outcome.failed(candidate, split, fitted))
            else:
                outcomes.append(
                    Outcome(
                        candidate,
                        split,
                        next(scores),
                        seconds + trained.seconds,
                        scoring,
                        None,
                        fitted.converged_,
                    )
                )
        return outcomes
