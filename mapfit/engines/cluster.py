"""What Spark and mrjob share: workers that stay where they can, and else a job for each round."""

import logging
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from mapfit.core.rounds import Round
from mapfit.engines import remote
from mapfit.engines.base import Engine, Workers

if TYPE_CHECKING:
    from mapfit.engines.pool import Launcher

P = TypeVar("P")
log = logging.getLogger("mapfit")

MOST_WORKERS = 512
"""The most workers that a job asks of a cluster whose size is unknown."""


@dataclass(frozen=True, kw_only=True)
class ClusterEngine(Engine):
    """An engine whose workers are other processes.

    Parameters
    ----------
    job_per_round : bool
        Whether to run each round as a job of its own, even if workers could stay and call the
        driver.
    """

    job_per_round: bool = False


class ClusterWorkers(Workers):
    """A connection whose tasks run in other processes."""

    _pool: Any = None

    def keep_workers(self, launcher: "Launcher") -> None:
        """Run rounds on workers that stay, for as long as they can reach the driver."""
        from mapfit.engines.pool import Pool

        self._pool = Pool(launcher)

    def run(self, round: Round[P], shards: Sequence[Any], owners: frozenset[str]) -> P | None:
        task = remote.Task(round, shards, owners)
        if pool := self._pool:
            from mapfit.engines.pool import Unreachable

            try:
                return pool.run(task)
            except Unreachable as reason:
                say_job_per_round(str(reason))
                self.end_workers()
            finally:
                self.sent = pool.sent
                self.received = pool.received
        return self.run_job(task)

    def end_workers(self) -> bool:
        """End any workers that stay. Says whether cached rows may be left on the cluster."""
        pool = self._pool
        self._pool = None
        return pool is None or pool.close()

    @abstractmethod
    def run_job(self, task: remote.Task) -> Any:
        """Run a round as a job of its own."""


def say_job_per_round(reason: str) -> None:
    log.warning("%s, so each round is a job of its own, which is slower", reason)
