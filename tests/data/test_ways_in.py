"""One table of awkward values gives one model and one answer, whichever way it comes in."""

import datetime as dt
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn import linear_model

import mapfit
from tests import samples

CATEGORIES = ["zip", "account", "version", "rate"]
"""Those that text could not tell from numbers or dates."""


def awkward(seed, rows=240):
    random = np.random.default_rng(seed)

    def some(values, kind=None):
        chosen = [values[at] for at in random.integers(len(values), size=rows)]
        return pa.array(chosen, kind, mask=random.random(rows) < 0.1)

    start = dt.datetime(2024, 3, 9, tzinfo=dt.UTC)  # New York's clocks change on the next day.
    instants = [start + dt.timedelta(seconds=int(at)) for at in random.integers(0, 4 * 86400, 50)]
    table = pa.table(
        {
            "amount": some(random.normal(size=50).round(3)),
            "count": some([0, 7, -3, 120]),
            "member": some([True, False]),
            "at": some(instants, pa.timestamp("us", "UTC")),
            "until": some([dt.date(1900, 1, 1), dt.date(2024, 2, 29), dt.date(9999, 12, 31)]),
            "waited": some([dt.timedelta(minutes=minutes) for minutes in (1, 90, 3000)]),
            "region": some(["NA", "EU", "null", "São Paulo", 'a, "b"\nc', "True", "=1+1"]),
            "zip": some(["02134", "2134", "10001"]),
            "account": some([2**62 + number for number in range(4)]),
            "version": some(["1.2.10", "1.10", "1.1"]),
            "rate": some([0.5, 3.0, 0.1]),
        }
    )
    table = pa.concat_tables([table, table.take(pa.nulls(1, pa.int8()))])
    X = one_hot(table)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    y = 50 + X @ random.normal(size=X.shape[1]) + random.normal(size=len(X))
    return table.append_column("y", pa.array(y, mask=np.arange(len(y)) % 40 == 0))


def one_hot(table, labelled=slice(None)):
    """An independent encoding, with the numbers standardised on the labelled rows."""

    def number(value):
        if isinstance(value, dt.date):
            return pd.Timestamp(value).timestamp()
        return value.total_seconds() if isinstance(value, dt.timedelta) else value

    columns = []
    for name, cells in table.to_pydict().items():
        if name in ("region", *CATEGORIES):
            columns += [[cell == value for cell in cells] for value in dict.fromkeys(cells)]
        elif name != "y":
            x = np.array(list(map(number, cells)), float)
            x = np.nan_to_num(x - np.nanmean(x[labelled]))
            columns.append(x / x[labelled].std())
    return np.array(columns, float).T


def expected(table):
    y = table["y"].to_numpy()
    X = one_hot(table, ~np.isnan(y))
    return linear_model.LinearRegression().fit(X[~np.isnan(y)], y[~np.isnan(y)]).predict(X)


def fitted(source):
    data = mapfit.read(source, categorical=CATEGORIES, scale="standard")
    return mapfit.LinearRegression(n_shards=3).fit(data)


@pytest.mark.parametrize("seed", range(3))
def test_files_frames_and_shards_agree_in_python_the_command_line_and_the_graph(seed, cli):
    table = awkward(seed)
    frame = table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    frame.to_csv("csv")
    pq.write_table(table, "parquet", row_group_size=50)
    for name in ("csv", "parquet"):
        kept = ("--categorical", "version") if name == "csv" else ()
        assert cli("shard", name, "--output", f"{name} shards", "--shards", 2, *kept).status == 0
    answers = pytest.approx(expected(table), abs=1e-6)
    names = fitted(table).encoded_names_

    for source in (frame, "csv", "parquet", "csv shards", "parquet shards"):
        model = fitted(source)
        assert model.encoded_names_ == names
        assert model.predict(frame) == answers
        assert model.predict(mapfit.read("csv")) == answers
        shuffled = np.sort(model.predict(mapfit.read("csv shards")))
        assert shuffled == pytest.approx(np.sort(expected(table)), abs=1e-6)
        mapfit.save(model, "m")
        assert (
            pd.read_csv(io.StringIO(cli("predict", "m", "parquet").out)).prediction.values
            == answers
        )
        assert cli("export", "m", "--output", "m.onnx").status == 0
        raw = frame.assign(waited=frame["waited"].dt.total_seconds())
        graph = samples.run_graph("m.onnx", raw)["prediction"]
        assert graph == pytest.approx(expected(table), rel=1e-3)


def test_spark_agrees_in_another_time_zone(spark, tmp_path):
    table = awkward(0)
    schema = (
        "amount double, count long, member boolean, at timestamp, until date, waited interval day"
        " to second, region string, zip string, account long, version string, rate double, y double"
    )
    frame = spark.createDataFrame([tuple(row.values()) for row in table.to_pylist()], schema)
    answers = pytest.approx(expected(table), abs=1e-6)
    spark.conf.set("spark.sql.session.timeZone", "America/New_York")
    try:
        frame.write.parquet(str(tmp_path / "written"))
        from_file = fitted(tmp_path / "written")
        assert from_file.predict(table) == answers
        assert from_file.predict(frame) == answers
        transformed = mapfit.spark.MapfitModel(fitted(table)).transform(frame)
        assert [row.prediction for row in transformed.collect()] == answers
        assert transformed.drop("prediction").collect() == frame.collect()

        as_words = frame.withColumns({name: frame[name].cast("string") for name in CATEGORIES})
        stage = mapfit.spark.LinearRegression(featureCols=table.column_names[:-1], labelCol="y")
        assert stage.fit(as_words).estimator.predict(table) == pytest.approx(
            expected(table), abs=1e-4
        )
    finally:
        spark.conf.unset("spark.sql.session.timeZone")


def test_sparks_transform_keeps_long_classes_and_the_frames_other_columns(spark):
    frame = spark.range(0, 40, 1, 2).selectExpr(
        "double(id) x",
        f"{2**62} + int(id >= 20) label",
        "null nothing",
        "map('a', array(id)) raw",
        "cast(id as decimal(20, 2)) `a.b`",
        "make_ym_interval(1, int(id)) months",
    )
    model = mapfit.spark.GaussianNB(featureCols=["x", "nothing"]).fit(frame)
    transformed = model.transform(frame)
    assert transformed.schema.fields[:6] == frame.schema.fields
    assert transformed.where("prediction = label and raw.a[0] = `a.b`").count() == 40
    assert transformed.where("months = make_ym_interval(1, int(x))").count() == 40
