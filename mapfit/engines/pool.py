"""The driver's side of workers that stay.

The cluster starts, places and retries the workers as the tasks of an ordinary job. There is no
barrier: a round starts with the first worker that calls, later ones take shards, and a lost one's
shards go to the others. Idle workers give their slots back, and the next round starts a new job.
"""

import itertools
import pickle
import resource
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from mapfit.core.errors import MapfitError
from mapfit.data.shard import Shard
from mapfit.engines import remote
from mapfit.engines.channel import Invitation, Listener, Message
from mapfit.engines.schedule import Schedule
from mapfit.engines.worker import Failed, Fetch, Hello, Leave, Mapped, Place

TICK_SECONDS = 0.1
"""How often the driver looks for lost workers, ended jobs and idleness."""
LOCALITY_SECONDS = 3.0
"""How long after a job's first worker the others' cached shards wait for them."""
CANCEL_SECONDS = 1.0
"""How long a job has to end once its workers have left, unless most of its tasks are still queued.
Then it is cancelled, which on Spark costs the next job its warm Python processes."""


class Unreachable(Exception):
    """No worker can connect to the driver."""


class Cancelled(MapfitError):
    """Someone has cancelled the workers' job, so it must not be started again."""


class Launcher(Protocol):
    """What a cluster does for a pool."""

    slots: int
    ending_seconds: float
    """The longest that closing the pool waits for its jobs to end."""

    def address(self) -> tuple[str, str]:
        """The driver's address: the one to listen on, and the one by which workers know it."""

    def most_workers(self) -> int: ...

    def job(self, invitation: Invitation, number: int, workers: int) -> Callable[[], object]:
        """A function that runs a job of this many workers, and returns when it has ended."""

    def cancel(self, number: int) -> None: ...

    def wants_slots_back(self, idle_seconds: float, jobs: int) -> bool:
        """Whether workers that have been idle for so long, in this many jobs, should leave."""


@dataclass
class _Job:
    size: int
    ended: threading.Event = field(default_factory=threading.Event)
    error: Exception | None = None
    calls: list[float] = field(default_factory=list)
    """When each of its workers called."""
    peers: set[bytes] = field(default_factory=set)
    """Those of them that are still connected."""

    def run(self, work: Callable[[], object]) -> None:
        try:
            work()
        except Exception as error:
            self.error = error
        finally:
            self.ended.set()

    @property
    def strength(self) -> int:
        """Its workers that are connected or still to call."""
        return len(self.peers) + max(0, self.size - len(self.calls))

    @property
    def expects_more(self) -> bool:
        return (
            0 < len(self.calls) < self.size and time.monotonic() < self.calls[0] + LOCALITY_SECONDS
        )


class Pool:
    """Runs rounds on workers that stay, one round at a time."""

    def __init__(self, launcher: Launcher) -> None:
        self.sent = 0
        self.received = 0
        self._launcher = launcher
        self._lock = threading.Lock()
        """Held during a round. Only its holder may use the listener."""
        self._listener: Listener | None = None
        self._numbers = itertools.count()
        self._jobs: dict[int, _Job] = {}
        self._leaving: list[_Job] = []
        self._workers: dict[bytes, Place] = {}
        self._disks: set[str] = set()
        self._homes: dict[tuple[int, int], dict[int, Place]] = {}
        """Who last had each subtree, by the number of shards and the subtrees' level."""
        self._shards: list[weakref.ref[Shard]] = []
        self._pickled_shards = b""
        self._have_shards: set[bytes] = set()
        self._idle_since = time.monotonic()
        self._closed = threading.Event()
        threading.Thread(target=self._watch_idleness, name="mapfit-pool", daemon=True).start()

    def run(self, task: remote.Task) -> Any:
        with self._lock:
            self._pickle_shards(task.shards)
            request = remote.dumps((task.round, task.owners))
            self.sent += len(request)
            try:
                tree = self._run(task, request)
            except BaseException as error:
                self._hang_up()  # This stops the workers that are still mapping.
                if not isinstance(error, Exception):
                    self._leaving.clear()  # After Ctrl-C, closing does not wait for the cluster.
                raise
            finally:
                self._idle_since = time.monotonic()
        return task.outcome(tree)

    def close(self) -> bool:
        """End the workers, which free their caches. Says whether absent ones have left any."""
        self._closed.set()
        with self._lock:
            left = self._disks - {place.disk for place in self._workers.values()}
            self._hang_up()
        deadline = time.monotonic() + self._launcher.ending_seconds
        for job in self._leaving:
            job.ended.wait(deadline - time.monotonic())
        return bool(left)

    def _pickle_shards(self, shards: Sequence[Any]) -> None:
        """A fit's shards are immutable, and the same in each round, so they are sent once."""
        known = [reference() for reference in self._shards]
        if len(known) == len(shards) and all(
            old is not None and old is new for old, new in zip(known, shards, strict=True)
        ):
            return
        self._pickled_shards = remote.dumps(shards)
        self._shards = [weakref.ref(shard) for shard in shards if isinstance(shard, Shard)]
        self._have_shards.clear()
        self.sent += len(self._pickled_shards)

    def _run(self, task: remote.Task, request: bytes) -> Any:
        listener = self._listen()
        most = self._launcher.most_workers()
        level = task.level(max(most, self._launcher.slots))
        homes = self._homes.setdefault((len(task.shards), level), {})
        schedule = Schedule(len(task.shards), level, homes)
        tree = task.tree()
        self._greet_callers(listener)
        schedule.balance(set(self._workers.values()))
        self._keep_jobs_running(listener, min(most, schedule.subtrees))
        tick = time.monotonic() + TICK_SECONDS
        while schedule.missing:
            self._send_work(listener, schedule, request)
            if received := listener.receive(TICK_SECONDS):
                for node, partial in self._take(listener, schedule, *received):
                    self.received += len(partial)
                    schedule.arrived(node)
                    tree.add(node, pickle.loads(partial))
            if schedule.missing and time.monotonic() > tick:
                for peer in list(self._workers):
                    self._send(listener, schedule, peer, None)  # Fails if the peer has gone.
                wanted = min(self._launcher.most_workers(), schedule.subtrees)
                self._keep_jobs_running(listener, wanted)
                tick = time.monotonic() + TICK_SECONDS
        return tree

    def _listen(self) -> Listener:
        if self._listener is None:
            try:
                self._listener = Listener(*self._launcher.address())
            except OSError as error:
                raise Unreachable(f"the driver cannot listen for workers ({error})") from error
        return self._listener

    def _send_work(self, listener: Listener, schedule: Schedule, request: bytes) -> None:
        expects_more = any(job.expects_more for job in self._jobs.values())
        for peer, work in list(schedule.assign(self._workers, expects_more)):
            shards = [] if peer in self._have_shards else [self._pickled_shards]
            self._have_shards.add(peer)
            self._send(listener, schedule, peer, work, [request, *shards])
        for peer, node in schedule.to_fetch():
            self._send(listener, schedule, peer, Fetch(node))

    def _send(self, listener: Listener, schedule: Schedule, peer: bytes, *message: Any) -> None:
        if peer in self._workers and not listener.send(peer, *message):
            del self._workers[peer]
            for job in self._jobs.values():
                job.peers.discard(peer)
            schedule.lost(peer)

    def _take(
        self, listener: Listener, schedule: Schedule, peer: bytes, message: Message
    ) -> list[tuple[Any, bytearray]]:
        """Act on a worker's message, and return the partials in it."""
        header, partials = message
        match header:
            case Hello():
                self._greet(listener, peer, header)
            case _ if peer not in self._workers:
                pass  # It was given up for lost, and its shards have gone to others.
            case Mapped(nodes):
                schedule.mapped(peer, nodes)
                return list(zip(nodes, partials, strict=False))
            case Fetch(node):
                return [(node, partials[0])]
            case Failed(cause, traceback):
                error = MapfitError(f"a worker failed: {cause}")
                error.__cause__ = RuntimeError(f"on the worker:\n{traceback}")
                self._have_shards.discard(peer)
                schedule.failed(peer, error)
        return []

    def _greet_callers(self, listener: Listener) -> None:
        while received := listener.receive(0):
            peer, (header, _) = received
            if isinstance(header, Hello):
                self._greet(listener, peer, header)

    def _greet(self, listener: Listener, peer: bytes, hello: Hello) -> None:
        if job := self._jobs.get(hello.job):
            job.calls.append(time.monotonic())
            job.peers.add(peer)
            self._workers[peer] = hello.place
            self._disks.add(hello.place.disk)
        else:
            listener.send(peer, Leave())

    def _keep_jobs_running(self, listener: Listener, wanted: int) -> None:
        """Replace the workers that are lost. A frozen one's task would never be retried."""
        for number, job in list(self._jobs.items()):
            has_ended = job.ended.is_set()
            if has_ended and isinstance(job.error, Cancelled):
                raise job.error
            if has_ended and not job.calls and not self._workers:
                endpoint = listener.invitation.endpoint.removeprefix("tcp://")
                raise job.error or Unreachable(
                    f"the workers cannot reach the driver at {endpoint}, or lack pyzmq"
                )
            if job.calls and not job.peers and (has_ended or not job.strength):
                self._retire(number)
        if (lacking := wanted - sum(job.strength for job in self._jobs.values())) > 0:
            _allow_open_files(wanted)
            number = next(self._numbers)
            work = self._launcher.job(listener.invitation, number, lacking)
            self._jobs[number] = job = _Job(lacking)
            threading.Thread(target=job.run, args=[work], name="mapfit-job", daemon=True).start()

    def _watch_idleness(self) -> None:
        while not self._closed.wait(TICK_SECONDS):
            with self._lock:
                if self._listener is None:
                    continue
                self._greet_callers(self._listener)
                idle = time.monotonic() - self._idle_since
                running = sum(not job.ended.is_set() for job in self._jobs.values())
                if running and self._launcher.wants_slots_back(idle, running):
                    for peer in self._workers:
                        self._listener.send(peer, Leave())
                    self._forget_workers()

    def _hang_up(self) -> None:
        if self._listener:
            self._listener.close()
            self._listener = None
        self._forget_workers()

    def _forget_workers(self) -> None:
        for number in list(self._jobs):
            self._retire(number)
        self._workers.clear()
        self._have_shards.clear()

    def _retire(self, number: int) -> None:
        """Expect no more of a job, and cancel it unless it ends soon."""
        job = self._jobs.pop(number)
        self._leaving = [job, *(other for other in self._leaving if not other.ended.is_set())]

        def cancel() -> None:
            has_backlog = 0 < 4 * len(job.calls) < job.size
            if not job.ended.wait(0 if has_backlog else CANCEL_SECONDS):
                with suppress(Exception):  # The cluster may have stopped.
                    self._launcher.cancel(number)

        threading.Thread(target=cancel, daemon=True).start()


def _allow_open_files(workers: int) -> None:
    """Each worker's connection is an open file, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < 2 * workers:
        with suppress(ValueError, OSError):
            wanted = 2 * workers if hard == resource.RLIM_INFINITY else hard
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
