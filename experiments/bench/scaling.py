"""How a fit's time grows with the rows, and falls with a second core."""

import functools
import tempfile
from pathlib import Path
from typing import Any

import mapfit
from experiments import inputs, timing


def header() -> None:
    timing.header("Work", "From", "To", "Factor")


def seconds(learner: Any, *data: Any, **engine: Any) -> float:
    fit = functools.partial(learner.set_params(engine=mapfit.LocalEngine(**engine)).fit, *data)
    return min(timing.best_time(fit)[0] for _ in range(2))


def rows() -> None:
    """From Parquet, with a cache that holds only the smaller input."""
    with tempfile.TemporaryDirectory() as folder:
        files = []
        for count in (400_000, 4_000_000):
            X, score = inputs.correlated(count, 30)
            files.append(
                inputs.write_parquet(Path(folder, str(count)), X, inputs.coin_flips(score))
            )
        del X
        for learner in (
            mapfit.LinearRegression(),
            mapfit.LogisticRegression(),
            mapfit.PoissonRegressor(),
            mapfit.GaussianNB(),
            mapfit.PCA(5),
            mapfit.KMeans(8, max_iter=10),
            mapfit.MLPClassifier(8, max_iter=10),
        ):
            few, many = (seconds(learner, mapfit.read(file), cache_mb=256) for file in files)
            work = f"{type(learner).__name__}, 400,000 to 4M rows"
            timing.row(work, f"{few:.3g} s", f"{many:.3g} s", f"{many / few:.1f}")


def cores() -> None:
    X, y = inputs.blobs(200_000, 100, 10)
    for work, learner, data in (
        ("Softmax, 200,000 x 100", mapfit.LogisticRegression(), (X, y)),
        ("k-means, k=100", mapfit.KMeans(100, max_iter=20), (X,)),
        ("Network of 64 units", mapfit.MLPClassifier(64, max_iter=20), (X, y)),
        ("RBF SVC, 100,000 wave rows", mapfit.CascadeSVC(10, gamma=2), inputs.waves(100_000)),
    ):
        one, two = (seconds(learner, *data, n_jobs=count) for count in (1, 2))
        timing.row(f"{work}, one core to two", f"{one:.3g} s", f"{two:.3g} s", f"{one / two:.2f}")


ALL = [rows, cores]
