"""Sources with types are believed, in every role that a column can have."""

import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import mapfit
from tests import samples

BIG = 2**62
DAYS = [dt.date(1500, 1, 1), dt.date(2024, 2, 29), dt.date(9999, 12, 31)]
SECONDS = [(day - dt.date(1970, 1, 1)).total_seconds() for day in DAYS]
MIDNIGHTS = [dt.datetime.combine(day, dt.time()) for day in DAYS]
WORDS = ["02134", "1.2.10", "NA"]
IDS = [uuid.UUID(int=number) for number in (1, 2, 3)]


def case(values, kind, names=None, numbers=None):
    """Three values of a type, their names as categories, and their numbers if they have any."""
    column = values if kind is None else pa.array(values, kind)
    return pytest.param(column, names or list(map(str, values)), numbers, id=str(column.type))


CASES = [
    *(case([1, 2, 100], kind, None, [1, 2, 100]) for kind in ("int8", "uint16", "int32")),
    case([BIG, BIG + 1, BIG + 2], "int64"),
    case([2 * BIG, 2 * BIG + 1, 2 * BIG + 2], "uint64"),
    case(pa.array(np.float16([0.5, 2, 3])), None, ["0.5", "2", "3"], [0.5, 2, 3]),
    case([0.1, 2, 3], "float32", None, [0.1, 2, 3]),
    case([0.1, 2, 3], "float64", None, [0.1, 2, 3]),
    case([Decimal("1.25"), 2, 30], pa.decimal128(6, 2), None, [1.25, 2, 30]),
    case([10**25, 10**25 + 1, 10**25 + 2], pa.decimal128(38, 0)),
    *(case(WORDS, kind) for kind in (pa.string(), pa.large_string(), pa.string_view())),
    case(pa.array(WORDS).dictionary_encode(), None, WORDS),
    case([b"ab", b"\xfe", b"\xff\0"], "binary", ["ab", "fe", "ff00"]),
    case([one.bytes for one in IDS], pa.uuid(), list(map(str, IDS))),
    *(case(DAYS, kind, None, SECONDS) for kind in (pa.date32(), pa.date64())),
    *(
        case(MIDNIGHTS, pa.timestamp(*kind), list(map(str, DAYS)), SECONDS)
        for kind in [("ms",), ("us", "America/New_York")]
    ),
    *(
        case([dt.time(1), dt.time(2), dt.time(23, 59)], kind, None, [3600, 7200, 86340])
        for kind in (pa.time32("ms"), pa.time64("us"))
    ),
    case([1, 2, 30], pa.duration("s"), ["1000000", "2000000", "30000000"], [1, 2, 30]),
]
ORDER = pa.array([0, None, 1, 2, 1, 0] * 10)
"""Which of the three values each row has."""
EFFECT = pa.array([1.0, 5.0, 2.0]).take(ORDER)


def repeated(column):
    is_view = column.type == pa.string_view()  # Arrow cannot take from these.
    return column.cast("string").take(ORDER).cast(column.type) if is_view else column.take(ORDER)


@pytest.fixture(params=["table", "file", "shards"])
def stored(request, cli):
    def store(**columns):
        table = pa.table(columns)
        if request.param == "table":
            return table
        with pa.ipc.new_file("data", table.schema) as writer:
            writer.write_table(table, max_chunksize=7)
        if request.param == "file":
            return "data"
        assert cli("shard", "data", "--output", "parts", "--shards", 2).status == 0
        return "parts"

    return store


@pytest.mark.parametrize(("column", "names", "numbers"), CASES)
def test_each_type_in_each_role(column, names, numbers, stored):
    source = stored(x=repeated(column), y=EFFECT.fill_null(9), item=np.arange(60) % 4)
    as_category = mapfit.read(source, label="y", features="x", categorical="x")
    model = mapfit.LinearRegression().fit(as_category)
    assert model.encoded_names_ == [f"x={name}" for name in sorted(["", *names])]
    assert model.predict(pa.table({"x": column})) == pytest.approx([1, 5, 2])

    whole = all(name.isdigit() for name in names) and not pa.types.is_duration(column.type)
    labelled = mapfit.read(source, label="x", features="y", categorical=() if whole else "x")
    model = mapfit.GaussianNB().fit(labelled)
    predicted = model.predict(pa.table({"y": [1, 5, 2]}))
    assert len(set(predicted)) == 3 and model.model_.training["unlabelled"] == 10
    assert model.score(labelled) == 1
    if not pa.types.is_floating(column.type):
        assert list(map(str, predicted)) == names

    model = mapfit.ALS(rank=1, user="x").fit(mapfit.read(source, label="y"))
    assert model.users_ == sorted(names) and model.model_.training["unlabelled"] == 10

    if numbers:
        model = mapfit.StandardScaler().fit(mapfit.read(source, features="x"))
        assert model.mean_ == pytest.approx(np.array(numbers) @ [0.4, 0.4, 0.2])
        with pytest.raises(mapfit.InputError, match="a weight must be present"):
            mapfit.Ridge().fit(mapfit.read(source, label="y", weight="x"))
    elif not whole:
        assert len(mapfit.Ridge().fit(mapfit.read(source, label="y", features="x")).coef_) == 4


@pytest.mark.parametrize(
    "weights",
    [
        pa.array([1, 0, 3], "uint8"),
        pa.array([Decimal(1), 0, 3], pa.decimal128(4, 1)),
        pa.array([1, 0, 3], pa.duration("s")),
        pc.run_end_encode(pa.array([1, 0, 3])),
        pa.array([1, 0, 3]).dictionary_encode(),
    ],
    ids=lambda weights: str(weights.type),
)
def test_each_type_as_a_weight(weights):
    table = pa.table({"x": [0, 0, 0], "y": [1, 50, 5], "w": weights})
    assert mapfit.Ridge().fit(mapfit.read(table, weight="w")).intercept_ == pytest.approx(4)


def test_pandas_types_of_its_own():
    frame = pd.DataFrame(
        {
            "zip": ["02134", "10001", "94110"] * 10,
            "band": pd.cut(np.arange(30) % 5, [0, 2, 9]),
            "rare": pd.arrays.SparseArray([0.0, 0, 2] * 10, fill_value=0.0),
            "flag": pd.array([True, None, False] * 10, "boolean"),
            "count": pd.array([1, None, 3] * 10, "Int64"),
        }
    )
    labels = pd.Series([BIG, BIG + 1] * 15, dtype="Int64")
    model = mapfit.LogisticRegression().fit(frame, labels)
    assert model.classes_.tolist() == [BIG, BIG + 1]
    assert model.encoded_names_ == [
        *("rare", "flag", "count", "zip=02134", "zip=10001", "zip=94110"),
        *("band=", "band=(0, 2]", "band=(2, 9]"),
    ]


@pytest.mark.parametrize("column", [[["a"]] * 3, [{"a": 1}] * 3])
def test_a_nested_column_is_refused_by_name_and_can_be_ignored(column, stored):
    source = stored(x=[1, 2, 3], tags=column, y=[2, 4, 6])
    with pytest.raises(mapfit.InputError, match="'tags' holds lists, maps or structs"):
        mapfit.LinearRegression().fit(mapfit.read(source))
    assert mapfit.LinearRegression().fit(mapfit.read(source, ignore="tags")).coef_ == pytest.approx(
        2
    )


@pytest.mark.parametrize("way", ["frame", "parquet", "feather", "shards"])
def test_an_index_is_no_feature_but_can_be_named(way, cli):
    frame = samples.table().rename_axis("row").sample(frac=1, random_state=0)
    frame.to_parquet("parquet")
    frame.to_feather("feather")
    cli("shard", "parquet", "--output", "shards")
    data = mapfit.read(frame if way == "frame" else way, label="spent")
    assert "row" not in mapfit.Ridge().fit(data).encoded_names_
    assert mapfit.Ridge().fit(data.split(0.2, by="row")[0]).model_.training["rows"] == 240


def test_sparks_timestamps_keep_their_range(tmp_path):
    table = pa.table({"at": pa.array(MIDNIGHTS, pa.timestamp("us")), "y": SECONDS})
    pq.write_table(
        table, tmp_path / "data", use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert mapfit.LinearRegression().fit(mapfit.read(tmp_path / "data")).coef_ == pytest.approx(1)


def test_a_frame_is_scaled_as_its_file_is_and_fit_x_y_is_not(tmp_path):
    frame = samples.table().assign(income=lambda rows: rows["income"] * 1000)
    frame.to_csv(tmp_path / "data", index=False)
    file, table = (
        mapfit.CascadeSVC().fit(mapfit.read(source, label="bought"))
        for source in (tmp_path / "data", frame)
    )
    np.testing.assert_allclose(file.decision_function(frame), table.decision_function(frame))
    plain = mapfit.CascadeSVC().fit(frame.drop(columns="bought"), frame["bought"])
    assert plain.model_.training["scale"] == "none"


@pytest.mark.parametrize("convert", [list, lambda pairs: np.array(pairs, object), pd.DataFrame])
def test_ids_in_an_array_stay_exact_and_rows_without_one_are_left_out(convert):
    pairs = [(BIG + row % 3, None if row == 7 else row % 4 + 0.0) for row in range(60)]
    model = mapfit.ALS(rank=1).fit(convert(pairs), np.arange(60) % 5)
    assert model.users_ == [str(BIG + user) for user in range(3)]
    assert model.items_ == list("0123") and model.model_.training["unlabelled"] == 1


def test_a_model_that_takes_numbers_still_reads_them_from_strings():
    model = mapfit.LinearRegression().fit(pd.DataFrame({"x": [1.0, 2.0]}), [2, 4])
    strings = pd.DataFrame({"x": ["1,5", "NA", " 3"]})
    assert model.predict(strings) == pytest.approx([3, 3, 6])


def test_an_index_that_arrow_cannot_hold_is_no_obstacle():
    frame = pd.DataFrame({"x": [1, 2]}, pd.Index([1, "a"], name="row"))
    assert mapfit.LinearRegression().fit(frame, [2, 4]).coef_ == pytest.approx(2)


def test_class_weight_tells_apart_strings_that_spell_one_number():
    rows = mapfit.read(pa.table({"x": [0, 0], "y": ["1", "1.0"]}))
    model = mapfit.LogisticRegression(class_weight={"1.0": 9}).fit(rows)
    assert model.intercept_ == pytest.approx(np.log(9), abs=1e-4)


def test_classes_that_cannot_be_stored_are_refused(tmp_path):
    model = mapfit.GaussianNB().fit([[0], [1]], np.array(DAYS[:2], "datetime64[D]"))
    with pytest.raises(mapfit.InputError, match="time types"):
        mapfit.save(model, tmp_path / "m")


@pytest.mark.parametrize("labels", [["a", "NA"], [True, False]])
def test_a_model_of_an_array_of_labels_is_scored_on_a_table(labels):
    frame = pd.DataFrame({"x": [0, 9] * 5, "y": labels * 5})
    assert mapfit.GaussianNB().fit(frame[["x"]], frame["y"]).score(mapfit.read(frame)) == 1
