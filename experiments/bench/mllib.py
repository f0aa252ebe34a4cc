"""Learners on Spark, from Parquet. Both sides get a warm session and no cached data."""

import tempfile
from pathlib import Path
from typing import Any

from pyspark.ml import classification
from pyspark.ml.feature import VectorAssembler

import mapfit
from experiments import inputs
from experiments.bench.glm import logistic_objective
from experiments.timing import Side, race, spark
from experiments.timing import race_header as header

__all__ = ["ALL", "header"]


def frame(folder: str) -> Any:
    table = spark().read.parquet(folder)
    return VectorAssembler(inputCols=table.columns[:-1], outputCol="features").transform(table)


def logistic() -> None:
    spark()
    X, score = inputs.correlated(2_000_000, 100)
    y = inputs.coin_flips(score)
    peer = classification.LogisticRegression(
        regParam=1 / len(y), standardization=False, maxIter=500, tol=1e-7
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = inputs.write_parquet(Path(scratch), X, y)
        peer.fit(frame(folder).limit(50_000))
        race(
            "Logistic, 2M x 100",
            Side(
                "mapfit",
                lambda: mapfit.LogisticRegression(engine="spark").fit(mapfit.read(folder)),
                lambda m: logistic_objective(X, y, m.coef_, m.intercept_),
            ),
            Side(
                "MLlib",
                lambda: peer.fit(frame(folder)),
                lambda m: logistic_objective(X, y, m.coefficients.toArray(), m.intercept),
            ),
        )


ALL = [logistic]
