"""Tables as people save them give the clean file's model, or a refusal that names the cause."""

import bz2
import contextlib
import csv
import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import linear_model

import mapfit
from tests import samples

FRAME = samples.table().drop(columns="bought")
CLEAN = FRAME.to_csv(index=False)


def coefficients(*paths, shards=None, **options):
    model = mapfit.Ridge(n_shards=shards).fit(mapfit.read(*paths, **{"label": "spent"} | options))
    names = [name.strip().lower() for name in model.encoded_names_]
    return dict(zip(names, model.coef_, strict=True)) | {"": model.intercept_}


def expected(frame=FRAME):
    X = pd.get_dummies(frame.drop(columns="spent"), prefix_sep="=").astype(float)
    peer = linear_model.Ridge().fit(X.fillna(X.mean()), frame["spent"])
    return pytest.approx(
        dict(zip(X.columns.str.lower(), peer.coef_, strict=True)) | {"": peer.intercept_}, abs=1e-7
    )


SPELLINGS = {
    "clean": CLEAN,
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "pipes": FRAME.to_csv(index=False, sep="|"),
    "all quoted": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "title": "Sales in March\n\n" + CLEAN,
    "padded title": "Sales in March,,,\n,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n4", "\n\n,,,\n4") + ",,,\n\n",
    "spaces": CLEAN.replace(",", " , "),
    "upper case": CLEAN.replace("age,income,city,spent", "AGE,Income,City, Spent"),
    "no final newline": CLEAN.rstrip(),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "accents spelt two ways": CLEAN.replace("ã", "a\u0303", 9),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "parquet": FRAME.to_parquet(),
    "parquet with an index": FRAME.sample(frac=1, random_state=0).to_parquet(row_group_size=70),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("shards", [1, 5])
def test_spellings_of_one_table(spelling, shards, tmp_path):
    path = samples.put(str(tmp_path / "data"), SPELLINGS[spelling])
    assert coefficients(path, shards=shards) == expected()


def test_a_file_with_no_header(tmp_path, cli):
    FRAME.to_csv("data", index=False, header=False)
    assert coefficients("data", columns=list(FRAME)) == expected()
    assert "--columns" in cli("train", "ridge", "data", "--label", "spent", "--model", "m").refusal


@pytest.mark.parametrize("missing", ["", "NA", "N/A", "null", "NaN", "?", "-"])
def test_missing_numbers_are_imputed_and_missing_labels_left_out(missing, cli):
    frame = FRAME.copy()
    frame.loc[::7, "income"], frame.loc[::50, "spent"] = np.nan, np.nan
    frame.to_csv("data", index=False, na_rep=missing)
    assert coefficients("data", shards=3) == expected(frame.dropna(subset="spent"))
    report = cli("train", "ridge", "data", "--label", "spent", "--model", "m", "--json").json
    assert (report["rows"], report["unlabelled"], report["imputed"]) == (294, 6, 42)


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%d-%b-%Y",
        "%Y-%m-%dT%H:%M:%SZ",
        "%m/%d/%y %H:%M",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y/%m/%d %H:%M:%S.250",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%A, %B %d, %Y",
        "%d.%m.%Y, %H:%M",
    ],
)
def test_dates_are_seconds(spelling, tmp_path):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(FRAME["age"], "D")
    FRAME.assign(age=days.dt.strftime(spelling)).to_csv(tmp_path / "data", index=False)
    plain = mapfit.LinearRegression().fit(FRAME[["age", "income", "city"]], FRAME["spent"])
    dated = mapfit.LinearRegression().fit(mapfit.read(tmp_path / "data", label="spent"))
    assert dated.coef_[0] * 86400 == pytest.approx(plain.coef_[0])


LONG = samples.table(2_400).drop(columns="bought")


@pytest.mark.parametrize(
    ("spelling", "order"), [("%d/%m/%Y %H:%M", "dmy"), ("%m/%d/%Y %I:%M %p", "mdy")]
)
def test_the_order_of_day_and_month_comes_from_later_rows_or_the_user(spelling, order, cli):
    times = pd.date_range("2024-03-01", periods=len(LONG), freq="10min")
    frame = pd.DataFrame({"at": times.strftime(spelling), "y": np.arange(len(LONG)) * 600})
    frame.to_csv("all", index=False)
    frame[:900].to_csv("first", index=False)
    assert "--dates" in cli("train", "linear", "first", "--model", "m").refusal
    for words in (["all"], ["first", "--dates", order]):
        assert cli("train", "linear", *words, "--model", "m").status == 0
        assert mapfit.load("m").coef_ == pytest.approx([1.0])


@pytest.mark.parametrize(("delimiter", "mark"), [(";", ","), (";", "."), ("\t", ","), (",", ".")])
def test_the_first_decimal_mark_and_the_first_word_may_come_late(delimiter, mark, tmp_path):
    frame = LONG.round({"spent": 0}).astype({"spent": int, "income": object})
    frame.loc[:1_500, "income"], frame.loc[:1_500, "city"] = 40, ""
    text = frame.to_csv(index=False, sep=delimiter).replace(".", mark)
    path = samples.put(str(tmp_path / "data"), text)
    assert coefficients(path, shards=3) == expected(frame.astype({"income": float}))


@pytest.mark.parametrize("number", ["1,234", "1.234"])
def test_a_late_number_with_two_readings_is_refused(number, cli):
    samples.put("data", "x;y\n" + "1;2\n3;4\n" * 700 + f"{number};5\n")
    assert "line 1402" in (said := cli("train", "linear", "data", "--model", "m").refusal)
    assert "--decimal" in said


@pytest.mark.parametrize("label", [(), ("--label", "column1")])
def test_two_kinds_of_separator_are_named_as_the_cause(label, cli):
    samples.put("data", "".join(f"{n / 7},{n / 3} -{n / 9} {n}\n" for n in range(40)))
    assert "several numbers" in cli("train", "linear", "data", *label, "--model", "m").refusal


@given(st.text('ab1.,;"\t\n\r -/:e', max_size=60), st.integers(0, len(CLEAN)))
def test_damaged_text_is_fitted_or_refused_and_never_crashes(tmp_path_factory, damage, at):
    path = samples.put(
        str(tmp_path_factory.mktemp("fuzz") / "data"), CLEAN[:at] + damage + CLEAN[at:]
    )
    with contextlib.suppress(mapfit.InputError):
        assert coefficients(path, shards=4) == pytest.approx(coefficients(path, shards=1))


def test_files_that_differ_in_order_type_and_format(tmp_path):
    frame = FRAME.copy()
    frame.loc[:99, "income"], frame.loc[100:149, "income"] = frame["income"][:100].round(), np.nan
    frame[:100].astype({"income": int}).to_csv(tmp_path / "a.csv", index=False)
    frame[100:150].iloc[:, ::-1].to_csv(tmp_path / "b.csv", index=False, sep=";", decimal=",")
    frame[150:].to_parquet(tmp_path / "c.parquet")
    for junk in ("_SUCCESS", ".a.csv.crc", "empty.csv"):
        (tmp_path / junk).write_bytes(b"" if junk == "empty.csv" else b"\0\1")
    assert coefficients(tmp_path) == expected(frame)
    assert coefficients(tmp_path / "*.csv", tmp_path / "c.parquet", shards=4) == expected(frame)


def test_partition_folders_are_columns(tmp_path):
    FRAME.to_parquet(tmp_path / "data", partition_cols=["city"])
    assert coefficients(tmp_path / "data") == expected()


@given(
    notes=st.lists(st.text('a,"\n\r ;1', max_size=12), min_size=1, max_size=9),
    shards=st.integers(1, 40),
)
def test_quoted_line_breaks_across_shard_boundaries(notes, shards, tmp_path_factory):
    path = tmp_path_factory.mktemp("notes") / "data.csv"
    FRAME.assign(note=np.resize(notes, len(FRAME))).to_csv(path, index=False, lineterminator="\r\n")
    assert coefficients(path, shards=shards, ignore="note") == expected()


def test_stray_quotes_are_text(tmp_path):
    notes = np.resize(['"Hello, he said', "fine", 'a 12" pizza', '"yes" or no', "ok"], len(FRAME))
    FRAME.assign(note=notes).to_csv(
        tmp_path / "data", index=False, sep="\t", quoting=csv.QUOTE_NONE
    )
    assert coefficients(tmp_path / "data", shards=3, ignore="note") == expected()


LONG = pd.concat([FRAME] * 60, ignore_index=True)


@pytest.mark.parametrize(
    ("content", "learner", "words"),
    [
        (
            LONG.to_csv(index=False) + "30,lots,Oslo,2\n",
            "ridge",
            ["line 18002", "'income'", "'lots'"],
        ),
        (CLEAN + "30,2\n", "ridge", ["line 302", "2 fields, not 4"]),
        (CLEAN + "30,inf,Oslo,2\n", "ridge", ["line 302", "infinite"]),
        (
            LONG.to_csv(index=False) + '30,2,"Oslo,2\n' + "1,2,Lima,3\n",
            "ridge",
            ["line 18002", "never closed"],
        ),
        (CLEAN.encode("latin-1"), "ridge", ["not UTF-8"]),
        (CLEAN.replace("Oslo", "oslo", 1), "ridge", ["'Oslo' and 'oslo'", "--categorical"]),
        ("x,spent\n1,yes\n2,no\n3,Yes\n", "logistic", ["'Yes' and 'yes'"]),
        (CLEAN, "logistic", ["continuous", "spent>NUMBER"]),
        (
            FRAME.assign(id=[f"u{i}" for i in range(300)]).to_csv(index=False),
            "ridge",
            ["'id'", "--ignore"],
        ),
        ("x;spent\n1,234;1\n2,500;2\n", "ridge", ["two ways", "--decimal"]),
        ("day,spent\n01/02/2024,1\n03/04/2024,2\n", "ridge", ["line 2", "unknown order"]),
        ("x,x,spent\n1,2,3\n2,3,4\n", "ridge", ["2 columns are named 'x'"]),
        ("x,spent\n", "ridge", ["no rows"]),
        ("x,spent\n1,1\n2,1\n", "logistic", ["at least 2 classes"]),
        (gzip.compress(CLEAN.encode())[:-40], "ridge", ["damaged gzip"]),
        (FRAME.to_parquet()[:-40], "ridge", ["damaged Parquet"]),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, list) else "",
)
def test_refusals_name_the_cause_and_publish_nothing(content, learner, words, cli, tmp_path):
    samples.put(str(tmp_path / "data"), content)
    message = cli(
        "train", learner, "data", "--label", "spent", "--model", "m", "--shards", 2
    ).refusal
    assert all(word in message for word in words), message
    assert not (tmp_path / "m").exists()


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("mapfit.data.files.MAX_LINE_BYTES", 1 << 20)
    (tmp_path / "data").write_text("x" * (1 << 21))
    with pytest.raises(mapfit.InputError, match="longer than the limit"):
        coefficients(tmp_path / "data")


@pytest.mark.parametrize("scale", ["standard", "minmax", "maxabs"])
def test_scaling_weights_and_declared_categories(scale, tmp_path):
    frame = FRAME.assign(w=np.arange(300) % 3, age=FRAME["age"] // 20)
    frame.to_csv(tmp_path / "data", index=False)
    data = mapfit.read(
        tmp_path / "data", label="spent", weight="w", scale=scale, categorical="age", ignore="city"
    )
    x = frame["income"]
    x = {
        "standard": (x - x.mean()) / x.std(ddof=0),
        "minmax": (x - x.min()) / np.ptp(x),
        "maxabs": x / x.max(),
    }[scale]
    peer = linear_model.Ridge(30).fit(
        np.column_stack([x, pd.get_dummies(frame["age"])]), frame["spent"], frame["w"]
    )
    np.testing.assert_allclose(mapfit.Ridge(30).fit(data).coef_, peer.coef_, atol=1e-8)


def test_a_cache_too_small_for_the_data_changes_nothing(tmp_path):
    path = samples.write(tmp_path / "data.parquet", *samples.classes(3000))
    held, spilled = (
        mapfit.LogisticRegression(engine=mapfit.LocalEngine(cache_mb=cap), n_shards=3).fit(
            mapfit.read(path)
        )
        for cap in (None, 0.05)
    )
    np.testing.assert_array_equal(held.coef_, spilled.coef_)


def test_a_changed_file_is_never_served_from_the_cache(tmp_path):
    with mapfit.session() as live:
        for slope in (2, 5):
            (tmp_path / "data").write_text(f"x,y\n0,0\n1,{slope}\n")
            assert mapfit.LinearRegression(engine=live).fit(
                mapfit.read(tmp_path / "data")
            ).coef_ == pytest.approx([slope])
