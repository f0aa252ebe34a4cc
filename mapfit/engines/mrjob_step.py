"""The MRJob behind a fit. mrjob copies this script to the workers, so it must stand alone.

For workers that stay it has only mappers, each of which calls the driver and serves its rounds.

As one round's job, an input line is a range of shard numbers. Every other line is a key, a node of
the round's tree, and that node's partial. A combiner may be given any subset of them, and merges
what it can.
"""

import base64
import gc
import os
import pickle
import runpy
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mrjob.job import MRJob
from mrjob.protocol import RawProtocol
from mrjob.step import MRStep

Node = tuple[int, int]
GROUP_LEVEL = 8
"""One reducer merges each 2 ** 8 shards."""
HEARTBEAT_SECONDS = 60
NODE_TEMP = "/tmp"


def encode(nodes: Iterable[tuple[Node, bytes]]) -> Iterator[tuple[str, str]]:
    for (level, index), data in nodes:
        yield (
            str(index << level >> GROUP_LEVEL),
            f"{level} {index} {base64.b64encode(data).decode()}",
        )


def decode(values: Iterable[str]) -> Iterator[tuple[Node, bytes]]:
    for level, index, data in map(str.split, values):
        yield (int(level), int(index)), base64.b64decode(data)


class RoundJob(MRJob):
    INTERNAL_PROTOCOL = OUTPUT_PROTOCOL = RawProtocol

    def configure_args(self) -> None:
        super().configure_args()
        for name in (
            "round",
            "invitation",
            "code-digest",
            "code-hint",
            "cache",
            "memory",
            "python",
        ):
            self.add_passthru_arg(f"--mapfit-{name}")

    def steps(self) -> list[Any]:
        if self.options.mapfit_invitation:
            return [MRStep(mapper=self.serve)]
        return [MRStep(mapper=self.map_shards, combiner=self.merge, reducer=self.merge)]

    def serve(self, _: None, job: str) -> None:
        if not find_spec("zmq"):
            return
        with self._heartbeat("serving rounds"), tempfile.TemporaryDirectory(dir=".") as own:
            self._install()
            from mapfit.core import files
            from mapfit.data.cache import Cache
            from mapfit.engines import worker

            try:
                invitation = pickle.loads(files.read(self.options.mapfit_invitation))
            except FileNotFoundError:  # The fit has ended.
                return
            folder = Path(self.options.mapfit_cache or own).absolute()
            rows = Cache(folder, int(self.options.mapfit_memory))
            worker.serve(invitation, int(job), rows, folder, cores=1)

    def map_shards(self, _: None, line: str) -> Iterator[tuple[str, str]]:
        with self._heartbeat(f"mapping shards {line}"):
            task = self._task()
            from mapfit.data.cache import Cache

            folder = self.options.mapfit_cache
            if folder:
                Path(folder).mkdir(mode=0o700, exist_ok=True)
            rows = Cache(Path(folder) if folder else None, memory=0)
            yield from encode(task.map(range(*map(int, line.split())), rows, cores=1))

    def merge(self, key: str, values: Iterable[str]) -> Iterator[tuple[str, str]]:
        """Partials come in any order. They wait on disk, and merge in the order of their shards,
        so that no more than one for each level of the tree is in memory."""
        with self._heartbeat("merging"), tempfile.TemporaryFile("w+") as spool:
            places = []
            for value in values:
                level, index, _ = value[:64].split(" ", 2)
                places.append((int(index) << int(level), spool.tell()))
                print(value, file=spool)

            def in_order() -> Iterator[str]:
                for _, offset in sorted(places):
                    spool.seek(offset)
                    yield spool.readline().rstrip()

            if len(places) == 1:  # Nothing to merge, so spare the imports.
                yield key, next(in_order())
            else:
                yield from encode(self._task().combine(decode(in_order())))

    @contextmanager
    def _heartbeat(self, status: str) -> Iterator[None]:
        """Hadoop kills a task that is silent for ten minutes."""
        done = threading.Event()

        def beat() -> None:
            while not done.wait(HEARTBEAT_SECONDS):
                self.set_status(status)

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _install(self) -> None:
        if "mapfit" in sys.modules:
            return
        if not self.options.mapfit_cache and os.access(NODE_TEMP, os.W_OK):
            # Hadoop gives each task its own TMPDIR, where compiled loops would not be found again.
            tempfile.tempdir = NODE_TEMP
        bootstrap = runpy.run_path("mapfit-bootstrap.py")
        bootstrap["check_python"](self.options.mapfit_python)
        bootstrap["install"](
            self.options.mapfit_code_digest,
            self.options.mapfit_code_hint,
            Path("mapfit-code.bin").read_bytes,
            "mapfit.engines.remote",
        )

    def _task(self) -> Any:
        self._install()
        from mapfit.engines.remote import Task

        return Task.fetch(self.options.mapfit_round)


if __name__ == "__main__":
    gc.set_threshold(1_000_000)  # Imports would spend a third of their time collecting.
    RoundJob.run()
    gc.freeze()
