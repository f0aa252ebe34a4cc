import json
import pickle
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

import mapfit
from tests import samples


def run_graph(cli, frame):
    """The outputs of the live model `m`, fed as docs/models.md tells a phone to."""
    assert cli("export", "m", "--output", "m.onnx").status == 0
    onnx.checker.check_model("m.onnx", full_check=True)
    stored = {entry.key: entry.value for entry in onnx.load("m.onnx").metadata_props}
    assert json.loads(stored["mapfit.onnx"]) == cli("show", "m", "--json").json["onnx"]
    return samples.run_graph("m.onnx", frame)


@pytest.mark.parametrize(
    "options",
    [
        "linear --label spent",
        "logistic --label bought --threshold 0.7",
        "logistic --label city --scale minmax",
        "logistic --label spent>20 --features city",
        *(
            f"svc --label city -p kernel={kernel}"
            for kernel in ("linear", "rbf", "poly", "sigmoid")
        ),
        "svc --label bought",
        "svc --label bought -p probability=true --threshold 0.3",
        "svc --label city -p probability=true",
        "svr --label spent",
        "svr --label spent -p epsilon=100",
        "poisson --label spent",
        "lasso --label spent --step bins --step maxabs",
        "linear-svc --label city --scale standard",
        "gaussian-nb --label bought",
        "multinomial-nb --label bought --step bins:strategy=uniform,encode=ordinal",
        "logistic --label bought --step standard --step binarise:threshold=0.5",
        "svc --label bought --step minmax --step pca:n_components=3,whiten=true",
        "mlp --label city -p hidden_layer_sizes=[8,4] -p max_iter=30",
        "mlp-regressor --label spent -p activation=tanh -p max_iter=30",
        "forest --label city -p n_estimators=7 --ignore stamp",
        "forest-regressor --label spent -p n_estimators=7 -p n_chunks=2 --ignore stamp",
        "knn --label bought -p n_chunks=2",
        "alchemy --label city -p estimator=sklearn.svm.SVC -p n_chunks=3 --scale standard",
        "alchemy --label spent -p estimator=sklearn.linear_model.Ridge -p n_chunks=3 --scale"
        " standard",
        "alchemy --label bought -p estimator=mapfit.LogisticRegression -p n_chunks=3",
        "alchemy --label bought -p estimator=mapfit.CascadeSVC -p n_chunks=3 --scale minmax",
        "als --label spent -p user=bought -p item=city",
        "mixed --label spent -p user=bought -p item=city --features income",
        "kmeans -p n_clusters=4",
        "pca -p n_components=2 --scale standard",
    ],
)
def test_the_graph_takes_raw_values_and_agrees(options, cli):
    frame = samples.table().assign(stamp=lambda rows: 1.7e9 + rows["income"] * np.cos(rows["age"]))
    frame.to_csv("data.csv", index=False)
    assert cli("train", *options.split(), "data.csv", "--model", "m").status == 0
    frame.loc[0, "city"], frame.loc[1, "income"] = "Quito", np.nan
    outputs, model = run_graph(cli, frame), mapfit.load("m")
    if "features" in outputs:
        np.testing.assert_allclose(outputs["features"], model.transform(frame), atol=1e-4)
    elif "prediction" in outputs:
        np.testing.assert_allclose(outputs["prediction"], model.predict(frame), rtol=1e-4)
    else:
        np.testing.assert_array_equal(outputs["label"], model.predict(frame))
    if hasattr(model, "predict_proba"):
        np.testing.assert_allclose(outputs["probabilities"], model.predict_proba(frame), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ("svc", 2),
        ("svc -p kernel=poly", 4),
        ("svc --scale standard", 3),
        ("logistic", 2),
        ("logistic --scale maxabs", 3),
        ("ridge", 5),
        ("svr", 5),
        ("linear-svc", 3),
        ("svc -p probability=true --threshold 0.8", 2),
    ],
)
def test_stock_svm_predict_agrees(options, count, cli, needs):
    needs("svm-predict", "svm-scale")
    X, y = samples.classes(count=count)
    data = samples.write(Path("data.svm"), X * 9 + 3, 2 * y - 1)
    cli("train", *options.split(), data, "--model", "m")
    assert cli("export", "m", "--format", "libsvm", "--output", "model").status == 0
    if "--scale" in options:
        data = Path("scaled")
        data.write_bytes(subprocess.check_output(["svm-scale", "-r", "model.range", "data.svm"]))
    subprocess.run(["svm-predict", "-q", data, "model", "out"], check=True)
    np.testing.assert_allclose(
        np.loadtxt("out"), mapfit.load("m").predict(mapfit.read("data.svm")), atol=1e-9
    )


def test_libsvm_export_refuses_one_hot_columns(cli):
    frame = samples.table()
    mapfit.save(mapfit.CascadeSVC().fit(frame[["age", "city"]], pd.Series(frame["bought"])), "m")
    assert "'city'" in cli("export", "m", "--format", "libsvm", "--output", "model").refusal


@pytest.mark.parametrize(
    "options", ["logistic -p C=30", "multinomial-nb --text-mode counts", "svc"]
)
def test_a_spam_filter_gives_the_same_labels(options, cli):
    frame = samples.messages()
    frame.to_csv("data.csv", index=False)
    report = cli(
        "train",
        *options.split(),
        "data.csv",
        "--text",
        "message",
        "--holdout",
        0.3,
        "--model",
        "m",
        "--json",
    ).json
    assert report["test"]["accuracy"] > 0.85
    np.testing.assert_array_equal(run_graph(cli, frame)["label"], mapfit.load("m").predict(frame))


def trips(days):
    """Fares that depend on the small difference of two large times."""
    random = np.random.default_rng(0)
    start = pd.Timestamp("2019-03-01") + pd.to_timedelta(random.integers(0, days * 86400, 900), "s")
    seconds = random.integers(60, 1800, 900)
    end = start + pd.to_timedelta(seconds, "s")
    return pd.DataFrame(
        {"start": start, "end": end, "fare": 2 + seconds / 100 + random.random(900)}
    )


@pytest.mark.parametrize(("days", "needs_remainders"), [(30, False), (3650, True)])
@pytest.mark.parametrize("saved_again", [False, True])
def test_the_difference_of_two_times_survives_float32(days, needs_remainders, saved_again, cli):
    frame = trips(days)
    frame.to_csv("data.csv", index=False)
    cli("train", "linear", "data.csv", "--label", "fare", "--model", "m")
    if saved_again:
        mapfit.save(mapfit.load("m"), "m")
    assert cli("show", "m", "--json").json["onnx"]["remainders"] == needs_remainders
    expected = mapfit.load("m").predict(frame)
    np.testing.assert_allclose(run_graph(cli, frame)["prediction"], expected, rtol=1e-3)


def test_a_graph_that_misses_the_margin_on_raw_rows_is_not_published(cli, monkeypatch):
    monkeypatch.setattr("mapfit.models.onnx.export.replace", lambda inputs, **_: inputs)
    trips(3650).to_csv("data.csv", index=False)
    assert "differ" in cli("train", "linear", "data.csv", "--label", "fare", "--model", "m").err


def test_training_rows_are_neither_stored_nor_pickled(tmp_path):
    X, y = samples.numbers(20)
    model = mapfit.Ridge().fit(X, y)
    mapfit.save(model, tmp_path / "m")
    written = [pickle.dumps(model), *(file.read_bytes() for file in (tmp_path / "m/1").iterdir())]
    assert X[3, 2] in model.model_.encoding.examples
    assert not any(X[3, 2].tobytes() in data for data in written)


def test_the_graph_knows_every_spelling_that_training_saw(cli):
    spellings = {"extra": ["3.0", "3", "0.50", "NA", "3.00"], "answer": ["True", "false", "?", "x"]}
    frame = pd.DataFrame({name: np.resize(cells, 200) for name, cells in spellings.items()})
    frame.assign(y=np.arange(200) % 20).to_csv("data.csv", index=False)
    cli("train", "ridge", "data.csv", "--categorical", "extra,answer", "--model", "m")
    expected = mapfit.load("m").predict(mapfit.read("data.csv"))
    assert len(set(expected.round(6))) == 3 * 4
    np.testing.assert_allclose(run_graph(cli, frame)["prediction"], expected, rtol=1e-4)


def test_the_column_of_a_hold_out_is_no_input(cli):
    frame = trips(30).assign(miles=np.arange(900) % 7)
    frame.to_csv("data.csv", index=False)
    split = ("--holdout", 0.2, "--split-by", "start")
    cli(
        "train",
        "ridge",
        "data.csv",
        "--label",
        "fare",
        "--features",
        "miles",
        *split,
        "--model",
        "m",
    )
    frame[["miles"]].to_csv("new.csv", index=False)
    assert len(cli("predict", "m", "new.csv").out.splitlines()) == 901
    assert cli("show", "m", "--json").json["onnx"]["dates"] == []


def test_onnx_runtime_is_loaded_with_its_telemetry_off(python, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    script = """
import os, sys, mapfit
def report(event, details):
    if event == "import" and details[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"))
sys.addaudithook(report)
mapfit.save(mapfit.Ridge().fit([[0], [1]], [0, 1]), "m")
"""
    assert python("-c", script).out == "1\n"
