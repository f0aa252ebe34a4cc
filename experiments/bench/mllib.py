"""Learners on Spark, from Parquet. Both sides get a warm session and no cached data."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from pyspark.ml import classification, clustering, feature, recommendation, regression
from pyspark.ml.linalg import Vectors

import mapfit
from experiments import inputs
from experiments.objectives import objective
from experiments.timing import Side, race, race_header, spark

ROWS, WIDTH = 1_000_000, 50


def header() -> None:
    spark()
    race_header()


def compare(
    work: str,
    X: np.ndarray,
    y: np.ndarray,
    ours: Any,
    peer: Any,
    judges: tuple[Callable[[Any], float], ...],
) -> None:
    def frame(folder: str) -> Any:
        table = spark().read.parquet(folder)
        return feature.VectorAssembler(
            inputCols=table.columns[:-1], outputCol="features"
        ).transform(table)

    def worded(judge: Callable[[Any], float]) -> Callable[[Any], str]:
        return lambda model: f"{judge(model):.8g}"

    ours.set_params(engine="spark")
    with tempfile.TemporaryDirectory() as scratch:
        peer.fit(frame(inputs.write_parquet(Path(scratch, "warm-up"), X[:5_000], y[:5_000], 2)))
        folder = inputs.write_parquet(Path(scratch, "all"), X, y)
        race(
            work,
            Side("mapfit", lambda: ours.fit(mapfit.read(folder, scale="none")), worded(judges[0])),
            Side("MLlib", lambda: peer.fit(frame(folder)), worded(judges[1])),
        )


def linear(work: str, X: np.ndarray, y: np.ndarray, ours: Any, peer: Any) -> None:
    measure = functools.partial(objective, ours, X, y)
    judges = (
        lambda model: measure(model.coef_, model.intercept_),
        lambda model: measure(model.coefficients.toArray(), model.intercept),
    )
    compare(work, X, y, ours, peer, judges)


def logistic() -> None:
    X, score = inputs.correlated(2_000_000, 100)
    peer = classification.LogisticRegression(
        regParam=1 / len(X), standardization=False, maxIter=500
    )
    linear("Logistic, 2M x 100", X, inputs.coin_flips(score), mapfit.LogisticRegression(), peer)


def regressions() -> None:
    (X, score), random = inputs.correlated(ROWS, WIDTH), np.random.default_rng(1)
    y, counts = score + random.standard_normal(ROWS), random.poisson(np.exp(score / 3)) * 1.0
    general = functools.partial(regression.GeneralizedLinearRegression, link="log")
    linear(
        "Least squares",
        X,
        y,
        mapfit.LinearRegression(),
        regression.LinearRegression(solver="normal"),
    )
    lasso = regression.LinearRegression(
        regParam=0.01, elasticNetParam=1, standardization=False, maxIter=500, tol=1e-9
    )
    linear("Lasso", X, y, mapfit.Lasso(0.01), lasso)
    linear("Poisson", X, counts, mapfit.PoissonRegressor(alpha=0), general(family="poisson"))
    linear(
        "Gamma",
        X,
        random.gamma(2, np.exp(score / 3)),
        mapfit.GammaRegressor(alpha=0),
        general(family="gamma"),
    )


def classifiers() -> None:
    """These are judged by accuracy, as MLlib's SVM has the plain hinge loss."""
    X, score = inputs.correlated(ROWS, WIDTH)
    y = inputs.coin_flips(score)
    for work, rows, ours, peer in (
        (
            "Linear SVM",
            X,
            mapfit.LinearSVC(),
            classification.LinearSVC(regParam=1 / ROWS, standardization=False),
        ),
        (
            "Gaussian naive Bayes",
            X,
            mapfit.GaussianNB(),
            classification.NaiveBayes(modelType="gaussian"),
        ),
        ("Multinomial naive Bayes", np.exp(X), mapfit.MultinomialNB(), classification.NaiveBayes()),
    ):
        some = spark().createDataFrame(
            [(Vectors.dense(row),) for row in rows[:5_000]], ["features"]
        )

        def accuracy(model: Any, rows: np.ndarray = rows, some: Any = some) -> float:
            is_ours = hasattr(model, "model_")
            labels = (
                model.predict(rows[:5_000])
                if is_ours
                else [row.prediction for row in model.transform(some).collect()]
            )
            return float(np.mean(labels == y[:5_000]))

        compare(work, rows, y, ours, peer, (accuracy, accuracy))


def network() -> None:
    """Both stop by their own default rules, and are judged by the training loss."""
    X, score = inputs.correlated(ROWS, WIDTH)
    peer = classification.MultilayerPerceptronClassifier(
        layers=[WIDTH, 16, 2], blockSize=1024, seed=0
    )
    losses = (lambda model: model.loss_, lambda model: model.summary().objectiveHistory[-1])
    compare(
        "Network of 16 units",
        X,
        inputs.coin_flips(score),
        mapfit.MLPClassifier(16, "logistic"),
        peer,
        losses,
    )


def unsupervised() -> None:
    X, y = inputs.blobs(ROWS, WIDTH, 20)
    inertias = (lambda model: model.inertia_, lambda model: model.summary.trainingCost)
    compare("k-means, k=20", X, y, mapfit.KMeans(20), clustering.KMeans(k=20, seed=0), inertias)
    shares = (
        lambda model: model.explained_variance_ratio_.sum(),
        lambda model: model.explainedVariance.toArray().sum(),
    )
    compare(
        "PCA, 10 components", X, y, mapfit.PCA(10), feature.PCA(k=10, inputCol="features"), shares
    )


def als() -> None:
    table = inputs.ratings(10_100_000, 70_000, 10_000)
    test, peer = (
        table.slice(0, 100_000).to_pandas(),
        recommendation.ALS(rank=10, regParam=0.05, numUserBlocks=2, numItemBlocks=2),
    )

    def error(predicted: Any, rating: Any) -> str:
        return f"test RMSE {np.sqrt(np.mean((predicted - rating) ** 2)):.4f}"

    def theirs(model: Any) -> str:
        scored = model.transform(spark().createDataFrame(test)).toPandas()
        return error(scored["prediction"], scored["rating"])

    with tempfile.TemporaryDirectory() as folder:
        for part in range(4):
            pq.write_table(
                table.slice(100_000 + part * 2_500_000, 2_500_000), f"{folder}/{part}.parquet"
            )
        peer.fit(spark().read.parquet(folder).limit(20_000))
        for engine in ("spark", "local"):
            fit = functools.partial(mapfit.ALS(alpha=0.05, engine=engine).fit, mapfit.read(folder))
            race(
                f"ALS, 10M ratings, rank 10, mapfit on {engine}",
                Side("mapfit", fit, lambda model: error(model.predict(test), test["rating"])),
                Side("MLlib", lambda: peer.fit(spark().read.parquet(folder)), theirs),
            )


ALL = [logistic, regressions, classifiers, network, unsupervised, als]
