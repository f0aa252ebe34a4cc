"""What a round costs on each engine, for logistic regression on 200,000 x 50 from Parquet."""

import statistics
import tempfile
from pathlib import Path

import mapfit
from experiments import inputs, timing


def header() -> None:
    timing.header("Engine", "Shards", "Rounds", "Sent a round", "Received a round", "Time a round")


def rounds() -> None:
    X, score = inputs.correlated(200_000, 50)
    timing.spark()
    with tempfile.TemporaryDirectory() as scratch:
        data = mapfit.read(inputs.write_parquet(Path(scratch), X, inputs.coin_flips(score), 64))
        runs = [("local", 2), ("spark", 2), ("spark", 2), ("spark", 64), ("mrjob", 2)]
        for number, (engine, shards) in enumerate(runs):
            with mapfit.session(engine) as live:
                mapfit.LogisticRegression(engine=live, n_shards=shards).fit(data)
            if number == 1:
                continue  # This one started Spark's Python workers.
            sent, received = (
                statistics.median_high(getattr(one, way) for one in live.rounds)
                for way in ("sent", "received")
            )
            seconds = statistics.median(one.seconds for one in live.rounds)
            timing.row(
                engine,
                shards,
                len(live.rounds),
                f"{sent:,} B",
                f"{received:,} B",
                f"{seconds:.2g} s",
            )


ALL = [rounds]
