"""Yancey and Matloff's tables: time and held-out error, whole and in 2, 4 and 8 chunks.

MovieLens is included if DATA/ratings/ml-latest-small/ratings.csv exists. The plot is
out/alchemy.png.
"""

import functools
import os
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPRegressor

import mapfit
from experiments import inputs
from experiments.timing import header, row

CHUNKS = (1, 2, 4, 8)
SCATTERING = ("counting classes", "scattering", "sorting by user and by item")


def studies() -> Iterator[tuple[str, Any, Callable[..., Any]]]:
    taxi = mapfit.read(
        inputs.path("tabular/nyc-taxi-fare-train.csv.gz"), label="fare_amount", scale="standard"
    )
    cover = mapfit.read(
        inputs.path("tabular/covtype-sample-scaled.csv.gz"), label="Cover_Type", scale="none"
    )
    logistic, network = (
        LogisticRegression(solver="newton-cholesky"),
        MLPRegressor(hidden_layer_sizes=32, max_iter=10, learning_rate_init=0.01),
    )
    yield (
        "Logistic, cover type",
        cover,
        functools.partial(mapfit.AlchemyClassifier, logistic, combine="parameters"),
    )
    yield "Network, taxi fares", taxi, functools.partial(mapfit.AlchemyRegressor, network)
    yield "k-NN, taxi fares", taxi, functools.partial(mapfit.KNeighborsRegressor, 25)
    yield "Forest, cover type", cover, functools.partial(mapfit.RandomForestClassifier, 24)
    tables = {"InstEval": (mapfit.read(inputs.lectures()), {})}
    if (
        movies := Path(os.environ.get("DATA", "data"), "ratings/ml-latest-small/ratings.csv")
    ).exists():
        tables["MovieLens"] = mapfit.read(movies), {"user": "userId", "item": "movieId"}
    for name, (data, ids) in tables.items():
        yield f"Mixed effects, {name}", data, functools.partial(mapfit.MixedEffects, **ids)
        yield f"Factors, {name}", data, functools.partial(mapfit.ALS, alpha=0.3, **ids)
        yield f"Nearest users, {name}", data, functools.partial(mapfit.NearestUsers, **ids)


def measure(data: Any, make: Callable[..., Any], chunks: int) -> tuple[float, float, float, float]:
    train, test = data.split(0.2)
    with mapfit.session() as live, warnings.catch_warnings(action="ignore"):
        began = time.perf_counter()
        model = make(n_chunks=chunks, engine=live).fit(train)
        fitted = time.perf_counter()
        report = model.evaluate(test)
    scatter = sum(record.seconds for record in live.rounds if record.name in SCATTERING)
    return (
        scatter,
        fitted - began - scatter,
        time.perf_counter() - fitted,
        report.get("rmse") or 1 - report["accuracy"],
    )


def main() -> None:
    os.environ["PYTHONWARNINGS"] = "ignore"  # For the worker processes.
    header("Study", "Chunks", "Scatter", "Train", "Predict", "Error", "Against the full fit")
    figure = Figure((11, 4.5), layout="constrained")
    speed, loss = figure.subplots(1, 2)
    for name, data, make in studies():
        measure(data, make, CHUNKS[-1])  # Compiles, and starts any processes.
        results = [measure(data, make, chunks) for chunks in CHUNKS]
        changes = [100 * (result[-1] / results[0][-1] - 1) for result in results]
        for chunks, (*seconds, error), change in zip(CHUNKS, results, changes, strict=True):
            row(
                name,
                "full" if chunks == 1 else chunks,
                *(f"{part:.2f} s" for part in seconds),
                f"{error:.4f}",
                f"{change:+.1f}%",
            )
        speed.plot(
            CHUNKS, [sum(results[0][:3]) / sum(result[:3]) for result in results], "o-", label=name
        )
        loss.plot(CHUNKS, changes, "o-")
    speed.set(xlabel="chunks", ylabel="speed-up, training and predicting", xticks=CHUNKS)
    loss.set(xlabel="chunks", ylabel="error above the full fit's, %", xticks=CHUNKS)
    figure.legend(loc="outside right upper")
    Path("out").mkdir(exist_ok=True)
    figure.savefig("out/alchemy.png")


if __name__ == "__main__":
    main()
