import io
import os
import signal
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.dummy import DummyRegressor

import mapfit
from mapfit.engines import Session
from tests import samples

FRAME = samples.table()
TRAIN = (
    "train",
    "logistic",
    "sales.csv",
    "--label",
    "bought",
    "--ignore",
    "spent",
    "--model",
    "store/m",
)


@pytest.fixture(autouse=True)
def sales(tmp_path):
    FRAME.to_csv(tmp_path / "sales.csv", index=False)


def test_train_show_predict_and_evaluate_agree(cli):
    trained = cli(*TRAIN, "--test", "sales.csv", "--json").json
    assert trained.keys() >= {
        "model",
        "rows",
        "features",
        "rounds",
        "converged",
        "objective",
        "seconds",
        "test",
    }
    assert (trained["model"], trained["rows"], trained["features"]) == ("store/m@1", 300, 5)

    predicted = pd.read_csv(
        io.StringIO(
            cli("predict", "store/m", "sales.csv", "--proba", "--keep", "age", "--shards", 4).out
        )
    )
    assert list(predicted) == ["age", "prediction", "probability_no", "probability_yes"]
    assert predicted["age"].equals(FRAME["age"])
    report = cli("evaluate", "store/m", "sales.csv", "--json").json
    assert (
        report["accuracy"]
        == trained["test"]["accuracy"]
        == (predicted["prediction"] == FRAME["bought"]).mean()
    )
    assert report["auc"] == pytest.approx(
        metrics.roc_auc_score(FRAME["bought"], predicted["probability_yes"])
    )
    assert report["baseline"]["accuracy"] == FRAME["bought"].value_counts(normalize=True).max()

    shown = cli("show", "store/m").out
    assert all(
        part in shown for part in ("city=Oslo", "city (3)", "age, income", "always guessing")
    )
    assert [entry["live"] for entry in cli("models", "store", "--json").json["models"]] == [True]


def test_a_prediction_file_may_differ_from_the_training_file(cli):
    cli(*TRAIN)
    other = FRAME[["city", "income", "age"]].assign(extra="x").rename(columns={"age": " AGE"})
    other.loc[0, "city"], other.loc[1, "income"] = "Quito", np.nan
    other.to_csv("other.csv", index=False)
    outcome = cli("predict", "store/m", "other.csv", "--output", "out.csv")
    assert "1 missing value imputed, 1 value unseen" in outcome.err
    np.testing.assert_array_equal(
        pd.read_csv("out.csv")["prediction"][2:], mapfit.load("store/m").predict(FRAME)[2:]
    )


def test_text_that_a_spreadsheet_would_run_stays_text(cli):
    FRAME.assign(bought=FRAME["bought"].replace("yes", "=1+1"), note='@a,"b"').to_csv(
        "sales.csv", index=False
    )
    cli(*TRAIN, "--features", "age,income")
    predicted = pd.read_csv(
        io.StringIO(cli("predict", "store/m", "sales.csv", "--keep", "note").out)
    )
    assert set(predicted["prediction"]) == {"'=1+1", "no"} and set(predicted["note"]) == {
        '\'@a,"b"'
    }


def test_a_failed_prediction_leaves_the_old_output(cli):
    cli(*TRAIN)
    Path("out.csv").write_text("old")
    Path("bad.csv").write_text(FRAME.to_csv(index=False) + "1,x,Oslo,no,1\n")
    assert "line 302" in cli("predict", "store/m", "bad.csv", "--output", "out.csv").refusal
    assert Path("out.csv").read_text() == "old"
    assert (
        "overwritten" in cli("predict", "store/m", "sales.csv", "--output", "./sales.csv").refusal
    )


def test_a_random_hold_out_is_the_same_for_any_shards_and_never_trained_on(cli):
    one, many = (
        cli(*TRAIN, "--holdout", 0.3, "--shards", shards, "--json").json for shards in (1, 6)
    )
    assert one["rows"] + one["test"]["rows"] == 300 and 70 < one["test"]["rows"] < 110
    assert one["test"]["confusion"] == many["test"]["confusion"]
    assert one["objective"] == pytest.approx(many["objective"], rel=1e-10)


def test_split_by_holds_out_the_latest_rows(cli):
    FRAME.assign(day=np.arange(300)[::-1]).to_csv("sales.csv", index=False)
    options = ("--label", "spent", "--features", "age", "--holdout", 0.2, "--split-by", "day")
    report = cli("train", "linear", "sales.csv", *options, "--model", "m", "--json").json
    line = np.polyfit(FRAME["age"][60:], FRAME["spent"][60:], 1)
    assert report["test"]["rmse"] == pytest.approx(
        metrics.root_mean_squared_error(FRAME["spent"][:60], np.polyval(line, FRAME["age"][:60]))
    )


def test_a_label_can_be_a_comparison_and_a_threshold_is_stored(cli):
    cli(
        "train",
        "logistic",
        "sales.csv",
        "--label",
        "spent>22",
        "--ignore",
        "bought",
        "--threshold",
        0.9,
        "--model",
        "m",
    )
    model = mapfit.load("m")
    np.testing.assert_array_equal(model.predict(FRAME), model.predict_proba(FRAME)[:, 1] > 0.9)
    assert cli("evaluate", "m", "sales.csv", "--json").json["accuracy"] == np.mean(
        model.predict(FRAME) == (FRAME["spent"] > 22)
    )


def test_only_a_better_model_goes_live_and_promote_rolls_back(cli):
    gated = (*TRAIN, "--holdout", 0.4, "--promote-if-better", "log_loss")
    assert [cli(*gated, "-p", f"C={C}").status for C in (1e-4, 1e-6, 1, 1)] == [0, 3, 0, 3]
    assert cli("show", "store/m", "--json").json["model"] == "store/m@3"
    assert cli("promote", "store/m@1").status == 0
    assert mapfit.load("store/m").C == 1e-4


def test_a_job_file_holds_any_option_and_flags_win(cli):
    Path("job.yaml").write_text(
        "learner: logistic\ndata: sales.csv\nmodel: m\nlabel: bought\nfeatures: [age,"
        " city]\nshards: 2\n"
        "params: {C: 1e-2, class_weight: {yes: 2}, tol: 1e-4}\n"
    )
    assert (
        cli("train", "--conf", "job.yaml", "--shards", 3, "-p", "tol=1e-5", "--json").json["shards"]
        == 3
    )
    model = mapfit.load("m")
    assert (model.C, model.class_weight, model.tol) == (0.01, {"yes": 2}, 1e-5)
    Path("typo.yaml").write_text("lable: bought\n")
    assert (
        "unknown key 'lable'. Did you mean 'label'?" in cli(*TRAIN, "--conf", "typo.yaml").refusal
    )


def test_the_example_job_file_runs(cli):
    flights = FRAME.rename(
        columns={"age": "month", "income": "distance", "city": "carrier", "spent": "arr_delay"}
    )
    flights.assign(hour=1, origin="JFK").to_csv("flights.csv", index=False)
    example = Path(mapfit.__file__).parents[1] / "conf/job.yaml"
    here = ("--model", "m", "--engine", "local", "--work-dir", "work")
    assert (
        cli("train", "logistic", "flights.csv", "--conf", example, *here, "--json").json["test"][
            "auc"
        ]
        > 0.9
    )


@pytest.mark.parametrize("name", ["sales.csv", "data.svm"])
def test_shards_are_shuffled_and_give_the_same_model(name, cli):
    samples.write(Path("data.svm"), *samples.classes(300))
    label = ("--label", "bought") if name == "sales.csv" else ()
    assert "300 rows in 3 files" in cli("shard", name, "--output", "parts", "--shards", 3).out
    before, after = (
        cli("train", "logistic", data, *label, "--model", "m", "--json").json
        for data in (name, "parts")
    )
    assert after["objective"] == pytest.approx(before["objective"], rel=1e-10)
    original, shuffled = (
        cli("predict", "m", data, "--proba").out.splitlines() for data in (name, "parts")
    )
    assert original != shuffled and len(original) == len(shuffled)
    assert "not an empty folder" in cli("shard", name, "--output", "parts").refusal


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("-p", "gamma=1"), "no parameter 'gamma'"),
        (("-p", "C"), "NAME=VALUE"),
        (("--holdout", 20), "between 0 and 1"),
        (("--split-by", "age"), "needs --holdout"),
        (("--test", "nowhere.csv"), "no such file"),
        (("--features", "height"), "no column is named 'height'"),
        (("--features", "bought"), "cannot be a feature too"),
        (("--holdout", 0.2, "--promote-if-better", "rmse"), "not scored by rmse"),
        (("--model", "memory://m"), "only local disk"),
        (("--model", "sales.csv"), "is a file"),
        (("--frobnicate",), "No such option"),
    ],
)
def test_bad_usage_is_one_line(words, cause, cli):
    assert cause in cli(*TRAIN, *words).refusal
    assert not Path("store").exists()


def test_help_loads_no_numerics_and_predicting_no_cluster_library(cli, python):
    cli(*TRAIN)
    script = (
        "import sys; from mapfit.cli import run; run(sys.argv[1:]); print(*sys.modules,"
        " file=sys.stderr)"
    )
    assert not {"numpy", "pyarrow", "fsspec"} & set(python("-c", script, "--help").err.split())
    loaded = set(python("-c", script, "predict", "store/m", "sales.csv").err.split())
    assert "numpy" in loaded and not {"pyspark", "mrjob", "sklearn"} & loaded


def test_a_missing_extra_says_what_to_install(cli, monkeypatch):
    monkeypatch.setattr("mapfit.core.errors.find_spec", lambda _: None)
    assert "'spark' extra" in cli(*TRAIN, "--engine", "spark").refusal


FOREIGN = """
import atexit, ctypes, os
from sklearn.dummy import DummyRegressor
print("imported")
atexit.register(print, "exiting")

class Chatty(DummyRegressor):
    def fit(self, X, y):
        print("from Python")
        ctypes.CDLL(None).printf(b"from C")
        os.write(1, b"unbuffered")
        return super().fit(X, y)

    def predict(self, X):
        print("from Python")
        ctypes.CDLL(None).printf(b"from C")
        return super().predict(X)
"""
ALCHEMY = ("train", "alchemy-regressor", "sales.csv", "--label", "spent", "--model", "m")


@pytest.mark.parametrize("chunks", [1, 2])
def test_a_foreign_librarys_printing_never_spoils_json(chunks, python, tmp_path):
    (tmp_path / "foreign.py").write_text(FOREIGN)
    options = ("-p", "estimator=foreign.Chatty", "-p", f"n_chunks={chunks}", "--json")
    outcome = python("-m", "mapfit", *ALCHEMY, *options)
    assert outcome.json["live"]
    assert all(text in outcome.err for text in ("imported", "from Python", "unbuffered"))
    assert "loading m@1 needs MAPFIT_TRUST=foreign.Chatty" in outcome.err


def test_a_foreign_librarys_printing_never_spoils_predictions(python, tmp_path, monkeypatch):
    (tmp_path / "foreign.py").write_text(FOREIGN)
    monkeypatch.setenv("MAPFIT_TRUST", "foreign.Chatty")
    python("-m", "mapfit", *ALCHEMY, "-p", "estimator=foreign.Chatty", "-p", "n_chunks=1")
    outcome = python("-m", "mapfit", "predict", "m", "sales.csv")
    header, *values = outcome.out.splitlines()
    assert header == "prediction"
    assert list(map(float, values)) == pytest.approx([FRAME["spent"].mean()] * len(FRAME))
    assert all(text in outcome.err for text in ("imported", "from Python", "from C"))


def test_a_librarys_printing_never_spoils_recommendations(cli, monkeypatch):
    Path("ratings.csv").write_text("user,item,rating\nann,tea,5\nbob,tea,3\nbob,jam,4\n")
    cli("train", "als", "ratings.csv", "-p", "user=user", "-p", "item=item", "--model", "m")
    expected = cli("recommend", "m", "ratings.csv").out
    run = Session.run
    monkeypatch.setattr(Session, "run", lambda *args: os.write(1, b"noise") and run(*args))
    outcome = cli("recommend", "m", "ratings.csv")
    assert outcome.out == expected and "ann,1,jam" in expected and "noise" in outcome.err


class Mean(DummyRegressor):
    pass


def test_a_model_that_needs_trust_replaces_another_only_if_it_is_trusted(cli, monkeypatch):
    monkeypatch.setattr("mapfit.models.onnx.export.MAX_WEIGHTS", 0)
    cli(*ALCHEMY, "-p", "estimator=sklearn.dummy.DummyRegressor")
    foreign = (*ALCHEMY, "-p", "estimator=tests.cli.test_cli.Mean")
    needs = "needs MAPFIT_TRUST=tests.cli.test_cli.Mean"
    refused = cli(*foreign)
    assert refused.status == 3 and needs in refused.err and mapfit.load("m")
    assert needs in cli("promote", "m@2").err
    cli("promote", "m@1")
    monkeypatch.setenv("MAPFIT_TRUST", "tests.cli.test_cli.Mean")
    trusted = cli(*foreign)
    assert trusted.status == 0 and needs in trusted.err


class Stubborn(DummyRegressor):
    """Swallows Ctrl-C, as scikit-learn's MLP does."""

    def fit(self, X, y):
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        return super().fit(X, y)


def test_an_interrupt_that_a_learner_swallows_still_stops_the_fit(cli):
    options = ("-p", "estimator=tests.cli.test_cli.Stubborn", "-p", "n_chunks=1")
    assert cli(*ALCHEMY, *options).status == 130 and not Path("m").exists()
    with pytest.raises(KeyboardInterrupt):
        mapfit.AlchemyRegressor(Stubborn(), n_chunks=1).fit(*samples.numbers())


SIGNALLED = """
import os, sys
from libsvm import svm
from mapfit.cli import main
sent = []
def on_print(_):
    if not sent:
        sent.append(True)
        os.kill(os.getpid(), int(sys.argv[1]))
svm.ctypes_print_null = svm.PRINT_STRING_FUN(on_print)
main(sys.argv[2:])
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_inside_libsvm_publishes_nothing(number, python, tmp_path):
    command = ("train", "svc", *TRAIN[2:], "-p", "solver=libsvm")
    outcome = python("-c", SIGNALLED, int(number), *command)
    assert outcome.status == 128 + number and "Traceback" not in outcome.err
    assert not (tmp_path / "store").exists()


def test_a_score_that_overflows_is_null(cli):
    Path("counts.csv").write_text("x,y\n0,1\n1,3\n2,9\n")
    Path("far.csv").write_text("x,y\n0,1\n9000,3\n")
    trained = cli("train", "poisson", "counts.csv", "--test", "far.csv", "--model", "m", "--json")
    assert trained.json["test"]["rmse"] is None
    assert cli("evaluate", "m", "far.csv", "--json").json["rmse"] is None
    assert cli("models", "m").status == cli("show", "m").status == 0
