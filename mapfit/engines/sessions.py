"""A session: one connection to an engine, with the temporary files and caches of its rounds."""

import fcntl
import logging
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from mapfit.core import files, interrupts
from mapfit.core.errors import InputError
from mapfit.core.rounds import Round
from mapfit.core.scratch import user_folder
from mapfit.data.cache import Owner, Owners
from mapfit.engines.base import Engine, Workers
from mapfit.engines.local import LocalEngine
from mapfit.engines.mrjob import MrjobEngine
from mapfit.engines.spark import SparkEngine

P = TypeVar("P")

ENGINES: dict[str, type[Engine]] = {
    "local": LocalEngine,
    "spark": SparkEngine,
    "mrjob": MrjobEngine,
}
log = logging.getLogger("mapfit")


@dataclass(frozen=True)
class RoundRecord:
    name: str
    seconds: float
    sent: int
    received: int


class Session:
    """A connection to an engine, made by `session`."""

    def __init__(self, engine: Engine, workers: Workers, scratch: Path, cleanup: ExitStack) -> None:
        self.engine = engine
        self.workers = workers
        self.owners = Owners()
        self.rounds: list[RoundRecord] = []
        self.staged: dict[Any, Any] = {}
        """What has been written for the workers, by its origin, so that it is written once."""
        self.scans: dict[str, Any] | None = None
        """If this is set, surveys also hash the rows of their files, and leave the hashes here."""
        self._scratch = scratch
        self._cleanup = cleanup
        self._shared: str | None = None
        self._owned_folders: dict[str, str] = {}
        workers.new_folder = self.folder
        if self.work_dir:
            workers.check_reach(self.work_dir)

    def run(self, round: Round[P], shards: Sequence[Any], name: str = "round") -> P | None:
        """Map and reduce. The result is None if every mapper returned None."""
        log.info("round %d: %s", len(self.rounds) + 1, name)
        began = time.perf_counter()
        workers = self.workers
        sent, received = workers.sent, workers.received
        folders = self._owned_folders.copy()
        owners = self.owners.alive()
        for folder, owner in folders.items():
            if owner not in owners:
                files.remove(folder)
                self._owned_folders.pop(folder, None)
        with interrupts.guarded():
            result = workers.run(round, shards, owners)
        seconds = time.perf_counter() - began
        self.rounds.append(
            RoundRecord(name, seconds, workers.sent - sent, workers.received - received)
        )
        return result

    @property
    def work_dir(self) -> str | None:
        """The folder that outlives the session, if the user or the engine named one."""
        return (
            files.absolute(self.engine.work_dir) if self.engine.work_dir else self.workers.work_dir
        )

    def folder(self) -> str:
        """A new private folder that the driver and all workers reach, until the session ends."""
        if self._shared is None:
            if not self.workers.on_this_machine and self.work_dir is None:
                raise InputError(
                    "this job writes files that the driver and the workers must all reach:"
                    " give a --work-dir on HDFS, S3 or a shared mount"
                )
            self._shared = (
                f"{self.work_dir}/{self._scratch.name}" if self.work_dir else str(self._scratch)
            )
            if self.work_dir:
                (self._scratch / "shared").write_text(self._shared)
                self._cleanup.callback(files.remove, self._shared)
                files.make_private(self._shared)
        folder = f"{self._shared}/{os.urandom(6).hex()}"
        files.make_private(folder)
        return folder

    def remove_with(self, owner: Owner, folder: str) -> None:
        """Remove one of the session's folders early, at the first round after `owner` has gone."""
        self._owned_folders[folder] = str(owner)

    def __deepcopy__(self, memo: Any) -> "Session":
        return self  # Clones of an estimator share its session.

    def __reduce__(self) -> Any:
        return _unchanged, (self.engine,)  # Another process cannot use the connection.


def _unchanged(engine: Engine) -> Engine:
    return engine


EngineLike: TypeAlias = str | Engine | Session | None


@contextmanager
def session(engine: EngineLike = None, **settings: Any) -> Iterator[Session]:
    """Connect to an engine, for any number of fits.

    A session may stand in for their engine. They then share its workers, decoded rows and staged
    files.

    Parameters
    ----------
    engine : str, engine or session
        "local", "spark", "mrjob" or an engine object. None is local.
    **settings : any
        The parameters of an engine that is given by name.

    Yields
    ------
    Session
        It ends with the block, and removes its temporary files.

    Examples
    --------
    >>> with mapfit.session("local", n_jobs=2) as live:
    ...     model = mapfit.Ridge(engine=live).fit([[0], [1]], [0, 1])
    """
    if isinstance(engine, Session):
        yield engine
        return
    if not isinstance(engine, Engine):
        if (engine or "local") not in ENGINES:
            raise InputError(f"the engine must be one of {', '.join(ENGINES)}, not {engine!r}")
        engine = ENGINES[engine or "local"](**settings)
    with ExitStack() as cleanup:
        scratch = cleanup.enter_context(_scratch())
        with engine.connect(scratch) as workers:  # They end before their files are removed.
            yield Session(engine, workers, scratch, cleanup)


@contextmanager
def _scratch() -> Iterator[Path]:
    """A folder that is locked while in use, so that later sessions can tell if its owner died."""
    home = user_folder()
    name = f"session-{os.urandom(8).hex()}"
    for other in home.glob("session-*"):
        with suppress(OSError), (other / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if (other / "shared").exists():
                files.remove((other / "shared").read_text())
            shutil.rmtree(other)
    (home / name).mkdir()
    try:
        with (home / name / "locking").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (home / name / "locking").rename(home / name / "lock")
            yield home / name
    finally:
        shutil.rmtree(home / name, ignore_errors=True)
