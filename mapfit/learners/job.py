"""A job: surveyed and encoded shards on an engine, and the one loop that drives every solver."""

import copy
import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from mapfit.core import plain, threads
from mapfit.core.block import Block, join
from mapfit.core.errors import InputError, quote
from mapfit.core.rounds import Round, Solver, together
from mapfit.data.cells import Cells
from mapfit.data.columns import Columns, Task
from mapfit.data.dataset import Dataset
from mapfit.data.rows import Schema
from mapfit.data.shard import Shard
from mapfit.engines import EngineLike, Session, session
from mapfit.learners import checkpoint, inputs, sharding
from mapfit.learners.profile import Features, profile
from mapfit.mappers import survey
from mapfit.mappers.chunks import Dealing, class_counts
from mapfit.reducers import add, concatenate

P = TypeVar("P")
S = TypeVar("S", bound=Solver)

log = logging.getLogger("mapfit")


class Job:
    """Made by `job`. Its first round has surveyed the data and fixed the encoding."""

    def __init__(
        self,
        session: Session,
        data: Dataset,
        task: Task | None,
        n_shards: int | None,
        table_scale: str,
        measure: bool,
    ) -> None:
        if n_shards is not None and n_shards < 1:
            raise InputError(f"the number of shards must be at least 1, not {n_shards}")
        self.session, self._data = session, data
        self._first_round = len(session.rounds)
        columns = Columns(data)
        schema = columns.for_training(task)
        shards = sharding.make_shards(session, columns, schema, n_shards)
        asked = survey.Questions(
            data.text_mode != "hashing", measure or bool(data.scale), data.most_categories
        )
        mapper = functools.partial(survey.survey, asked)
        found = session.run(Round(mapper, add), shards, "surveying the data")
        assert found is not None
        if not (data.holdout or data.cells):
            shards = sharding.positioned(shards, (found.rows[shard.index] for shard in shards))

        self.scale = data.scale or (table_scale if schema.is_named else "none")
        if data.through:
            schema, self.scale = Schema(label=schema.label, weight=schema.weight), "none"
        self.profile = profile(found, schema, columns, self.scale)
        self.encoding = encoding = self.profile.encoding
        is_verbatim = (
            not (
                data.holdout
                or data.cells
                or data.through
                or self.profile.unlabelled
                or self.profile.imputed
            )
            and not (encoding.categories or encoding.vocabularies)
            and encoding.scaling.scale is None
            and encoding.index_base is None
            and encoding.is_sparse == bool(found.sparse_chunks)
        )
        token = os.urandom(8).hex()
        self.shards: list[Shard] = [
            dataclasses.replace(
                shard, encoding=encoding, key=None if is_verbatim else f"{token}/{shard.index}"
            )
            for shard in shards
        ]
        self.is_shuffled = all(getattr(source, "is_shuffled", False) for source in columns.sources)
        self.identity = repr(
            (
                None if data.memory else columns.sources,
                schema,
                data.holdout,
                self.scale,
                data.text_mode,
                data.vocabulary,
            )
        )
        """What was read, and how, apart from the content of rows in memory."""
        if encoding.vocabularies:
            measured = Features.of(self.run(survey.moments, name="measuring the words"))
            self.profile = dataclasses.replace(self.profile, features=measured)

    @property
    def is_in_memory(self) -> bool:
        return self._data.memory is not None

    def dealing(self, count: int, seed: int) -> Dealing:
        """A stratified division of the rows into this many parts."""
        mapper = functools.partial(class_counts, max(len(self.profile.class_rows), 1))
        counts = np.array(self.run(mapper, concatenate, "counting classes"))
        return Dealing(count, seed, counts.cumsum(axis=0) - counts)

    def within(self, cells: Cells) -> "Job":
        """This job with its encoding, on other cells: those that are kept, or all, a block for
        each."""
        other, token = copy.copy(self), os.urandom(8).hex()
        other.shards = [
            dataclasses.replace(shard, cells=cells, key=f"{token}/{shard.index}")
            for shard in self.shards
        ]
        return other

    def sample(self, rows: int, seed: int = 0) -> Block:
        """About this many random rows, or all if there are no more. They ignore how rows are
        split."""
        mapper = functools.partial(survey.sample, rows / self.profile.rows, seed)
        blocks = self.run(mapper, concatenate, "sampling")
        return join(blocks)

    @property
    def is_weighted(self) -> bool:
        memory = self._data.memory
        return bool(self._data.weight) or (memory is not None and memory.rows.weight is not None)

    @property
    def rounds(self) -> int:
        """How many rounds this job has run, the survey included."""
        return len(self.session.rounds) - self._first_round

    def run(
        self,
        mapper: Callable[[Shard], P | None],
        reducer: Callable[[P, P], P] = add,
        name: str = "summing",
    ) -> P:
        """One round: map every shard, and merge the partials."""
        result = self.session.run(Round(mapper, reducer), self.shards, name)
        return result  # type: ignore[return-value]  # None only if every mapper gave None.

    def drive(
        self,
        solvers: Sequence[S],
        plan: Callable[[list[Any]], Round[list[Any]]] = together,
        tasks: Sequence[Any] = (),
    ) -> list[S]:
        """Advance all the solvers, in shared rounds, until none asks for more. Returns their
        states.

        `plan` makes one round of their requests. By default each request is itself a `Round`.
        It maps the shards, unless there are other `tasks`.
        Solvers that are `plain` state are saved between rounds, and resumed by the same job.
        """
        saved = self._checkpoint(solvers)
        if saved and (state := saved.load()):
            solvers, done = state
            self._first_round = len(self.session.rounds) - done
            log.warning("resuming from a checkpoint after round %d", done)
        while asking := [(solver, ask) for solver in solvers if (ask := solver.ask()) is not None]:
            name = (
                getattr(solvers[0], "progress", "summing")
                if len(solvers) == 1
                else f"{len(asking)} fits"
            )
            results = self.session.run(plan([ask for _, ask in asking]), tasks or self.shards, name)
            # NumPy and SciPy each have a pool of BLAS threads, which spin against each other.
            with threads.blas(1):
                for (solver, _), result in zip(asking, results or (), strict=True):
                    solver.tell(result)
            if saved:
                saved.offer([solvers, self.rounds])
        if saved:
            saved.remove()
        return list(solvers)

    def _checkpoint(self, solvers: Sequence[Solver]) -> checkpoint.Checkpoint | None:
        data, cells = self._data, self.shards[0].cells
        try:
            start = plain.dumps(
                [
                    solvers,
                    self.encoding,
                    data.through,
                    self.identity,
                    repr(cells and (cells.identity, cells.kept)),
                    len(self.shards),
                ]
            )
        except TypeError:
            return None
        return checkpoint.Checkpoint(self.session, start, lambda: checkpoint.digest(data.memory))


@contextmanager
def job(
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    task: Task | None = None,
    engine: EngineLike = None,
    n_shards: int | None = None,
    table_scale: str = "none",
    measure: bool = True,
) -> Iterator[Job]:
    """Prepare a data set, arrays or a data frame for rounds of your own. See docs/own-learner.md.

    With `task="classify"`, a block's y holds class numbers. `table_scale` applies to a table's
    numbers when the data set names no scaling. Without `measure`, the profile may hold only bounds
    for all features together.
    """
    with session(engine) as live:
        data = inputs.as_dataset(live, X, y, sample_weight, task)
        prepared = Job(live, data, task, n_shards, table_scale, measure)
        if data.classes is not None and (numbers := prepared.encoding.classes) is not None:
            prepared.encoding = dataclasses.replace(
                prepared.encoding, classes=data.classes[numbers]
            )
        if task == "classify" and len(found := np.asarray(prepared.encoding.classes)) < 2:
            raise InputError(
                "a classifier needs at least 2 classes, but there is only one class,"
                f" {quote(found[0])}"
            )
        yield prepared
