"""What every engine is: some settings, and a way to connect to workers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from mapfit.core.files import PathLike
from mapfit.core.rounds import Round

P = TypeVar("P")


class Workers(ABC):
    """An engine's live connection."""

    slots: int
    """How many tasks run at once."""
    in_process = False
    """Whether tasks see the driver's memory."""
    work_dir: str | None = None
    """A place that all workers share, if the engine knows one."""
    on_this_machine = True
    worth_a_round = math.inf
    """Roughly how many kernel values the driver computes in the time that a few rounds take."""
    new_folder: Callable[[], str]
    """The session's `folder`, for engines that pass rounds through files."""
    sent = received = 0
    """Bytes that the driver has sent and received so far."""

    def check_reach(self, uri: str) -> None:  # noqa: B027  Most engines find out by trying.
        """Refuse a file that the workers are known not to reach."""

    @abstractmethod
    def run(self, round: Round[P], shards: Sequence[Any], owners: frozenset[str]) -> P | None:
        """Map the shards, and merge the partials with a `Tree`.

        Each worker first frees the cache entries that belong to none of `owners`.
        """


@dataclass(frozen=True, kw_only=True)
class Engine(ABC):
    """Settings for running rounds.

    Parameters
    ----------
    work_dir : str or path
        Where staged data, parts of predictions and checkpoints go. All workers must reach it.
    cache_mb : float
        The memory that a worker process may fill with decoded rows before it spills them to disk.
        None is a quarter of the machine's memory on the local engine, and 0 on a cluster.
    checkpoint_seconds : float
        A fit is saved after a round if this long has passed since it was last saved.
    """

    work_dir: PathLike | None = None
    cache_mb: float | None = None
    checkpoint_seconds: float = 10.0

    @abstractmethod
    def connect(self, scratch: Path) -> AbstractContextManager[Workers]:
        """`scratch` is a private local folder, whose name is unique, for this connection alone."""
