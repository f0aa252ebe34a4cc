"""Delta tables are read by their log. Other table formats are refused, since files lie."""

import json
from pathlib import Path

import deltalake
import numpy as np
import pandas as pd
import pytest

import mapfit
from tests import samples

X = np.arange(40.0)
LIVE = pd.DataFrame({"x": X, "zip": ["02134", "NA", "a b/c%", None] * 10, "y": 2 * X})


@pytest.fixture
def table(cli):
    deltalake.write_deltalake("lake/table", LIVE.assign(y=-X), partition_by="zip")
    deltalake.write_deltalake("lake/table", LIVE, partition_by="zip", mode="overwrite")
    return "lake/table"


@pytest.mark.parametrize(
    ("path", "rows"),
    [("lake/table", 40), ("lake", 40), ("lake/table/*/*.parquet", 40), ("lake/table/zip=NA", 10)],
)
def test_removed_files_are_never_read(path, rows, table):
    model = mapfit.LinearRegression().fit(mapfit.read(path))
    assert model.coef_[0] == pytest.approx(2) and model.model_.training["rows"] == rows


def test_partitions_keep_their_types_and_old_files_have_nulls_in_new_columns(table):
    deltalake.write_deltalake(table, LIVE.assign(z=X), mode="append", schema_mode="merge")
    model = mapfit.Ridge().fit(mapfit.read(table))
    assert model.encoded_names_ == ["x", "z", "zip=", "zip=02134", "zip=NA", "zip=a b/c%"]
    assert model.model_.training["imputed"] == 40


def test_a_table_on_each_file_system(place, table, monkeypatch):
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    for file in Path(table).rglob("*.*"):
        samples.put(f"{place}/{file}", file.read_bytes())
    assert mapfit.LinearRegression().fit(mapfit.read(f"{place}/{table}")).coef_[0] == pytest.approx(
        2
    )


def test_a_missing_file_and_a_missing_extra_are_named(table, cli, monkeypatch):
    for file in Path(table).glob("zip=NA/*"):
        file.unlink()
    assert "Delta log lists" in cli("train", "ridge", table, "--model", "m").refusal
    monkeypatch.setattr("mapfit.core.errors.find_spec", lambda _: None)
    assert "is a Delta table" in cli("train", "ridge", table, "--model", "m").refusal


def test_rows_that_deletion_vectors_hide_are_not_trained_on(cli):
    deltalake.write_deltalake("table", LIVE, configuration={"delta.enableDeletionVectors": "true"})
    assert cli("train", "ridge", "table", "--model", "m").status == 0
    first = Path("table/_delta_log/00000000000000000000.json").read_text().splitlines()
    added = next(action["add"] for action in map(json.loads, first) if "add" in action)
    vector = {"storageType": "u", "pathOrInlineDv": 20 * "0", "sizeInBytes": 44, "cardinality": 6}
    actions = [
        {"remove": {"path": added["path"], "deletionTimestamp": 1, "dataChange": True}},
        {"add": added | {"deletionVector": vector}},
    ]
    Path("table/_delta_log/00000000000000000001.json").write_text(
        "\n".join(map(json.dumps, actions))
    )
    assert "deletion vectors" in cli("train", "ridge", "table", "--model", "m").refusal


@pytest.mark.parametrize(
    ("marker", "name"),
    [("metadata/00001-a.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")],
)
@pytest.mark.parametrize("path", ["table", "table/data", "table/data/*.parquet"])
def test_other_table_formats_are_refused_by_name(marker, name, path, cli, tmp_path):
    samples.put(f"{tmp_path}/table/data/0.parquet", LIVE.to_parquet())
    samples.put(f"{tmp_path}/table/{marker}", "{}")
    assert f"{name} table" in cli("train", "ridge", path, "--model", "m").refusal
