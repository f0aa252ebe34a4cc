"""A worker that stays: a task of Spark or Hadoop that calls the driver, and serves its rounds."""

import os
import pickle
import shutil
import socket
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mapfit.core.rounds import Node
from mapfit.data.cache import Cache
from mapfit.engines import channel
from mapfit.engines.remote import Task


@dataclass(frozen=True)
class Place:
    """Where decoded rows are kept."""

    disk: str
    """A host and a folder, which several workers may share."""
    process: int


@dataclass(frozen=True)
class Hello:
    """A worker's first message."""

    job: int
    place: Place


@dataclass(frozen=True)
class Work:
    """Map these shards. The round is attached, and then the list of shards if that has changed."""

    indices: list[range]
    most_bytes: float
    """Partials that are larger than this in all are held until the driver fetches them."""


@dataclass(frozen=True)
class Mapped:
    """The answer to `Work`. The nodes' partials are attached, unless they are held."""

    nodes: list[Node]


@dataclass(frozen=True)
class Failed:
    """The answer to `Work` that raised an exception."""

    cause: str
    traceback: str


@dataclass(frozen=True)
class Fetch:
    """Asks for a held partial, which comes back attached to the same header."""

    node: Node


class Leave:
    """Give the slot back, but keep the cached rows for a later task."""


def serve(invitation: channel.Invitation, job: int, rows: Cache, folder: Path, cores: int) -> bool:
    """Serve rounds. Returns True if told to leave, or False once the driver has gone.

    `folder` is where `rows` spills. It is removed when the driver has gone.
    """
    hello = Hello(job, Place(f"{socket.gethostname()}:{folder}", os.getpid()))
    while True:
        with channel.call(invitation) as driver:
            if driver is None:
                shutil.rmtree(folder, ignore_errors=True)
                return False
            driver.send(hello)
            if _Worker(driver, rows, folder, cores).serve():
                return True


class _Worker:
    def __init__(self, driver: channel.Connection, rows: Cache, folder: Path, cores: int) -> None:
        self._driver = driver
        self._rows = rows
        self._folder = folder
        self._cores = cores
        self._shards: Sequence[Any] = ()
        self._held: dict[Node, bytes] = {}
        self._is_mapping = False
        self._is_cut_off = False

    def serve(self) -> bool:
        """Returns True if told to leave, or False if the connection ends."""
        with self._watching() as cut_off:
            while message := self._driver.receive(cut_off):
                match message:
                    case Work() as work, attachments:
                        self._driver.send(*self._answer(work, attachments))
                    case Fetch(node) as fetch, _:
                        self._driver.send(fetch, [self._held.pop(node)])
                    case Leave(), _:
                        return True
        return False

    def _answer(self, work: Work, attachments: list[bytearray]) -> tuple[Any, list[bytes]]:
        self._is_mapping = True
        try:
            if self._is_cut_off:
                return None, []
            if len(attachments) > 1:
                self._shards = pickle.loads(attachments.pop())
            round, owners = pickle.loads(attachments.pop())
            self._folder.mkdir(mode=0o700, exist_ok=True)
            indices = (index for subtree in work.indices for index in subtree)
            partials = dict(Task(round, self._shards, owners).map(indices, self._rows, self._cores))
        except Exception as error:
            return Failed(f"{type(error).__name__}: {error}", traceback.format_exc()), []
        finally:
            self._is_mapping = False
        if sum(map(len, partials.values())) <= work.most_bytes:
            return Mapped(list(partials)), list(partials.values())
        self._held |= partials
        return Mapped(list(partials)), []

    @contextmanager
    def _watching(self) -> Iterator[socket.socket]:
        """A socket that becomes readable when the connection ends."""
        ours, watchers = socket.socketpair()

        def watch() -> None:
            with watchers:
                self._is_cut_off = self._driver.ends(watchers)
                if self._is_cut_off and self._is_mapping:
                    # Nobody wants the result, and only ending the process can stop a mapper.
                    shutil.rmtree(self._folder, ignore_errors=True)
                    os._exit(1)

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield ours
        finally:
            ours.close()
            watcher.join()
