"""What a round costs on each engine, with two workers."""

import atexit
import functools
import os
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyspark

import mapfit
from experiments import inputs, timing
from mapfit.engines import Session

MASTER = "local-cluster[2,1,1024]"
"""Two executors, each a process of its own."""
ENGINES = {
    "Local threads": mapfit.LocalEngine(n_jobs=2),
    "Spark executors": mapfit.SparkEngine(),
    "Spark executors, a job a round": mapfit.SparkEngine(job_per_round=True),
    "mrjob's local runner": mapfit.MrjobEngine(arguments="--num-cores 2"),
    "mrjob's local runner, a job a round": mapfit.MrjobEngine(
        arguments="--num-cores 2", job_per_round=True
    ),
}


def header() -> None:
    timing.header("Work", "Engine", "Shards", "Rounds", "Sent", "Received", "Time a round")


@functools.cache
def start_spark() -> None:
    os.environ.setdefault("SPARK_HOME", os.path.dirname(pyspark.__file__))
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    atexit.register(timing.spark(MASTER).stop)


def report(work: str, engine: str, shards: int, records: list[Any]) -> None:
    """A row of medians."""
    sent = statistics.median_high(one.sent for one in records)
    received = statistics.median_high(one.received for one in records)
    milliseconds = 1000 * statistics.median(one.seconds for one in records)
    cells = (f"{sent:,} B", f"{received:,} B", f"{milliseconds:,.1f} ms")
    timing.row(work, engine, shards, len(records), *cells)


def wait_for_both_workers(live: Session) -> None:
    processes = mapfit.Round(lambda _: {os.getpid()}, set.union)
    if not (live.workers.in_process or getattr(live.engine, "job_per_round", False)):
        while len(live.run(processes, range(2)) or ()) < 2:
            pass
    live.rounds.clear()


def partials() -> None:
    """Rounds that do nothing but return 20 KB from each shard."""
    start_spark()
    for name, engine in ENGINES.items():
        with mapfit.session(engine) as live:
            wait_for_both_workers(live)
            for _ in range(9 if getattr(engine, "job_per_round", False) else 500):
                live.run(mapfit.Round(lambda _: np.ones(2500), np.add), range(2))
        report("20 KB partials", name, 2, live.rounds)


def rounds() -> None:
    """Logistic regression on 200,000 x 50 from Parquet."""
    X, score = inputs.correlated(200_000, 50)
    start_spark()
    with tempfile.TemporaryDirectory() as scratch:
        data = mapfit.read(inputs.write_parquet(Path(scratch), X, inputs.coin_flips(score), 64))
        for name, shards in [*((name, 2) for name in ENGINES), ("Spark executors", 64)]:
            with mapfit.session(ENGINES[name]) as live:
                wait_for_both_workers(live)
                mapfit.LogisticRegression(engine=live, n_shards=shards).fit(data)
            report("Logistic regression", name, shards, live.rounds)


ALL = [partials, rounds]
