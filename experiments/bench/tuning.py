"""Cross-validated grids, each with its refit."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from pyspark.ml import Pipeline, classification, evaluation, feature, tuning
from sklearn import linear_model, model_selection, svm
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline

import mapfit
from experiments import inputs
from experiments.timing import Side, race, spark
from experiments.timing import race_header as header

__all__ = ["ALL", "header"]
PENALTIES = np.array([1e-4, 1e-3, 1e-2, 1e-1, 1, 10])
SIZES, STRENGTHS = [1_000, 3_000, 10_000], [0.01, 0.1, 1, 10]


def searching(name: str, search: Any, *data: Any) -> Side:
    return Side(name, lambda: search.fit(*data), lambda found: f"best {found.best_score_:.6f}")


def validating(name: str, search: Any, frame: Any) -> Side:
    return Side(
        name, lambda: search.fit(frame()), lambda found: f"best {max(found.avgMetrics):.6f}"
    )


def talk(rows: int) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    X, score = inputs.correlated(rows, 10)
    return (
        X,
        inputs.coin_flips(score),
        {"C": 1 / (PENALTIES * rows * 0.8), "fit_intercept": [True, False]},
    )


def local() -> None:
    for rows in (100_000, 1_000_000, 5_000_000):
        X, y, grid = talk(rows)
        paths = [
            linear_model.LogisticRegressionCV(
                Cs=grid["C"],
                fit_intercept=flag,
                scoring="roc_auc",
                n_jobs=-1,
                use_legacy_attributes=False,
                l1_ratios=(0,),
            )
            for flag in (True, False)
        ]
        race(
            f"Logistic grid, {rows:,} x 10",
            searching(
                "mapfit",
                mapfit.GridSearchCV(mapfit.LogisticRegression(), grid, scoring="roc_auc"),
                X,
                y,
            ),
            searching(
                "GridSearchCV",
                model_selection.GridSearchCV(
                    linear_model.LogisticRegression(), grid, scoring="roc_auc", n_jobs=-1
                ),
                X,
                y,
            ),
            Side(
                "LogisticRegressionCV",
                lambda paths=paths, X=X, y=y: [path.fit(X, y) for path in paths],
                lambda found: f"best {max(path.scores_.mean(axis=0).max() for path in found):.6f}",
            ),
        )


def on_spark(sizes: tuple[int, ...] = (100_000, 1_000_000)) -> None:
    spark()
    peer = classification.LogisticRegression(standardization=False)
    maps = (
        tuning.ParamGridBuilder()
        .addGrid(peer.regParam, PENALTIES.tolist())
        .addGrid(peer.fitIntercept, [True, False])
        .build()
    )
    theirs = tuning.CrossValidator(
        estimator=peer,
        estimatorParamMaps=maps,
        evaluator=evaluation.BinaryClassificationEvaluator(),
        numFolds=5,
        parallelism=3,
    )
    assembler = feature.VectorAssembler(
        inputCols=[f"x{place}" for place in range(10)], outputCol="features"
    )
    for rows in sizes:
        X, y, grid = talk(rows)
        with tempfile.TemporaryDirectory() as scratch:
            folder = inputs.write_parquet(Path(scratch), X, y, 2)
            ours = mapfit.GridSearchCV(
                mapfit.LogisticRegression(), grid, scoring="roc_auc", engine="spark"
            )
            race(
                f"Logistic grid on Spark, {rows:,} x 10",
                searching("mapfit", ours, mapfit.read(folder)),
                validating(
                    "MLlib",
                    theirs,
                    lambda folder=folder: assembler.transform(spark().read.parquet(folder)).select(
                        "features", "label"
                    ),
                ),
            )


def on_spark_large() -> None:
    on_spark((5_000_000,))


def words() -> None:
    labels, texts = zip(*inputs.messages(), strict=True)
    data = inputs.message_counts()
    pipeline = make_pipeline(CountVectorizer(), linear_model.LogisticRegression())
    grid = {"countvectorizer__max_features": SIZES, "logisticregression__C": STRENGTHS}
    peer = searching(
        "GridSearchCV", model_selection.GridSearchCV(pipeline, grid, n_jobs=-1), texts, labels
    )
    own = mapfit.GridSearchCV(
        mapfit.LogisticRegression(), {"data__vocabulary": SIZES, "C": STRENGTHS}
    )
    race("SMS grid, mapfit's text and learner", searching("mapfit", own, data), peer)
    race(
        "SMS grid, scikit-learn's pipeline",
        searching("mapfit", mapfit.GridSearchCV(pipeline, grid), texts, labels),
        peer,
    )


def drop_in() -> None:
    frame = spark().createDataFrame(
        [(float(label == "spam"), text) for label, text in inputs.messages()], ["label", "text"]
    )
    counter, logistic = (
        feature.CountVectorizer(inputCol="words", outputCol="features"),
        classification.LogisticRegression(),
    )
    settings = {
        "estimator": Pipeline(
            stages=[
                feature.RegexTokenizer(inputCol="text", outputCol="words", pattern=r"\W+"),
                counter,
                logistic,
            ]
        ),
        "estimatorParamMaps": tuning.ParamGridBuilder()
        .addGrid(counter.vocabSize, SIZES)
        .addGrid(logistic.regParam, STRENGTHS)
        .build(),
        "evaluator": evaluation.BinaryClassificationEvaluator(),
        "numFolds": 5,
    }
    theirs = tuning.CrossValidator(parallelism=3, **settings)  # It is no faster with more.
    peer = validating("pyspark, parallelism 3", theirs, lambda: frame)
    peer.run()  # Both sides run MLlib's code, which the JVM takes a minute to compile.
    race(
        "SMS grid in Spark ML",
        validating("mapfit", mapfit.spark.CrossValidator(**settings), lambda: frame),
        peer,
    )


def machines() -> None:
    data, grid = inputs.waves(10_000), {"C": [0.3, 1, 3, 10], "gamma": [0.5, 1, 2, 4]}
    race(
        "4 x 4 grid of C and gamma, 10,000 wave rows",
        searching("mapfit", mapfit.GridSearchCV(mapfit.CascadeSVC(), grid), *data),
        searching(
            "GridSearchCV",
            model_selection.GridSearchCV(svm.SVC(cache_size=2000), grid, n_jobs=-1),
            *data,
        ),
    )


ALL = [local, words, machines, drop_in, on_spark, on_spark_large]
