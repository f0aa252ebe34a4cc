"""Searching among mapfit's estimators and steps, on rows that stay in their shards."""

import functools
import time
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mapfit.core.block import Block, dense, join
from mapfit.core.errors import InputError
from mapfit.data.cells import Cells
from mapfit.data.dataset import Dataset
from mapfit.data.shard import Shard
from mapfit.driver.job import Job
from mapfit.engines import Session
from mapfit.learners.base import DataNeeds
from mapfit.learners.batched_fit import Trained, attempt, can_share_folds, fit_many
from mapfit.models.external import readable, takes_sparse
from mapfit.models.model import Model
from mapfit.reducers import concatenate
from mapfit.tuning import in_memory, scorers
from mapfit.tuning.candidates import Candidate, is_builtin, unfitted
from mapfit.tuning.fingerprint import fingerprint
from mapfit.tuning.folds import Folds, Split
from mapfit.tuning.in_memory import ArrayRows, Samples
from mapfit.tuning.prefix_tree import Group, SplitRows, branches, walk
from mapfit.tuning.results import Outcome


class ShardedSearch:
    """`cv` is the folds to draw, or cells and splits that are drawn already."""

    def __init__(
        self,
        session: Session,
        rows: Samples,
        candidates: Group,
        cv: Folds | tuple[Cells, list[Split]],
        metrics: scorers.Metrics,
        parallelism: int | None,
    ) -> None:
        self.session = session
        self.metrics = metrics
        self._parallelism = parallelism
        self._dataset = functools.cache(lambda needs: needs.dataset(session, *vars(rows).values()))
        self._whole_job = functools.cache(lambda needs: attempt(self._job, needs))
        all_needs = [candidate.stages[-1].data_needs() for candidate in candidates]
        usable = (needs for needs in all_needs if isinstance(self._whole_job(needs), Job))
        needs = next(usable, all_needs[0])
        self.whole = self._whole_job(needs)
        if isinstance(self.whole, Exception):
            raise self.whole
        data = self._dataset(needs)
        self.cells, self.splits = cv.draw(self.whole, data) if isinstance(cv, Folds) else cv
        how_read = fingerprint(replace(data, memory=None, sources=()))
        self.identity = (self.whole.identity, how_read, self.cells.identity)

    def _job(self, needs: DataNeeds, data: Dataset | None = None) -> Job:
        with needs.job(self.session, data or self._dataset(needs)) as job:
            return job  # It can be used for as long as the session lasts.

    def rows_of(self, candidate: Candidate, cells: tuple[int, ...]) -> Dataset:
        data = self._dataset(candidate.stages[-1].data_needs())
        return replace(data, cells=replace(self.cells, kept=cells), **candidate.options)

    def testing(self, job: Job, split: int) -> Job:
        """The split's test rows, in this job's encoding."""
        return job.within(replace(self.cells, kept=self.splits[split].test))

    def run(self, candidates: Group, done: Container[tuple[int, int]]) -> Iterator[list[Outcome]]:
        """Part by part, the outcomes of each (candidate, split) that is not `done`."""
        splits = range(len(self.splits))
        pending = [
            candidate
            for candidate in candidates
            if any((candidate.number, k) not in done for k in splits)
        ]
        shared = [
            candidate
            for candidate in pending
            if not candidate.options and self._shares_folds(candidate)
        ]
        yield from map(self._all_folds, branches(shared, 0))
        pending = [candidate for candidate in pending if candidate not in shared]
        for group in branches(
            [candidate for candidate in pending if self._sole_member(candidate) is not None], 0
        ):
            if not isinstance(parts := attempt(self._gathered, group, done), Exception):
                pending = [candidate for candidate in pending if candidate not in group]
                yield from parts
        for split in splits:
            for group in branches(
                [candidate for candidate in pending if (candidate.number, split) not in done], 0
            ):
                yield walk(DatasetRows(split, self, group[0]), group)

    def _job_if_offered(self, candidate: Candidate, method: str) -> Job | None:
        """The job of all rows, for a lone estimator that has this optional method."""
        estimator, *others = candidate.stages
        if others or not (is_builtin(estimator) and hasattr(estimator, method)):
            return None
        job = self._whole_job(estimator.data_needs())
        return job if isinstance(job, Job) else None

    def _shares_folds(self, candidate: Candidate) -> bool:
        job = self._job_if_offered(candidate, "batched_fit")
        return job is not None and can_share_folds(job, candidate.stages[0])

    def _sole_member(self, candidate: Candidate) -> Any:
        job = self._job_if_offered(candidate, "sole_member")
        return job and candidate.stages[0].sole_member(job)

    def _all_folds(self, group: Group) -> list[Outcome]:
        estimators = [candidate.stages[0] for candidate in group]
        job = self._whole_job(estimators[0].data_needs()).within(self.cells)
        grid = fit_many(job, estimators, [split.train for split in self.splits])
        trials = [
            (candidate.number, split, trained)
            for candidate, row in zip(group, grid, strict=True)
            for split, trained in enumerate(row)
        ]
        return self.metrics.on_shards(job, trials, [split.test for split in self.splits])

    def _gathered(self, group: Group, done: Container[tuple[int, int]]) -> Iterator[list[Outcome]]:
        """Ensembles of one member each. A job encodes each fold, and tasks gather its rows."""
        needs = (ensemble := group[0].stages[0]).data_needs()
        jobs = [self._job(needs, self.rows_of(group[0], split.train)) for split in self.splits]
        sides = [(job.shards, self.testing(job, k).shards) for k, job in enumerate(jobs)]
        load = functools.partial(_gather, sides, ensemble, self.metrics, jobs[0].is_weighted)
        is_sparse = any(job.encoding.is_sparse for job in jobs)
        members = []
        for candidate in group:
            member = self._sole_member(candidate)
            options = {"sparse": is_sparse and takes_sparse(member)}
            members.append(Candidate.of(candidate.number, member, options))
        size = self.whole.profile.size
        return in_memory.run(self.session, load, len(jobs), self._parallelism, members, done, size)


def _gather(
    sides: list[tuple[list[Shard], list[Shard]]],
    ensemble: Any,
    metrics: scorers.Metrics,
    is_weighted: bool,
    split: int,
    group: Group,
) -> ArrayRows:
    encoding = sides[split][0][0].encoding
    assert encoding is not None

    def gathered(shards: list[Shard]) -> Samples:
        if not (blocks := [block for shard in shards for block in shard]):
            raise InputError("a fold has no test rows: use fewer folds")
        rows = join(blocks)
        X = readable(group[0].stages[0], rows.X) if group[0].options["sparse"] else dense(rows.X)
        return Samples(X, rows.y, rows.weight if is_weighted else None)

    def score(fitted: Any, test: Samples) -> list[float]:
        model = Model("", {}, encoding, ensemble.predictor_of(fitted, encoding), 0, {})
        weight = test.weight if is_weighted else np.ones(len(test.y))
        return metrics.of_model(model, Block(test.X, test.y, weight, np.arange(len(weight))))

    train, test = map(gathered, sides[split])
    return ArrayRows(split, train, test, score)


@dataclass(frozen=True)
class DatasetRows(SplitRows):
    split: int
    search: ShardedSearch
    first: Candidate
    """Any of the branch's candidates, all of which read the rows alike."""
    passed: Dataset | None = None

    @property
    def train(self) -> Dataset:
        return self.passed or self.search.rows_of(self.first, self.search.splits[self.split].train)

    def after(self, step: Any) -> "DatasetRows":
        passed = unfitted(step, self.search.session).fit_transform(self.train)
        if not isinstance(passed, Dataset):
            raise InputError(f"{type(step).__name__} cannot be a step of a pipeline on a data set")
        return replace(self, passed=passed)

    def evaluate(self, group: Group) -> list[Outcome]:
        search = self.search
        estimators = [unfitted(candidate.stages[-1], search.session) for candidate in group]
        if not is_builtin(first := estimators[0]):  # The group's estimators are identical.
            began = time.perf_counter()
            trained = [Trained(Samples(self.train).fit(first), time.perf_counter() - began)]
            return scorers.outcomes(group, self.split, trained * len(group), self._by_own_methods)
        with first.data_needs().job(search.session, self.train) as job:
            grid = fit_many(job, estimators, [None])
        trials = [
            (candidate.number, self.split, row[0])
            for candidate, row in zip(group, grid, strict=True)
        ]
        return search.metrics.on_shards(search.testing(job, self.split), trials)

    def _by_own_methods(self, estimator: Any) -> list[float]:
        """The test rows' labels and predictions come to the driver."""
        search = self.search
        test = replace(self.train, cells=replace(search.cells, kept=search.splits[self.split].test))
        job = search.testing(search.whole, self.split)
        parts = job.run(_labels, concatenate, "gathering the labels")
        is_labelled, y, weight = map(np.concatenate, zip(*parts, strict=True))
        labels = y if job.encoding.classes is None else job.encoding.classes[y]
        return search.metrics.of_estimator(estimator, test, labels, weight, is_labelled)


def _labels(shard: Shard) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Which of the shard's rows have a label, and the labels and weights of those."""
    if (block := shard.whole()) is None:
        return [(np.zeros(sum(map(len, shard.rows())), bool), np.zeros(0, int), np.zeros(0))]
    return [(np.concatenate([rows.is_labelled() for rows in shard.rows()]), block.y, block.weight)]
