"""Text has no types, so its header, notation and kinds are settled once, and never on a guess."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest

import mapfit
from mapfit.core.block import dense
from tests import samples


@pytest.fixture
def read(cli):
    """The encoded rows of a text, by column name."""

    def encoded(text, **options):
        samples.put("./data", text)
        with mapfit.job(mapfit.read("data", **options), task="unsupervised") as job:
            X = np.vstack([dense(block.X) for shard in job.shards for block in shard])
        return dict(zip(job.encoding.feature_names, X.T.tolist(), strict=True))

    return encoded


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-01-15T13:04:05Z",
        "2024-01-15 14:04:05+01",
        "2024-01-15 08:04:05.000 -0500",
        "2024-01-15T18:34:05.000000000+05:30",
        "2024-01-15T14:04:05+01:00[Europe/Paris]",
        "2024-01-15 14:04:05.000 Europe/Paris",
        "2024-01-15 14:04:05 +0100 CET",
        "2024-01-15 13:04:05,000",
        "20240115T130405Z",
        "15-JAN-24 01.04.05.000000 PM",
        "15JAN2024:13:04:05",
        "15/Jan/2024:14:04:05 +0100",
        "Mon Jan 15 13:04:05 2024",
        "Mon Jan 15 14:04:05 CET 2024",
        "Mon Jan 15 13:04:05 +0000 2024",
        "Mon Jan 15 2024 14:04:05 GMT+0100 (Central European Standard Time)",
        "Jan 15 2024  1:04:05PM",
        "January 15th, 2024 1:04:05 pm",
        "1/15/2024, 1:04:05\N{NARROW NO-BREAK SPACE}PM",
    ],
)
def test_times_as_tools_write_them(spelling, read):
    instant = dt.datetime(2024, 1, 15, 13, 4, 5, tzinfo=dt.UTC).timestamp()
    assert read(f'at,n\n"{spelling}",1\n1970-01-02,2\n')["at"] == [instant, 86400]


def test_times_of_day_and_durations_are_seconds(read):
    found = read("at,took\n9:30,0 days 00:01:02.5\n12:00:01 AM,-1 days +23:59:00\n")
    assert found == {"at": [34200, 1], "took": [62.5, -60]}


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("16/07/67", "1967 or of 2067"),
        ("30/02/2024", "not a date"),
        ("2024-01-15 10:00 IST", "time zone"),
        ("2024-01-15 25:00", "not a date"),
    ],
)
def test_doubtful_dates_are_refused_with_their_line(cell, cause, read):
    with pytest.raises(mapfit.InputError, match=f"line 3.*{cause}"):
        read(f"at,n\n2024-01-01,1\n{cell},2\n")


def test_version_numbers_are_no_dates(read):
    assert list(read("v,n\n3.10.4,1\n1.2.10,2\n10.0.0.1,3\n"))[1:] == [
        "v=1.2.10",
        "v=10.0.0.1",
        "v=3.10.4",
    ]
    either = "v,n\n1.2.10,1\n2.2.10,2\n"
    with pytest.raises(mapfit.InputError, match=r"--dates dmy.*--categorical"):
        read(either)
    assert np.diff(read(either, dates="dmy")["v"]) == 86400


def test_na_is_missing_unless_the_file_spells_missing_otherwise(read):
    assert list(read("r,n\nNA,1\nEU,2\n")) == ["n", "r=", "r=EU"]
    assert list(read("r,n\nNA,1\nEU,2\n,3\n")) == ["n", "r=", "r=EU", "r=NA"]


def test_na_is_a_class_if_the_label_is_declared_categorical(cli):
    samples.put("./data", "x,y\n" + "1,NA\n2,EU\n3,AS\n" * 5)
    assert list(mapfit.GaussianNB().fit(mapfit.read("data")).classes_) == ["AS", "EU"]
    model = mapfit.GaussianNB().fit(mapfit.read("data", categorical="y"))
    assert model.evaluate(mapfit.read("data"))["rows"] == 15 and "NA" in model.classes_


def test_long_whole_classes_stay_apart(cli):
    samples.put("./data", "x,y\n" + f"1,{2**62}\n2,{2**62 + 1}\n3,\n" * 5)
    cli("shard", "data", "--output", "parts")
    for source in ("data", "parts"):
        assert mapfit.GaussianNB().fit(mapfit.read(source)).classes_.tolist() == [2**62, 2**62 + 1]


@pytest.mark.parametrize("through_shards", [False, True])
def test_the_model_keeps_the_notation_unless_a_file_or_an_option_says_otherwise(
    through_shards, cli
):
    rows = (f"{day}.500\t{day:02}/01/2024\t{day},5\n" for day in range(1, 29))
    samples.put("./data", "km\tday\ty\n" + "".join(rows))
    cli("shard", "data", "--output", "parts")
    for column in ("km", "day"):
        source = "parts" if through_shards else "data"
        cli("train", "linear", source, "--features", column, "--model", column)

    def predicted(model, text, **options):
        return mapfit.load(model).predict(mapfit.read(samples.put("./new", text), **options))[0]

    assert predicted("km", "km\tcar\n12.500\ta\n") == pytest.approx(12.5)
    assert predicted("km", "km\n12.500\n") == pytest.approx(12.5)
    assert predicted("km", "km\tcar\n12.500\ta\n", decimal=".") == pytest.approx(0.0125)
    assert predicted("km", "km\tcar\n12.500\ta\n1.5\tb\n") == pytest.approx(0.0125)
    assert predicted("day", "day\n02/01/2024\n") == pytest.approx(2.5)
    assert predicted("day", "day\n02/01/2024\n01/13/2024\n") == pytest.approx(32.5)


def test_one_order_of_dates_serves_all_shards_and_files(cli):
    times = pd.date_range("2024-03-01", periods=30_000, freq="min")
    frame = pd.DataFrame({"at": times.strftime("%d/%m/%Y %H:%M"), "y": np.arange(30_000) * 60})
    frame.to_csv("long.csv", index=False)
    frame[:50].to_csv("short.csv", index=False)
    model = mapfit.LinearRegression(n_shards=20).fit(mapfit.read("short.csv", "long.csv"))
    assert model.coef_ == pytest.approx(1)


ALIGNED = pd.DataFrame({"x": [1.5, -20.25, 300], "z": [10, 2, 3]})


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (ALIGNED.to_string(index=False), {}),
        (ALIGNED.to_string(), {}),
        (ALIGNED.to_csv(sep=" ", index=False), {}),
        ('"x" "z"\n"1" 1.5 10\n"2" -20.25 2\n"3" 300 3\n', {}),
        ("# made\r\n   1.5  10 \r\n \r\n-20.25   2\r\n   300   3\r\n", {"columns": ["x", "z"]}),
        ("x \tz\n1,5\t 10\n-20,25  2\n300 3", {"delimiter": "space"}),
    ],
)
def test_columns_aligned_with_spaces(text, options, read):
    assert read(text, **options) == ALIGNED.to_dict("list")


def test_spaces_that_separate_nothing_or_enclose_an_empty_cell(read):
    assert list(read("city\nNew York\nSan Jose\n")) == ["city=New York", "city=San Jose"]
    assert list(read('n city\n1 "New  York"\n22  Oslo\n'))[1] == "city=New  York"
    assert read("a b c\n1  3\n4 5 6\n", delimiter=" ") == {"a": [1, 4], "b": [5, 5], "c": [3, 6]}


@pytest.mark.parametrize("heading", ["", '""', "Unnamed: 0"])
def test_an_unnamed_first_column_of_row_numbers_is_no_feature(heading, read):
    assert read(f"{heading},x\n0,5\n1,7\n") == {"x": [5, 7]}
    assert list(read(f"{heading},city\n0,Oslo\n1,Lima\n")) == ["city=Lima", "city=Oslo"]
    assert len(read(f"{heading},x\n0.5,5\n1,7\n")) == 2


SPECTRA = "".join(f"{'ab'[row % 2]},0.{row + 1},1.5,2.{row + 1}\n" for row in range(20))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("kind,400,410,420\n" + SPECTRA, {}),
        ("kind,400,410,420\n" + SPECTRA, {"columns": list("abcd")}),
        ("2019,2020,2021\n" + SPECTRA.replace("a,", "").replace("b,", ""), {}),
        ("0,1,2\n" + "1,0,2\n2,2,0\n" * 10, {}),
        ("v1,v2\n" + "ham,hello\nspam,win\n" * 10, {"columns": ["kind", "message"]}),
        ("ham,bye\n" + "ham,hello\nspam,win\n" * 10, {}),
    ],
)
def test_a_first_row_with_two_readings_needs_the_header_option(text, options, read):
    with pytest.raises(mapfit.InputError, match="--header"):
        read(text, **options)
    assert len(next(iter(read(text, header="yes", **options).values()))) == 20
    if options:
        assert len(next(iter(read(text, header=False, **options).values()))) == 21


def test_a_named_column_shows_the_header_in_training_and_in_prediction(cli):
    samples.put("./data", "kind,400,410,420\n" + SPECTRA)
    assert (
        cli("train", "logistic", "data", "--label", "kind", "--model", "m", "--json").json["rows"]
        == 20
    )
    samples.put("./new", "400,410,420\n0.1,1.5,2.1\n")
    assert len(cli("predict", "m", "new").out.splitlines()) == 2


@pytest.mark.parametrize("columns", [(), ("kind", "message", "a", "b", "c")])
def test_padded_rows_are_no_titles(columns, read):
    text = "kind,message,,,\n" + "ham,hi,,,\nspam,win,,,\n" * 40 + "spam,win,a,big,prize\n"
    assert len(read(text, features="kind", columns=columns)["kind=ham"]) == 81


def test_sparse_first_rows_of_a_file_with_no_header_are_data(read):
    assert (
        len(read("3,,,\n7,,,\n" + "5,1,2,3\n" * 9, columns=["a", "b", "c", "d"], ignore="a")["b"])
        == 11
    )


@pytest.mark.parametrize(
    "text",
    [
        "x,z\n,\n1,0\n\n,\n3,0\n",
        'x,z\r\n"",""\r\n1,0\r\n  \r\nNA, \r\n3,0',
        "x\n\n1\n\n3\n",
        'x\n""\n1\n""\n3',
    ],
)
@pytest.mark.parametrize("shards", [1, 4])
def test_each_record_gets_a_prediction(text, shards, cli):
    mapfit.save(mapfit.LinearRegression().fit(pd.DataFrame({"x": [1, 3, 8]}), [1, 3, 8]), "m")
    printed = cli("predict", "m", samples.put("./new", text), "--shards", shards).out.split()
    assert list(map(float, printed[1:])) == pytest.approx([4, 1, 4, 3])
