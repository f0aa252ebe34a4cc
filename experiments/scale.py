"""Checks the formulas of docs/scale.md, under its names, on 1,000 small shards on Spark."""

import sys
import tempfile
import tracemalloc
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import RidgeClassifier

import mapfit
from experiments import inputs, timing

S, N, D, WIDE, USERS, ITEMS = 1_000, 50_000, 200, 100_000, 10_000, 500
T = 4
"""Two slots make this many subtrees of 1,000 shards."""


Formula = tuple[int, int, int, int]
"""Rounds, and the bytes of the model, the result and the state."""


def formula(fit: Any, d: int) -> Formula:
    steps, p = int(np.max(fit.n_iter_)), d + 1
    match fit:
        case mapfit.LinearRegression() | mapfit.PCA():
            return 2, 0, 8 * T * p**2, 32 * p**2
        case mapfit.LogisticRegression() if d == D:
            return steps + 4, 8 * p, 8 * T * p**2, 32 * p**2
        case mapfit.LogisticRegression():
            return 2 * steps + 2, 8 * p, 16 * T * p, 480 * p
        case mapfit.GaussianNB():
            return 2, 0, 16 * T * len(fit.classes_) * d, 0
        case mapfit.KMeans(n_clusters=k):
            return steps + 6, 16 * k * d, (3200 + 16 * T) * k * d, 0
        case mapfit.MLPClassifier():
            w = sum(map(np.size, fit.coefs_ + fit.intercepts_))
            return 2 * steps + 2, 8 * w, 8 * T * w, 480 * w
        case mapfit.CascadeSVC():
            held = max(entry["rows"] for entry in fit.history_) * (8 * d + 48)
            return len(fit.history_) + 3, held, held, 36 * 10**6 + 2 * held
        case mapfit.ALS(rank=r):
            return 2 * steps + 2, 8 * (r + 2) * d, 8 * (r + 2) * d, 32 * (r + 2) * d
        case mapfit.MixedEffects():
            return 2, 0, 64 * N, 32 * ITEMS**2
    return 4, 80 * S * fit.n_chunks, 80 * S * fit.n_chunks, 0


def cases(folder: Path) -> list[tuple[Any, Any, int]]:
    """Each learner with its data, and their files times their columns."""
    X, score = inputs.correlated(N, D)
    table = mapfit.read(inputs.write_parquet(folder / "table", X, inputs.coin_flips(score), S))
    words, score = inputs.documents(N, WIDE)
    dump_svmlight_file(words, inputs.coin_flips(score), str(folder / "words"), zero_based=False)
    waves = inputs.write_parquet(folder / "waves", *inputs.waves(N // 2), S)
    pq.write_table(inputs.ratings(N, USERS, ITEMS), folder / "ratings", row_group_size=N // S)
    ratings = mapfit.read(folder / "ratings", label="rating")
    on_the_table = [
        mapfit.LinearRegression(),
        mapfit.LogisticRegression(),
        mapfit.PCA(5),
        mapfit.GaussianNB(),
        mapfit.KMeans(20, max_iter=4),
        mapfit.MLPClassifier(32, max_iter=4),
        mapfit.AlchemyClassifier(RidgeClassifier(), n_chunks=8),
    ]
    return [
        *((learner, table, S * D) for learner in on_the_table),
        (mapfit.LogisticRegression(max_iter=30), mapfit.read(folder / "words"), 0),
        (mapfit.CascadeSVC(10, gamma=2), mapfit.read(waves, scale="none"), S * 20),
        (mapfit.ALS(10, max_iter=2), ratings, 3),
        (mapfit.MixedEffects(), ratings, 3),
    ]


def check(learner: Any, data: Any, columns: int) -> bool:
    with mapfit.session("spark") as live:
        tracemalloc.start()
        learner.set_params(engine=live, n_shards=S).fit(data)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    d = learner.model_.training["features"]
    rounds, model, result, state = formula(learner, d)
    received = 64 * T * d + 50 * S + result
    pairs = [
        (len(live.rounds), rounds),
        (max(one.sent for one in live.rounds), 350 * S + 50 * d + model),
        (max(one.received for one in live.rounds), received),
        (peak, 10_000 * S + 180 * columns + 3 * received + state),
    ]
    cells = [
        f"{found / unit:,.3g} of {most / unit:,.3g}"
        for (found, most), unit in zip(pairs, (1, 1e6, 1e6, 1e6), strict=True)
    ]
    timing.row(f"`{type(learner).__name__}`, d = {d:,}", *cells)
    return all(found <= most for found, most in pairs)


if __name__ == "__main__":
    timing.spark("local[2]")
    warnings.simplefilter("ignore")
    timing.header("Learner", "Rounds", "Sent, MB", "Received, MB", "Driver, MB")
    with tempfile.TemporaryDirectory() as scratch:
        excesses = sum(not check(*case) for case in cases(Path(scratch)))
    sys.exit(f"{excesses} learners exceed their formulas" if excesses else 0)
