"""Timing mapfit beside its peers, and printing the outcome as a Markdown table."""

import functools
import gc
import os
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow

ENOUGH_SECONDS = 1.5
MOST_RUNS = 5


@dataclass(frozen=True)
class Side:
    name: str
    run: Callable[[], Any]
    judge: Callable[[Any], str]
    """What the result is worth. This is not timed."""


def best_time(run: Callable[[], Any]) -> tuple[float, Any]:
    """The fastest of up to MOST_RUNS runs. No run starts after ENOUGH_SECONDS."""
    times: list[float] = []
    while len(times) < MOST_RUNS and sum(times) < ENOUGH_SECONDS:
        gc.collect()
        pyarrow.default_memory_pool().release_unused()  # No run inherits warm pages.
        began = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            result = run()
        times.append(time.perf_counter() - began)
    return min(times), result


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    print("|" + "---|" * len(cells))


def race_header() -> None:
    header("Work", "mapfit", "Peer", "Peer's time", "Ratio", "mapfit's answer", "Peer's answer")


def race(work: str, ours: Side, *peers: Side) -> None:
    """A row for each peer. mapfit runs once beforehand, as a machine's first run compiles."""
    with warnings.catch_warnings(action="ignore"):
        ours.run()
    seconds, result = best_time(ours.run)
    answer = ours.judge(result)
    if os.environ.get("PEERS") == "no":
        row(work, f"{seconds:.3g} s", "", "", "", answer, "")
        return
    for peer in peers:
        theirs, result = best_time(peer.run)
        row(
            work,
            f"{seconds:.3g} s",
            peer.name,
            f"{theirs:.3g} s",
            f"{theirs / seconds:.1f}x",
            answer,
            peer.judge(result),
        )


@functools.cache
def spark(master: str = "local[*]") -> Any:
    """One warm session on all cores, for both sides."""
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.driver.memory": "8g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": os.cpu_count(),
    }
    session = SparkSession.builder.master(master).config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("ERROR")
    return session
