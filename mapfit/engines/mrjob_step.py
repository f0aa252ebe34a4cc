"""The MRJob behind a round. mrjob copies this script to the workers, so it must stand alone.

An input line is a range of shard numbers. Every other line is a key, a node of the round's tree,
and that node's partial. A combiner may be given any subset of them, and merges what it can.
"""

import base64
import gc
import os
import runpy
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mrjob.job import MRJob
from mrjob.protocol import RawProtocol

Node = tuple[int, int]
GROUP_LEVEL = 8
"""One reducer merges each 2 ** 8 shards."""
HEARTBEAT_SECONDS = 60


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
        for name in ("round", "code-digest", "code-hint", "cache"):
            self.add_passthru_arg(f"--mapfit-{name}")

    def _task(self) -> Any:
        if "mapfit" not in sys.modules:
            install = runpy.run_path("mapfit-bootstrap.py")["install"]
            install(
                self.options.mapfit_code_digest,
                self.options.mapfit_code_hint,
                Path("mapfit-code.bin").read_bytes,
                "mapfit.engines.remote",
            )
        from mapfit.engines.remote import Task

        return Task.fetch(self.options.mapfit_round)

    def mapper(self, _: None, line: str) -> Iterator[tuple[str, str]]:
        task = self._task()
        done = threading.Event()
        from mapfit.data.cache import Cache

        def heartbeat() -> None:  # Hadoop kills a task that is silent for ten minutes.
            while not done.wait(HEARTBEAT_SECONDS):
                self.set_status(f"mapping shards {line}")

        threading.Thread(target=heartbeat, daemon=True).start()
        folder = self.options.mapfit_cache
        try:
            rows = Cache(Path(folder) if folder and os.path.isdir(folder) else None, memory=0)
            yield from encode(task.map(range(*map(int, line.split())), rows, cores=1))
        finally:
            done.set()

    def reducer(self, key: str, values: Iterable[str]) -> Iterator[tuple[str, str]]:
        values = list(values)
        if len(values) == 1:  # Nothing to merge, so spare the imports.
            yield key, values[0]
        else:
            yield from encode(self._task().combine(decode(values)))

    combiner = reducer


if __name__ == "__main__":
    gc.set_threshold(1_000_000)  # Imports would spend a third of their time collecting.
    RoundJob.run()
    gc.freeze()
