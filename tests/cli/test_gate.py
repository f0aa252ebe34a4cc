"""`--promote-if-better`: which rows it compares on, and when it refuses."""

import re
import shutil
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error

import mapfit
from mapfit.engines import Session
from mapfit.mappers import comparison
from tests import samples

TRAIN = ("train", "ridge", "data", "--label", "y", "--weight", "tag", "--features", "a,b,city")
HOLD_OUT = ("--holdout", 0.3)
GATE = ("--promote-if-better", "rmse")


def table(start, stop, repeats=False):
    """Each row has its own `tag`. As the weight, it reaches the mappers without being hashed."""
    random = np.random.default_rng(start)
    count = stop - start
    a, b = random.integers(2, size=(2, count)) if repeats else random.normal(size=(2, count))
    return pd.DataFrame(
        {
            "tag": 10**6 + np.arange(start, stop),
            "day": np.arange(start, stop),
            "a": a,
            "b": b,
            "city": random.choice(["Oslo", "Lima"], count),
            "y": (3 * a + random.normal(size=count)).round(),
        }
    )


def write(**files):
    shutil.rmtree("data", ignore_errors=True)
    Path("data").mkdir()
    for name, frame in files.items():
        frame.to_csv(f"data/{name}.csv", index=False)


def tags(side, share=0.3, **options):
    """The tags of the rows that training takes (side 0) or holds out (side 1)."""
    data = mapfit.read("data", label="y", weight="tag").split(share, **options)[side]
    with mapfit.job(data, task="regress") as job:
        return set(job.sample(10**9).weight)


@pytest.fixture
def compared(monkeypatch):
    """The tags of the rows that the gate scored each model on, by the model's alpha."""
    seen = {}
    evaluate = comparison.evaluate_rows

    def spy(model, rows):
        seen.setdefault(model.parameters["alpha"], set()).update(rows.weight)
        return evaluate(model, rows)

    monkeypatch.setattr(comparison, "evaluate_rows", spy)
    return seen


def train(cli, *words):
    return cli(*TRAIN, "--model", "m", "--shards", 3, *words)


def challenge(cli, compared, *words):
    """Run the gate, and give the tags of the rows on which it scored both models."""
    compared.clear()
    outcome = train(cli, *GATE, "-p", "alpha=2", *words)
    assert outcome.status in (0, 3), outcome.err
    assert compared[1] == compared[2]
    return compared[1]


GROWTH = {
    "unchanged": lambda old, new: write(m=old[:200], n=old[200:]),
    "appended": lambda old, new: write(m=pd.concat([old[:200], new]), n=old[200:]),
    "before": lambda old, new: write(a=new, m=old[:200], n=old[200:]),
    "after": lambda old, new: write(m=old[:200], n=old[200:], z=new),
    "renamed": lambda old, new: write(z=old[:200], b=new, a=old[200:].iloc[:, ::-1]),
}
REWRITES = {
    "shuffled": lambda old, new: write(m=pd.concat([old, new]).sample(frac=1, random_state=0)),
    "recut": lambda old, new: write(a=old[:77], b=pd.concat([old[77:], new])),
    "window": lambda old, new: write(n=old[200:], z=new),
    "rounded": lambda old, new: write(m=pd.concat([old[:200], new]).round(2), o=old[200:].round(1)),
    "relabelled": lambda old, new: write(m=old.assign(y=old["y"] + 1), z=new),
}


@pytest.mark.parametrize(
    ("change", "repeats"),
    [*((name, False) for name in GROWTH | REWRITES), *((name, True) for name in GROWTH)],
)
def test_the_rows_are_those_that_neither_trained_on(change, repeats, cli, compared):
    old, new = table(0, 400, repeats), table(400, 600, repeats)
    write(m=old[:200], n=old[200:])
    trained = tags(0)
    assert train(cli, *HOLD_OUT, *GATE).status == 0
    (GROWTH | REWRITES)[change](old, new)
    assert challenge(cli, compared, *HOLD_OUT) == tags(1) - trained


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"seed": 1}),
        ({}, {"share": 0.6}),
        ({}, {"by": "day"}),
        ({"by": "day"}, {}),
        ({"by": "day"}, {"by": "day", "share": 0.6}),
        (None, {}),
    ],
    ids=str,
)
def test_the_hold_out_may_change(first, second, repeats, cli, compared):
    def words(share=0.3, seed=0, by=None):
        return "--holdout", share, "--seed", seed, *(("--split-by", by) if by else ())

    old = table(0, 400, repeats)
    write(m=old)
    trained = set(old["tag"]) if first is None else tags(0, **first)
    assert train(cli, *(() if first is None else words(**first))).status == 0
    write(m=old, z=table(400, 500, repeats))
    assert challenge(cli, compared, *words(**second)) == tags(1, **second) - trained


def test_rows_after_the_cut_are_new_even_in_rewritten_files(cli, compared):
    by_day = (*HOLD_OUT, "--split-by", "day")
    write(m=table(0, 400, repeats=True))
    train(cli, *by_day)
    write(m=table(100, 600, repeats=True).sample(frac=1, random_state=0))
    assert challenge(cli, compared, *by_day) == tags(1, by="day")


def test_test_rows_that_either_model_trained_on_are_left_out(cli, compared):
    old, more, new = table(0, 200), table(200, 300), table(300, 350)
    write(m=old)
    train(cli)
    write(m=more)
    test = pd.concat([old[::3], more[::3], new]).astype({"a": "float32"})
    test.to_parquet("test.parquet")
    assert challenge(cli, compared, "--test", "test.parquet") == set(new["tag"])
    gate = cli("show", "m@2", "--json").json["metrics"]["gate"]
    for key, version in (("live_score", "m@1"), ("score", "m@2")):
        predicted = mapfit.load(version).predict(new)
        expected = root_mean_squared_error(new["y"], predicted, sample_weight=new["tag"])
        assert gate[key] == pytest.approx(expected)


def test_a_model_of_many_rows_keeps_a_sample_and_stays_honest(cli, compared, monkeypatch):
    monkeypatch.setattr("mapfit.mappers.fingerprints.FILTER_ROWS", 800)
    old, new = table(0, 2000), table(2000, 4000)
    write(m=old)
    trained = tags(0)
    train(cli, *HOLD_OUT)
    write(m=old, z=pd.concat([new, old[:500]]))
    rows = challenge(cli, compared, *HOLD_OUT)
    assert rows <= tags(1) - trained
    assert len(rows & set(new["tag"])) == pytest.approx(300, rel=0.2)
    assert len(rows & set(old["tag"][500:])) == pytest.approx(225, rel=0.2)


@pytest.mark.parametrize("form", ["svm", "text"])
def test_sparse_rows_and_text_are_recognised(form, cli):
    if form == "svm":
        lines = samples.write(Path("all.svm"), *samples.classes(200)).read_text()
        header, options = [], ()
    else:
        frame = samples.messages(200)
        lines = "".join(f'{y},"{text} n{n}"\n' for n, (y, text) in enumerate(frame.values))
        header, options = ["label,message\n"], ("--text", "message")
    lines = lines.splitlines(keepends=True)
    Path("train").write_text("".join(header + lines[:150]))
    Path("test").write_text("".join(header + lines[::-1]))
    command = ("train", "logistic", "train", *options, "--model", "m", "--test", "test")
    cli(*command)
    assert "on 50 rows that neither" in cli(*command, "--promote-if-better", "auc").out


def test_a_nightly_job_promotes_by_merit_and_not_by_memory(engine, cli):
    """One nearest neighbour is perfect on its training rows, and worse than a line on others."""
    running = ("--engine", "mrjob", "--mrjob", "-r inline")
    running = ("--engine", engine) if isinstance(engine, str) else running
    options = ("data", "--label", "y", "--features", "a,b", "--model", "m", *HOLD_OUT, *GATE)
    old = table(0, 900)
    write(m=old)
    assert cli("train", "knn-regressor", *options, "-p", "n_neighbors=1").status == 0
    write(a=table(900, 950), m=pd.concat([old, table(950, 1000)]))
    assert cli("train", "ridge", *options, *running, "--shards", 2).status == 0
    assert cli("train", "knn-regressor", *options, "-p", "n_neighbors=1").status == 3


def test_libsvm_rows_are_recognised_in_a_table(cli):
    X, y = samples.classes(200)
    command = ("train", "logistic", samples.write(Path("train.svm"), X[:150], y[:150]))
    command += ("--model", "m", "--test", samples.write(Path("test.csv"), X[::-1], y[::-1]))
    cli(*command)
    assert "on 50 rows that neither" in cli(*command, "--promote-if-better", "auc").out


@pytest.mark.parametrize(
    "words",
    [
        ("train", "ridge", *HOLD_OUT, "--split-by", "day"),
        ("train", "logistic", "--step", "standard"),
        ("train", "forest"),
        ("train", "kmeans"),
        ("train", "als", "-p", "user=city", "-p", "item=a"),
        ("tune", "ridge", "--grid", "alpha=1,2"),
    ],
    ids=str,
)
def test_hashing_the_rows_takes_no_round_of_its_own(words, cli, monkeypatch):
    names = []
    run = Session.run
    monkeypatch.setattr(Session, "run", lambda *given: names.append(given[-1]) or run(*given))
    write(m=table(0, 200, repeats=True))
    assert cli(*words, "data", "--label", "y", "--model", "m").status == 0
    assert "surveying the data" in names and "hashing the rows" not in names


def test_the_stored_hashes_keep_their_definition(cli):
    def mix(value):
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            value = (value ^ value >> shift) * factor % 2**64
        return value ^ value >> 31

    frame = table(0, 20)
    write(m=frame)
    train(cli)
    expected = set()
    for row in frame.itertuples():
        bits = np.float32([row.a, row.b]).view(np.uint32).tolist()
        numbers = sum(mix(column << 32 | value) for column, value in enumerate(bits))
        chained = numbers * 0x9E3779B97F4A7C15 + zlib.crc32(row.city.encode()) + 1
        expected.add(mix(chained % 2**64) % 2**21)
    stored = mapfit.load("m").model_.provenance.trained.bits
    assert set(np.flatnonzero(np.unpackbits(stored))) == expected


def never_fits(monkeypatch):
    monkeypatch.setattr(mapfit.Ridge, "fit", lambda *_: pytest.fail("it was fitted"))


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ((), HOLD_OUT, "it has trained on 1[0-9]+ of the 1[0-9]+ test rows"),
        ((), ("--test", "data"), "it has trained on 400 of the 400 test rows"),
        (("--label", "y>0"), ("--label", "y>2", *HOLD_OUT), "predicts 'y>0', not 'y>2'"),
        (HOLD_OUT, ("--label", "day", *HOLD_OUT), "predicts 'y', not 'day'"),
    ],
)
def test_an_unfair_comparison_is_refused_before_the_fit(first, second, cause, cli, monkeypatch):
    write(m=table(0, 400))
    train(cli, *first)
    never_fits(monkeypatch)
    refusal = train(cli, *second, *GATE).refusal
    assert re.search(cause, refusal) and "without --promote-if-better" in refusal


@pytest.mark.parametrize("classes", [["a", "z"], ["a", "b", "z"]])
def test_a_rate_of_other_classes_is_refused(classes, cli):
    """The live f1 is that of class b. The new one would be z's, or the average of three."""
    command = ("train", "logistic", "data", "--label", "y", "--features", "a,b", "--model", "m")
    command += (*HOLD_OUT, "--promote-if-better")
    write(m=table(0, 120).assign(y=np.resize(["a", "b"], 120)))
    assert cli(*command, "f1").status == 0
    write(m=table(120, 240).assign(y=np.resize(classes, 120)))
    assert "m@1 has other classes" in cli(*command, "f1").refusal
    assert cli(*command, "accuracy").status in (0, 3)


@pytest.mark.parametrize(
    "change", [("--features", "a"), ("--scale", "minmax"), ("--step", "maxabs")]
)
def test_distortion_in_other_units_is_refused(change, cli):
    command = ("train", "kmeans", "data", "--features", "a,b", "--model", "m", *HOLD_OUT)
    command += ("--promote-if-better", "distortion")
    write(m=table(0, 200))
    assert cli(*command).status == 0
    assert "distortion cannot be compared" in cli(*command, *change).refusal
    assert cli(*command, "--features", "b,a", "-p", "n_clusters=30").status == 0


@pytest.mark.filterwarnings("ignore:overflow")
def test_a_live_model_whose_predictions_overflow_is_refused(cli):
    write(m=table(0, 200).assign(y=lambda rows: np.exp(rows["a"]).round()))
    table(200, 250).assign(a=1e4).to_csv("test.csv", index=False)
    assert cli("train", "poisson", *TRAIN[2:], "--model", "m").status == 0
    assert "m@1 overflow" in train(cli, "--test", "test.csv", *GATE).refusal


def test_shuffled_rows_that_cannot_be_told_apart_are_refused(cli):
    old = table(0, 400, repeats=True)
    write(m=old)
    train(cli, *HOLD_OUT)
    write(m=old.sample(frac=1, random_state=0))
    assert "cannot be told from them" in train(cli, *HOLD_OUT, *GATE).refusal


def test_a_new_model_that_trained_on_the_test_rows_is_refused(cli):
    write(m=table(0, 100))
    train(cli)
    write(m=table(100, 200))
    assert "the new model has trained on 100" in train(cli, "--test", "data", *GATE).refusal
    assert not Path("m/2").exists()


def test_a_live_model_with_no_record_or_no_such_metric_is_refused(cli, monkeypatch):
    frame = table(0, 100)
    write(m=frame)
    mapfit.save(mapfit.Ridge().fit(mapfit.read("data", label="y")), "m")
    never_fits(monkeypatch)
    assert "does not record which rows" in train(cli, *HOLD_OUT, *GATE).refusal
    cli("train", "logistic", "data", "--label", "y", *HOLD_OUT, "--model", "m")
    assert "m@2 is not scored by rmse" in train(cli, *HOLD_OUT, *GATE).refusal


def test_a_live_model_with_no_record_is_compared_on_test_files_or_later_rows(cli):
    write(m=table(0, 100).assign(at=np.arange(100)))
    table(100, 200).assign(at=0).to_csv("test.csv", index=False)
    rows = mapfit.read("data", label="y", ignore="at")
    later = ("--ignore", "at", "--split-by", "at", "--holdout")
    mapfit.save(mapfit.Ridge(1e6).fit(rows.split(0.2, by="at")[0]), "m")
    assert "does not record" in train(cli, *later, 0.5, *GATE).refusal
    assert train(cli, *later, 0.2, *GATE, "--json").json["test"]["gate"]["rows"] == 20
    mapfit.save(mapfit.Ridge(1e6).fit(rows), "m")
    assert "does not record" in train(cli, *later, 0.2, *GATE).refusal
    gated = train(cli, "--ignore", "at", "--test", "test.csv", *GATE, "--json").json
    assert gated["live"] and gated["test"]["gate"]["rows"] == 100


@pytest.mark.parametrize("file", ["1/arrays.safetensors", "1/manifest.json", "live/1/version"])
def test_a_live_model_that_cannot_be_opened_is_a_failure(file, cli, monkeypatch):
    write(m=table(0, 100))
    train(cli, *HOLD_OUT)
    Path("m", file).write_text("damaged")
    never_fits(monkeypatch)
    outcome = train(cli, *HOLD_OUT, *GATE)
    assert outcome.status == 1 and "the live model cannot be opened" in outcome.err


def test_min_gain_is_in_the_metrics_own_units(cli):
    write(m=table(0, 400))
    weak = train(cli, *HOLD_OUT, "-p", "alpha=1e9", "--json").json["test"]["rmse"]
    strong = train(cli, *HOLD_OUT, "--model", "other", "--json").json["test"]["rmse"]
    Path("job.yaml").write_text(f"min-gain: {weak - strong + 0.01}")
    assert train(cli, *HOLD_OUT, *GATE, "--conf", "job.yaml").status == 3
    assert train(cli, *HOLD_OUT, *GATE, "--min-gain", weak - strong - 0.01).status == 0
    assert "needs --promote-if-better" in train(cli, *HOLD_OUT, "--min-gain", 1).refusal


def test_the_listing_shows_the_metric_that_was_gated_or_tuned_on(cli):
    write(m=table(0, 100))
    mae = train(cli, *HOLD_OUT, "--promote-if-better", "mae", "--json").json["test"]["mae"]
    assert cli("models", "m").out.endswith(f"  mae {mae:.4g}\n")
    tuned = mapfit.Ridge().fit(*samples.numbers())
    tuned.model_.training["metric"] = "r2"
    mapfit.save(tuned, "m")
    assert cli("models", "m").out.endswith("  tuned on r2\n")
