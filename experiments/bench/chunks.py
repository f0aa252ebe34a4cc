"""Software Alchemy and the recommenders on one machine."""

from typing import Any

import numpy as np
import surprise
from sklearn.svm import SVC

import mapfit
from experiments import inputs
from experiments.timing import Side, best_time, race, row
from experiments.timing import race_header as header
from mapfit.core import threads

__all__ = ["ALL", "header"]


def svc() -> None:
    (X, y), test = inputs.waves(40_000), inputs.waves(2_000, 1)

    def accuracy(model: Any) -> str:
        return f"accuracy {model.score(*test):.4f}" if hasattr(model, "score") else ""

    def member() -> SVC:
        return SVC(C=10, gamma=2, cache_size=4000)

    def bare() -> list[SVC]:
        return threads.parallel_map(lambda chunk: member().fit(X[chunk::8], y[chunk::8]), range(8))

    race(
        "scikit-learn's SVC in 8 chunks, 40,000 wave rows",
        Side("mapfit", lambda: mapfit.AlchemyClassifier(member(), n_chunks=8).fit(X, y), accuracy),
        Side("The full fit", lambda: member().fit(X, y), accuracy),
        Side("The chunks alone, on threads", bare, accuracy),
    )


def recommenders() -> None:
    lectures = inputs.lectures()
    mixed = mapfit.MixedEffects(covariates=["studage", "lectage", "service"])
    seconds, _ = best_time(lambda: mixed.fit(mapfit.read(lectures)))
    row(
        "Mixed effects, InstEval",
        f"{seconds:.3g} s",
        "",
        "",
        "",
        f"deviance {mixed.objective_:.1f}",
        "",
    )

    test, train = lectures[::5], lectures.drop(lectures.index[::5])[["user", "item", "rating"]]

    def theirs() -> list[float]:
        rows = surprise.Dataset.load_from_df(train, surprise.Reader()).build_full_trainset()
        model = surprise.KNNWithMeans(verbose=False).fit(rows)
        return [model.predict(*pair).est for pair in zip(test["user"], test["item"], strict=True)]

    def error(predicted: Any) -> str:
        return f"RMSE {np.sqrt(np.mean((test['rating'] - predicted) ** 2)):.4f}"

    ours = Side(
        "mapfit", lambda: mapfit.NearestUsers().fit(mapfit.read(train)).predict(test), error
    )
    race("Nearest users, InstEval: fit and predict", ours, Side("Surprise", theirs, error))


ALL = [svc, recommenders]
