"""One suite for every engine: the same models, predictions and refusals."""

import dataclasses
import functools
import io
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import mapfit
from mapfit.core import files
from mapfit.core.scratch import user_folder
from mapfit.data import cache
from mapfit.data.encoding import Encoding
from tests import samples

LEARNERS = [
    (mapfit.Ridge(), "spent"),
    (mapfit.LogisticRegression(), "bought"),
    (mapfit.LogisticRegression(), "city"),
    (mapfit.CascadeSVC(), "city"),
    (mapfit.CascadeSVC(probability=True, kernel_budget=3e4), "bought"),
    (mapfit.CascadeSVR(epsilon=1), "spent"),
    (mapfit.Lasso(0.1), "spent"),
    (mapfit.PoissonRegressor(alpha=0), "spent"),
    (mapfit.LinearSVC(), "city"),
    (mapfit.GaussianNB(), "city"),
    (mapfit.MultinomialNB(), "bought"),
    (mapfit.MLPClassifier(4, tol=0.5), "bought"),
    (mapfit.AlchemyClassifier("sklearn.svm.SVC", n_chunks=2), "city"),
    (mapfit.RandomForestRegressor(6, n_chunks=2), "spent"),
    (mapfit.ALS(2, user="age", item="city", max_iter=2), "spent"),
    (mapfit.MixedEffects(user="age", item="city"), "spent"),
    (mapfit.NearestUsers(user="age", item="city"), "spent"),
    (mapfit.KMeans(3), "spent"),
    (mapfit.PCA(2), "spent"),
    (mapfit.KBinsDiscretizer(encode="ordinal"), "spent"),
]


def flags(engine):
    return (
        ("--engine", engine)
        if isinstance(engine, str)
        else ("--engine", "mrjob", "--mrjob", engine.arguments)
    )


@pytest.mark.parametrize("form", ["arrays", ".csv", ".parquet", ".svm"])
def test_a_straight_line(form, engine, tmp_path):
    X = np.arange(20.0)[:, None]
    data = (X, 3 + 2 * X[:, 0])
    data = (
        data if form == "arrays" else [mapfit.read(samples.write(tmp_path / f"line{form}", *data))]
    )
    with mapfit.session(engine) as live:
        for shards in (1, 2, 7):
            model = mapfit.LinearRegression(engine=live, n_shards=shards).fit(*data)
            np.testing.assert_allclose([model.intercept_, *model.coef_], [3, 2], rtol=1e-12)


@pytest.mark.parametrize("engine", ["spark", "mrjob"], indirect=True)
@pytest.mark.parametrize(("learner", "label"), LEARNERS, ids=str)
def test_the_same_shards_give_the_same_model(learner, label, engine, tmp_path):
    frame = samples.table()
    frame.to_csv(tmp_path / "data.csv.gz", index=False)
    data = mapfit.read(tmp_path / "data.csv.gz", label=label)
    here, there = (
        clone(learner).set_params(engine=one, n_shards=3).fit(data) for one in ("local", engine)
    )
    assert (
        there.objective_ == pytest.approx(here.objective_, rel=1e-10)
        and there.n_rounds_ == here.n_rounds_
    )
    np.testing.assert_allclose(
        there._scores(frame),
        here._scores(frame),
        atol=1e-6 if hasattr(learner, "covariates") else 1e-8,
    )


def count_above(limit, shard):
    return sum(int((block.X[:, 0] > limit).sum()) for block in shard)


def test_a_users_own_mapper(engine):
    X, _ = samples.numbers()
    with mapfit.job(X, engine=engine, n_shards=5) as job:
        assert job.run(functools.partial(count_above, 1)) == (X[:, 0] > 1).sum()
        assert job.run(lambda shard: [shard.index], mapfit.reducers.concatenate) == [0, 1, 2, 3, 4]


def test_a_refusal_on_a_worker_arrives_whole(engine, cli):
    Path("data.csv").write_text("x,y\n" + "1,2\n" * 200 + "one,2\n")
    assert (
        "data.csv, line 202, column 'x'"
        in cli("train", "linear", "data.csv", "--model", "m", "--shards", 2, *flags(engine)).refusal
    )


def test_input_work_and_store_on_any_file_system(engine, place, cli):
    frame = samples.table()
    samples.put(f"{place}/data/a.csv", frame[:100].to_csv(index=False))
    samples.put(f"{place}/data/b.parquet", frame[100:].to_parquet())
    running = (
        "--shards",
        2,
        "--work-dir",
        f"{place}/work",
        "--checkpoint-seconds",
        0,
        *flags(engine),
    )
    options = ("--label", "spent", "-p", "solver=newton", "--model", f"{place}/m", "--json")
    trained = cli("train", "ridge", f"{place}/data", *options, *running).json
    local = mapfit.Ridge().fit(frame.drop(columns="spent"), frame["spent"])
    assert trained["objective"] == pytest.approx(local.objective_, rel=1e-9)
    assert (
        cli(
            "predict", f"{place}/m", f"{place}/data", "--output", f"{place}/out.csv", *running
        ).status
        == 0
    )
    np.testing.assert_allclose(
        pd.read_csv(io.BytesIO(files.read(f"{place}/out.csv")))["prediction"],
        local.predict(frame),
        rtol=1e-6,
    )
    filesystem, work = files.locate(f"{place}/work")
    assert filesystem.find(work) == []


def test_temporary_files_are_private_and_removed(engine, tmp_path):
    with mapfit.session(engine) as live:
        mapfit.Ridge(engine=live).fit(*samples.numbers())
        folder = Path(live.folder())
        assert user_folder() in folder.parents
        assert (
            stat.S_IMODE(user_folder().stat().st_mode)
            == stat.S_IMODE(folder.stat().st_mode)
            == 0o700
        )
    assert not folder.parent.exists()


def cached_bytes(_):
    """What the worker that runs this holds, in memory and on disk."""
    own = cache._current.get()
    on_disk = sum(file.stat().st_size for file in own._folder.iterdir())
    return on_disk + sum(size for _, size in own._held.values())


@pytest.mark.parametrize("cache_mb", [0, 100])
def test_a_session_frees_the_rows_of_earlier_fits(engine, cache_mb, tmp_path):
    settings = {"cache_mb": cache_mb}
    engine = engine if isinstance(engine, str) else dataclasses.replace(engine, **settings)
    X, y = samples.numbers(2000)
    with mapfit.session(engine, **settings) as live:
        for number in range(8):
            file = samples.write(tmp_path / f"{number}.parquet", X + number, y)
            mapfit.Ridge(engine=live, n_shards=1).fit(mapfit.read(file, scale="standard"))
        held = live.run(mapfit.Round(cached_bytes, max), [0, 1])
    # Two data sets as they were read, and one encoding, which adds weights and positions.
    assert X.nbytes < held < 3.2 * (X.nbytes + 2 * y.nbytes)


def test_a_session_keeps_no_copy_of_arrays_that_it_has_fitted(engine):
    frame = samples.table(2000)
    with mapfit.session(engine) as live:
        for _ in range(3):
            mapfit.Ridge(engine=live).fit(frame.drop(columns="spent"), frame["spent"])
        assert live.run(mapfit.Round(cached_bytes, max), [0, 1]) == 0
        left = [file for file in Path(live.folder()).parent.rglob("*") if file.is_file()]
        assert {file.name for file in left} <= {"lock", "mapfit-code.bin", "mapfit-bootstrap.py"}


def test_a_jobs_folder_goes_with_the_job():
    X, y = samples.numbers()
    with mapfit.session() as live:
        with mapfit.job(X, engine=live) as job:
            folder = Path(job.folder())
        mapfit.Ridge(engine=live).fit(X, y)
        assert folder.exists()
        del job
        mapfit.Ridge(engine=live).fit(X, y)
        assert not folder.exists()


def test_fits_share_encoded_rows_only_if_data_and_encoding_are_the_same(tmp_path, monkeypatch):
    samples.table().to_csv(tmp_path / "data.csv", index=False)
    data = mapfit.read(tmp_path / "data.csv", label="spent", scale="standard")
    others = [data.split(0.5)[0], data.split(0.5)[1], dataclasses.replace(data, scale="minmax")]
    alone = [mapfit.Ridge().fit(other).coef_ for other in others]
    encoded = []
    encode = Encoding.block
    monkeypatch.setattr(
        Encoding, "block", lambda *given, **more: encoded.append(1) or encode(*given, **more)
    )
    with mapfit.session() as live:
        for alpha in (1, 2, 3):
            mapfit.Ridge(alpha, engine=live).fit(data)
        assert len(encoded) == 1
        shared = [mapfit.Ridge(engine=live).fit(other).coef_ for other in others]
    np.testing.assert_array_equal(shared, alone)


def test_an_entry_that_is_freed_while_it_spills_is_never_read_in_part(tmp_path):
    rows = cache.Cache(tmp_path, memory=0)
    reading = rows.through("owner", "key", lambda: range(3))
    next(reading)
    rows.keep_only(frozenset())
    assert list(reading) == [1, 2]
    assert list(rows.through("owner", "key", lambda: range(3))) == [0, 1, 2]
