import functools
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import mapfit
from cluster.hadoop import free_address
from mapfit.core.rounds import BatchedMapper
from mapfit.data import cache
from mapfit.engines import spark as spark_engine
from mapfit.engines import spark_size
from mapfit.engines.spark_session import check_master
from mapfit.mappers import glm
from mapfit.reducers import concatenate
from tests import samples
from tests.engines.test_workers import Fit, wait_for_workers, wait_until

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("job_per_round", [False, True])
def test_what_the_driver_receives_does_not_grow_with_the_shards(spark, job_per_round):
    with mapfit.session("spark", job_per_round=job_per_round) as live:
        for shards in (2, 256, 1000):
            total = live.run(mapfit.Round(lambda _: np.ones(1000), np.add), range(shards))
            assert total[0] == shards
    few, many, uneven = (one.received for one in live.rounds)
    assert few == many and uneven <= 2 * few


def test_a_job_for_each_round_merges_many_tasks_on_the_executors(spark, monkeypatch):
    monkeypatch.setattr("mapfit.engines.spark.FAN_IN", 2)
    with mapfit.session("spark", job_per_round=True) as live:
        live.workers.slots = 7
        assert live.run(mapfit.Round(lambda n: [n], concatenate), range(7)) == [*range(7)]


@pytest.mark.parametrize("job_per_round", [False, True])
def test_a_mappers_failure_is_one_line(spark, job_per_round):
    with (
        mapfit.session("spark", job_per_round=job_per_round) as live,
        pytest.raises(mapfit.MapfitError, match="ZeroDivisionError"),
    ):
        live.run(mapfit.Round(lambda n: 1 / n, max), range(2))


def cache_folders(live):
    """The cache's folder of the executor that maps each of two shards."""
    return live.run(mapfit.Round(lambda _: [cache._current.get()._folder], concatenate), range(2))


def is_quiet(spark):
    return not spark.sparkContext.statusTracker().getActiveJobsIds()


@pytest.mark.parametrize("job_per_round", [False, True])
def test_shards_stay_on_their_executors_and_caches_go_with_the_session(spark, job_per_round):
    with mapfit.session("spark", job_per_round=job_per_round) as live:
        if not job_per_round:
            wait_for_workers(live)
            wait_until(lambda: len(set(cache_folders(live))) == 2)
        folders = cache_folders(live)
        for _ in range(6):
            assert cache_folders(live) == folders
        # Spark removes an executor's local folders, even if the driver is killed.
        assert all(folder.parent.name.startswith("blockmgr-") for folder in folders)
    wait_until(lambda: not any(folder.exists() for folder in folders))


def test_a_fit_is_one_job_in_the_callers_group(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("mapfit.engines.spark.YIELD_SECONDS", 600)
    fit = Fit(tmp_path)
    spark.sparkContext.setJobGroup("one fit", "")
    try:
        fit.check("spark")
    finally:
        spark.sparkContext.setLocalProperty("spark.jobGroup.id", None)
    assert len(spark.sparkContext.statusTracker().getJobIdsForGroup("one fit")) == 1


def test_cancelling_the_job_ends_the_fit(spark):
    with mapfit.session("spark") as live:
        wait_for_workers(live)
        threading.Timer(0.1, spark.sparkContext.cancelAllJobs).start()
        with pytest.raises(mapfit.MapfitError, match="cancelled"):
            live.run(mapfit.Round(time.sleep, max), [600])


def test_a_fit_with_only_one_slot_free(spark, tmp_path):
    def hold_a_slot(_):
        (tmp_path / "held").touch()
        while not (tmp_path / "done").exists():
            time.sleep(0.05)

    fit = Fit(tmp_path)
    with ThreadPoolExecutor() as threads:
        other = threads.submit(spark.sparkContext.parallelize([0], 1).foreach, hold_a_slot)
        try:
            wait_until((tmp_path / "held").exists)
            fit.check("spark")
            assert not other.done()
        finally:
            (tmp_path / "done").touch()
    wait_until(lambda: is_quiet(spark))


def test_two_fits_at_once_in_their_own_sessions_or_in_one(spark, tmp_path):
    fit = Fit(tmp_path)
    with ThreadPoolExecutor() as threads, mapfit.session("spark") as live:
        wait_for_workers(live)
        list(threads.map(fit.check, ["spark", "spark", live, live]))


def test_the_users_own_job_inside_a_session(spark, tmp_path):
    fit = Fit(tmp_path)
    with mapfit.session("spark") as live:
        wait_for_workers(live)
        assert spark.sparkContext.parallelize(range(10), 4).sum() == 45
        fit.check(live)
        folders = cache_folders(live)
        assert spark.sparkContext.parallelize(range(10), 4).sum() == 45
    wait_until(lambda: is_quiet(spark) and not any(folder.exists() for folder in folders))


def test_executors_that_cannot_reach_the_driver_run_a_job_for_each_round(
    spark, tmp_path, monkeypatch, caplog
):
    real = spark_engine._Executors.job
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        endpoint = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setattr(
            spark_engine._Executors,
            "job",
            lambda own, given, *more: real(own, replace(given, endpoint=endpoint), *more),
        )
        Fit(tmp_path).check("spark")
    assert caplog.text.count("each round is a job") == 1


YARN = {"spark.master": "yarn", "spark.executor.cores": "4"}
DYNAMIC = YARN | {"spark.dynamicAllocation.enabled": "true", "spark.executor.instances": "1"}


@pytest.mark.parametrize(
    ("settings", "slots", "capacity"),
    [
        (YARN | {"spark.executor.instances": "5", "spark.task.cpus": "2"}, 10, 10),
        (YARN | {"spark.default.parallelism": "24"}, 24, 8),
        (DYNAMIC | {"spark.dynamicAllocation.maxExecutors": "6"}, 24, 24),
        (DYNAMIC | {"spark.dynamicAllocation.maxExecutors": str(2**31 - 1)}, 32, None),
        (DYNAMIC, 32, None),
        ({"spark.master": "spark://master:7077", "spark.cores.max": "12"}, 12, 12),
        ({"spark.master": "local-cluster[3,2,600]"}, 6, 6),
    ],
)
def test_a_clusters_size_follows_from_its_settings(settings, slots, capacity):
    assert spark_size.slots(settings.get) == slots
    assert spark_size.capacity(settings.get) == capacity


def test_a_properties_file_that_drops_the_clusters_master_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_CONF_DIR", str(tmp_path))
    command = "SparkSubmit --properties-file spark.conf train.py"
    (tmp_path / "spark-defaults.conf").write_text("# spark.master yarn\nspark.master local[4]\n")
    check_master(command)
    (tmp_path / "spark-defaults.conf").write_text("spark.master   yarn\n")
    check_master(command.replace("--", "--master local[*] --"))
    with pytest.raises(mapfit.InputError, match="not on yarn"):
        check_master(command)


def test_a_column_of_nothing_but_nulls(spark):
    from pyspark.sql import functions

    table = samples.table()[["age", "income", "spent"]]
    frame = spark.createDataFrame(table).withColumn("no.thing", functions.lit(None))
    arrow = pa.Table.from_pandas(table).append_column("no.thing", pa.nulls(len(table)))
    local = mapfit.Ridge().fit(arrow.drop_columns("spent"), table["spent"])
    np.testing.assert_allclose(mapfit.Ridge().fit(frame, "spent").coef_, local.coef_)
    with_city = samples.table()[["age", "city"]]
    model = mapfit.Ridge().fit(with_city, table["spent"])
    np.testing.assert_allclose(
        model.predict(frame.withColumn("city", functions.lit(None))),
        model.predict(arrow.append_column("city", pa.nulls(len(table)))),
    )


CONNECT_SERVER = """
import sys
from pyspark.sql import SparkSession

host, port = sys.argv[1].split(":")
settings = {
    "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
    "spark.connect.grpc.binding.address": host,
    "spark.connect.grpc.binding.port": port,
    "spark.ui.enabled": "false",
}
spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
print("ready", flush=True)
sys.stdin.read()
spark.stop()
"""
CONNECT_CLIENT = """
import sys, numpy as np, mapfit, mapfit.spark
from pyspark.sql import SparkSession
from tests import samples

spark = SparkSession.builder.remote(f"sc://{sys.argv[1]}").getOrCreate()
table = samples.table().astype({"city": object, "bought": object})
columns = ["age", "income", "city"]
frame = spark.createDataFrame(table)
model = mapfit.spark.GaussianNB(featureCols=columns, labelCol="bought").fit(frame)
local = mapfit.GaussianNB().fit(table[columns], table["bought"])
rows = model.transform(frame).collect()
assert [row.prediction for row in rows] == local.predict(table).tolist()
np.testing.assert_allclose([row.probability for row in rows], local.predict_proba(table), atol=1e-9)
mapfit.engines.spark.FAN_IN = 2
with mapfit.session("spark", job_per_round=True) as live:
    live.workers.slots = 5
    listing = mapfit.Round(lambda n: [n], mapfit.reducers.concatenate)
    assert live.run(listing, range(5)) == [*range(5)]
"""


@pytest.mark.cluster
def test_fit_and_transform_through_spark_connect(needs, python, tmp_path):
    needs("java")
    pytest.importorskip("grpc")
    address = free_address()
    command = [sys.executable, "-c", CONNECT_SERVER, address]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as server:
        assert server.stdout.readline() == b"ready\n"
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        outcome = python("-c", CONNECT_CLIENT, address, env=environment)
    assert outcome.status == 0, outcome.err[-3000:]
    assert outcome.err.count("each round is a job") == 1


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
