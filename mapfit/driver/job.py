"""A job: surveyed and encoded shards on an engine, and the one loop that drives every solver."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from mapfit.core import interrupts, plain, threads
from mapfit.core.block import Block, join
from mapfit.core.errors import InputError, quote
from mapfit.core.rounds import PAUSE, Round, Solver, combined
from mapfit.data.cache import Owner, on_behalf_of
from mapfit.data.cells import Cells
from mapfit.data.columns import Columns, Task
from mapfit.data.dataset import Dataset
from mapfit.data.encoding import Encoding
from mapfit.data.rows import Schema
from mapfit.data.shard import Shard
from mapfit.driver import checkpoint, inputs, sharding
from mapfit.driver.profile import FeatureStats, Profile, profile
from mapfit.engines import EngineLike, Session, session
from mapfit.mappers import fingerprints, survey
from mapfit.mappers.chunks import StratifiedSplit, class_counts
from mapfit.reducers import add, concatenate

P = TypeVar("P")
S = TypeVar("S", bound=Solver)

log = logging.getLogger("mapfit")


@dataclasses.dataclass(eq=False)
class Job:
    """Encoded shards, on which rounds can be run. `job` makes one."""

    session: Session
    shards: list[Shard]
    profile: Profile
    encoding: Encoding
    scale: str
    """How the numbers were scaled."""
    is_shuffled: bool
    """Whether `mapfit shard` wrote all the files."""
    identity: str
    """What was read, and how, apart from the content of rows in memory."""
    _data: Dataset
    _first_round: int
    _owner: Owner
    """The owner of what its mappers cache for themselves."""
    _kept: list[checkpoint.Checkpoint] | None = None

    @property
    def is_in_memory(self) -> bool:
        return self._data.memory is not None

    def folder(self) -> str:
        """A new private folder that all workers reach, which is removed when this job has gone."""
        folder = self.session.folder()
        self.session.remove_with(self._owner, folder)
        return folder

    def stratified_split(self, count: int, seed: int) -> StratifiedSplit:
        """A stratified division of the rows into this many parts."""
        mapper = functools.partial(class_counts, max(len(self.profile.class_rows), 1))
        counts = np.array(self.run(mapper, concatenate, "counting classes"))
        return StratifiedSplit(count, seed, counts.cumsum(axis=0) - counts)

    def within(self, cells: Cells) -> "Job":
        """This job on the rows of `cells.kept`, or else on all rows, in blocks of one cell each."""
        shards = [dataclasses.replace(shard, cells=cells) for shard in self.shards]
        shards = _with_cached_blocks(self.session, self._data, shards)
        return dataclasses.replace(self, shards=shards)

    def sample(self, rows: int, seed: int = 0) -> Block:
        """About this many random rows, or all if there are no more: the same for any shards."""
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
        return self._run(Round(mapper, reducer), name)

    def _run(self, round: Round[P], name: str) -> P:
        tasks = self.shards if round.tasks is None else range(round.tasks)
        mapper = functools.partial(on_behalf_of, self._owner, round.mapper)
        result = self.session.run(Round(mapper, round.reducer), tasks, name)
        return result  # type: ignore[return-value]  # None only if every mapper gave None.

    def drive(self, solvers: Sequence[S]) -> list[S]:
        """Advance the solvers in place, in shared rounds, until none asks for more. Returns them.

        Solvers that are `plain` state are saved between rounds, and resumed by the same job.
        """
        saved = self._checkpoint(solvers)
        if saved and (state := saved.load()):
            states, done = state
            for solver, resumed in zip(solvers, states, strict=True):
                for field in dataclasses.fields(resumed):
                    object.__setattr__(solver, field.name, getattr(resumed, field.name))
            self._first_round = len(self.session.rounds) - done
            log.warning("resuming from a checkpoint after round %d", done)
        while asking := [(solver, ask) for solver in solvers if (ask := solver.ask()) is not None]:
            # Other work goes first, so that all solvers reach the next pass over the rows together.
            first, round = min(asking, key=lambda pair: pair[1].tasks is None)
            if round is PAUSE:
                _tell([first], [None])
            else:
                self._advance([pair for pair in asking if pair[1].tasks == round.tasks])
            if saved:
                saved.offer([solvers, self.rounds])
        if saved and self._kept is not None:
            self._kept.append(saved)
        elif saved:
            saved.remove()
        return list(solvers)

    @contextmanager
    def keeping_checkpoints(self) -> Iterator[None]:
        """For a fit that calls `drive` several times: if it is killed, it repeats none of them."""
        self._kept = []
        try:
            yield
            for saved in self._kept:
                saved.remove()
        finally:
            self._kept = None

    def _advance(self, asking: list[tuple[S, Round[Any]]]) -> None:
        """Run these solvers' rounds as one, and tell each its result."""
        solvers, rounds = zip(*asking, strict=True)
        name = f"{len(solvers)} fits" if solvers[1:] else getattr(solvers[0], "progress", "summing")
        _tell(solvers, self._run(combined(list(rounds)), name))

    def _checkpoint(self, solvers: Sequence[Solver]) -> checkpoint.Checkpoint | None:
        data = self._data
        cells = self.shards[0].cells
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


def _tell(solvers: Sequence[Solver], results: list[Any]) -> None:
    # NumPy and SciPy each have a pool of BLAS threads, which spin against each other.
    with threads.blas(1):
        for solver, result in zip(solvers, results, strict=True):
            solver.tell(result)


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
    """Prepare rows for rounds of your own. See docs/own-learner.md.

    Parameters
    ----------
    X : array, sparse matrix, data frame or data set
        The rows, as an estimator's `fit` takes them.
    y : array or str
        The labels.
    sample_weight : array or str
        The rows' weights.
    task : {"classify", "regress", "unsupervised"}
        With "classify", a block's y holds class numbers. With None, a label is optional.
    engine : str, engine or session
        Where rounds run.
    n_shards : int
        How many shards the rows are cut into.
    table_scale : {"none", "standard", "minmax", "maxabs"}
        How to scale a table's numbers, if the data set does not say.
    measure : bool
        Whether each sparse feature's moments are needed. Otherwise the profile may hold only
        bounds.

    Yields
    ------
    Job
        Its `run` runs one round, and its `drive` advances solvers.

    Examples
    --------
    >>> with mapfit.job([[1], [2], [3]], n_shards=2) as job:
    ...     float(job.run(lambda shard: sum(block.X.sum() for block in shard)))
    6.0
    """
    with session(engine) as live, interrupts.guarded():
        data = inputs.as_dataset(live, X, y, sample_weight, task)
        yield _prepare(live, data, task, n_shards, table_scale, measure)


def _prepare(
    live: Session,
    data: Dataset,
    task: Task | None,
    n_shards: int | None,
    table_scale: str,
    measure: bool,
) -> Job:
    """Cut the data into shards, survey them, and fix the encoding."""
    if n_shards is not None and n_shards < 1:
        raise InputError(f"the number of shards must be at least 1, not {n_shards}")
    first_round = len(live.rounds)
    columns = Columns(data)
    schema = columns.for_training(task)
    shards = sharding.make_shards(live, columns, schema, n_shards)
    shards, surveyed = _survey(live, columns, shards, measure)

    schema, scale = _to_encode(data, schema, table_scale)
    found = profile(surveyed, schema, columns, scale)
    shards = [dataclasses.replace(shard, encoding=found.encoding) for shard in shards]
    if not _is_verbatim(data, surveyed, found):
        shards = _with_cached_blocks(live, data, shards)
    if found.encoding.vocabularies:
        moments = live.run(Round(survey.moments, add), shards, "measuring the words")
        assert moments is not None
        found = dataclasses.replace(found, features=FeatureStats.of(moments))

    sources = None if data.memory else columns.sources
    return Job(
        live,
        shards,
        found,
        _with_users_classes(found.encoding, data, task),
        scale,
        is_shuffled=all(getattr(source, "is_shuffled", False) for source in columns.sources),
        identity=repr((sources, schema, data.holdout, scale, data.text_mode, data.vocabulary)),
        _data=data,
        _first_round=first_round,
        _owner=live.owners.private(),
    )


def _survey(
    live: Session, columns: Columns, shards: list[Shard], measure: bool
) -> tuple[list[Shard], survey.Survey]:
    """Run the first round. Returns the shards, which now know their positions, and its result."""
    data = columns.data
    asked = survey.SurveyRequest(
        data.text_mode != "hashing", measure or bool(data.scale), data.most_categories
    )
    surveying = Round(functools.partial(survey.survey, asked), add)
    surveyed: Any
    scans = None if data.cells or data.memory else live.scans
    if scans is None or (key := scan_key(columns, shards[0].schema)) in scans:
        surveyed = live.run(surveying, shards, "surveying the data")
    else:
        both = combined([surveying, Round(fingerprints.scan, add)])
        surveyed, scan = live.run(both, shards, "surveying the data") or []
        scans[key] = scan, shards[0].side
    if not (data.holdout or data.cells):
        shards = sharding.positioned(shards, (surveyed.rows[shard.index] for shard in shards))
    return shards, surveyed


def scan_key(columns: Columns, schema: Schema) -> str:
    """Under what `Session.scans` holds the hashes of these rows."""
    return repr((columns.sources, schema, columns.data.holdout))


def _to_encode(data: Dataset, schema: Schema, table_scale: str) -> tuple[Schema, str]:
    """The columns that the encoding takes, and how it scales their numbers."""
    if data.through:  # Fitted steps have made the features already.
        return Schema(label=schema.label, weight=schema.weight), "none"
    return schema, data.scale or (table_scale if schema.is_named else "none")


def _is_verbatim(data: Dataset, surveyed: survey.Survey, found: Profile) -> bool:
    """Whether the rows, as they are read, are the features, so that blocks need no copy."""
    encoding = found.encoding
    is_selected = data.holdout or data.cells or found.unlabelled
    is_transformed = (
        data.through
        or found.imputed
        or encoding.categories
        or encoding.vocabularies
        or encoding.scaling.scale is not None
        or encoding.index_base is not None
        or encoding.is_sparse != bool(surveyed.sparse_chunks)
    )
    return not (is_selected or is_transformed)


def _with_cached_blocks(live: Session, data: Dataset, shards: list[Shard]) -> list[Shard]:
    """The shards, with their blocks cached. Jobs on the same files and encoding share one copy."""
    if data.memory:  # The user may change arrays in place between fits.
        owner = live.owners.private()
    else:
        first = shards[0]
        rows = repr((first.rows_owner, len(shards), first.side, first.cells))
        owner = live.owners.shared("encoded", plain.dumps([rows, first.through, first.encoding]))
    return [dataclasses.replace(shard, blocks_owner=owner) for shard in shards]


def _with_users_classes(encoding: Encoding, data: Dataset, task: Task | None) -> Encoding:
    """Labels that came as an array are read as class numbers. This puts their names back."""
    if data.classes is not None and encoding.classes is not None:
        encoding = dataclasses.replace(encoding, classes=data.classes[encoding.classes])
    if task == "classify" and len(classes := np.asarray(encoding.classes)) < 2:
        raise InputError(
            "a classifier needs at least 2 classes, but there is only one class,"
            f" {quote(classes[0])}"
        )
    return encoding
