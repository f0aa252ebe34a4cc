import functools
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

import mapfit
from mapfit.core.rounds import BatchedMapper
from mapfit.mappers import glm
from tests import samples

ROOT = Path(__file__).parents[2]


def test_what_the_driver_receives_does_not_grow_with_the_shards(spark):
    def received(shards):
        with mapfit.session("spark") as live:
            total = live.run(mapfit.Round(lambda _: np.ones(1000), np.add), range(shards))
            assert total[0] == shards
            return live.rounds[0].received

    assert received(2) == received(256) and received(1000) <= 2 * received(2)


def test_many_tasks_merge_on_the_executors(spark, monkeypatch):
    monkeypatch.setattr("mapfit.engines.spark.FAN_IN", 2)
    monkeypatch.setattr("mapfit.engines.spark._Executors.slots", 7)
    with mapfit.session("spark") as live:
        assert live.run(mapfit.Round(lambda n: [n], mapfit.reducers.concatenate), range(7)) == list(
            range(7)
        )


def test_a_mappers_failure_is_one_line(spark):
    with (
        mapfit.session("spark") as live,
        pytest.raises(mapfit.MapfitError, match="ZeroDivisionError"),
    ):
        live.run(mapfit.Round(lambda n: 1 / n, max), range(2))


@pytest.fixture
def frame(spark):
    return spark.createDataFrame(samples.table().astype({"city": object, "bought": object}))


def test_a_data_frame_of_plain_columns(frame):
    table = samples.table()
    model = mapfit.LogisticRegression().fit(frame, "bought")
    local = mapfit.LogisticRegression().fit(table.drop(columns="bought"), table["bought"])
    np.testing.assert_allclose(model.coef_, local.coef_, atol=1e-7)
    np.testing.assert_array_equal(model.predict(frame), local.predict(table))
    assert model.score(frame) == local.score(table, table["bought"])


def test_a_pipeline_fits_transforms_saves_and_loads(frame, tmp_path):
    from pyspark.ml import Pipeline, PipelineModel, classification, feature

    stages = [
        feature.StringIndexer(inputCols=["city", "bought"], outputCols=["place", "label"]),
        feature.OneHotEncoder(inputCol="place", outputCol="hot"),
        feature.VectorAssembler(inputCols=["age", "income", "hot"], outputCol="features"),
    ]
    fitted = Pipeline(stages=[*stages, mapfit.spark.LogisticRegression(C=0.1)]).fit(frame)
    fitted.save(str(tmp_path / "pipeline"))
    ours = PipelineModel.load(str(tmp_path / "pipeline")).transform(frame).collect()
    vectors = PipelineModel(fitted.stages[:-1]).transform(frame).coalesce(1)
    peer = classification.LogisticRegression(regParam=1 / 30, standardization=False, tol=1e-10)
    theirs = peer.fit(vectors).transform(vectors).collect()
    np.testing.assert_allclose(
        [row.probability for row in ours], [row.probability for row in theirs], atol=1e-4
    )
    assert [row.prediction for row in ours] == [row.prediction for row in theirs]


def test_named_columns_and_word_labels_in_spark_ml(frame):
    model = mapfit.spark.CascadeSVC(featureCols=["age", "income"], labelCol="city", gamma=0.1).fit(
        frame
    )
    table = samples.table()
    local = mapfit.CascadeSVC(gamma=0.1).fit(table[["age", "income"]], table["city"])
    assert [row.prediction for row in model.transform(frame).collect()] == local.predict(
        table
    ).tolist()


def kill_executor_once(marker, real, *given):
    try:
        os.close(os.open(marker, os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        return real(*given)
    daemon = os.getppid()
    os.kill(int(subprocess.check_output(["ps", "-o", "ppid=", "-p", str(daemon)])), signal.SIGKILL)
    os._exit(1)


def test_an_executor_killed_in_a_round_changes_nothing(spark, tmp_path, monkeypatch):
    data = mapfit.read(samples.write(tmp_path / "data.parquet", *samples.classes()))
    undisturbed = mapfit.LogisticRegression(n_shards=4).fit(data)
    killing = functools.partial(kill_executor_once, str(tmp_path / "killed"), glm.sums)
    monkeypatch.setattr(
        "mapfit.learners.linear.path.BatchedMapper",
        lambda _, request: BatchedMapper(killing, request),
    )
    model = mapfit.LogisticRegression(engine="spark", n_shards=4).fit(data)
    assert (tmp_path / "killed").exists()
    np.testing.assert_array_equal(model.coef_, undisturbed.coef_)


def test_the_cross_validator_gives_pysparks_result_and_fits_prefixes_once(spark, monkeypatch):
    from pyspark.ml import Pipeline, classification, evaluation, feature, tuning

    messages = samples.messages(120)
    frame = spark.createDataFrame(
        [(float(label == "spam"), text) for label, text in messages.to_numpy()], ["label", "text"]
    ).cache()
    counter, bayes = (
        feature.CountVectorizer(inputCol="words", outputCol="features"),
        classification.NaiveBayes(),
    )
    pipeline = Pipeline(
        stages=[feature.Tokenizer(inputCol="text", outputCol="words"), counter, bayes]
    )
    grid = (
        tuning.ParamGridBuilder()
        .addGrid(counter.minDF, [30, 1])
        .addGrid(bayes.smoothing, [1, 500])
        .build()
    )
    settings = {
        "estimator": pipeline,
        "estimatorParamMaps": grid,
        "evaluator": evaluation.MulticlassClassificationEvaluator(),
        "numFolds": 2,
        "seed": 1,
    }
    theirs, fits, real = (
        tuning.CrossValidator(parallelism=4, **settings).fit(frame),
        [],
        feature.CountVectorizer._fit,
    )
    monkeypatch.setattr(
        feature.CountVectorizer, "_fit", lambda *given: fits.append(1) or real(*given)
    )
    ours = mapfit.spark.CrossValidator(collectSubModels=True, **settings).fit(frame)
    assert ours.avgMetrics == pytest.approx(theirs.avgMetrics) and len(fits) == 2 * 2 + 1
    assert ours.bestModel.stages[-1].getSmoothing() == theirs.bestModel.stages[-1].getSmoothing()
    assert ours.subModels[1][3].transform(frame).count() == 120
    assert frame.rdd.getNumPartitions() > 1 and frame.storageLevel.useMemory
