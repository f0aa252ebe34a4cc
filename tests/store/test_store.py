import errno
import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import mapfit
from mapfit import store
from mapfit.core import files
from mapfit.core.manifest import seal
from tests import samples

X, y = samples.numbers()


def fitted(alpha=1.0):
    return mapfit.Ridge(alpha).fit(X, y)


def test_versions_count_up_and_the_pointer_moves_both_ways(place, cli):
    assert [mapfit.save(fitted(alpha), f"{place}/m") for alpha in (1, 2)] == [
        f"{place}/m@1",
        f"{place}/m@2",
    ]
    assert (mapfit.load(f"{place}/m").alpha, mapfit.load(f"{place}/m@1").alpha) == (2, 1)
    cli("promote", f"{place}/m@1")
    np.testing.assert_array_equal(mapfit.load(f"{place}/m").predict(X), fitted().predict(X))
    assert [entry["live"] for entry in cli("models", place, "--json").json["models"]] == [
        True,
        False,
    ]
    files.remove(f"{place}/m/2")
    assert mapfit.save(fitted(), f"{place}/m").endswith("@3")
    assert "no such version" in cli("show", f"{place}/m@2").refusal
    assert "no model here" in cli("show", f"{place}/other").refusal


def test_eight_publishers_at_once_get_eight_versions(place):
    models = [fitted(alpha) for alpha in range(8)]
    with ThreadPoolExecutor(8) as pool:
        versions = list(
            pool.map(lambda model: store.StoredModel(f"{place}/m").publish(model.model_)[0], models)
        )
    assert sorted(version.number for version in versions) == list(range(1, 9))
    assert [mapfit.load(str(version)).alpha for version in versions] == list(range(8))
    assert store.resolve(f"{place}/m").number == 8


KILLED = """
import os, signal, sys, mapfit
from mapfit.store import atomic
model, calls, real = mapfit.load(sys.argv[1]), [], atomic.Draft.claim
def claim(self, name):
    calls.append(name)
    if len(calls) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
    return real(self, name)
atomic.Draft.claim = claim
mapfit.save(model, sys.argv[1])
"""


@pytest.mark.parametrize("place", ["disk", "hdfs"], indirect=True)
@pytest.mark.parametrize(("step", "complete"), [(1, [1]), (2, [1, 2])])
def test_a_kill_during_publishing_leaves_no_partial_version(place, step, complete, python):
    mapfit.save(fitted(), f"{place}/m")
    assert python("-c", KILLED, f"{place}/m", step).status == -signal.SIGKILL
    versions = store.StoredModel(f"{place}/m").versions()
    assert [version.number for version in versions if version.load()] == complete
    assert store.resolve(f"{place}/m").number == 1
    assert mapfit.save(fitted(), f"{place}/m").endswith(f"@{len(complete) + 1}")
    if place.startswith("/"):
        assert not list(Path(place).rglob(".draft*"))


@pytest.mark.parametrize("place", ["disk", "hdfs"], indirect=True)
def test_another_machines_draft_is_removed_only_when_it_is_old(place, monkeypatch):
    samples.put(f"{place}/m/.draft-elsewhere/arrays.safetensors", b"half")
    mapfit.save(fitted(), f"{place}/m")
    assert ".draft-elsewhere" in store.entries(f"{place}/m")
    monkeypatch.setattr(store.atomic, "STALE_SECONDS", -60)
    mapfit.save(fitted(), f"{place}/m")
    assert sorted(store.entries(f"{place}/m")) == [".used", "1", "2", "live"]


def test_a_draft_that_is_being_published_is_left_alone(tmp_path):
    with store.atomic.drafted(str(tmp_path), {"file": b"whole"}) as draft:
        store.atomic.remove_abandoned(str(tmp_path))
        assert draft.claim("1")
    assert (tmp_path / "1/file").read_bytes() == b"whole"


def test_an_s3_publisher_that_died_leaves_no_version(aws, monkeypatch):
    samples.put("s3://bucket/died/1/.claim", b"")
    samples.put("s3://bucket/died/1/arrays.safetensors", b"half")
    assert mapfit.save(fitted(), "s3://bucket/died").endswith("@2")
    assert [version.number for version in store.StoredModel("s3://bucket/died").versions()] == [2]
    assert store.entries("s3://bucket/died/1")
    monkeypatch.setattr(store.atomic, "STALE_SECONDS", -60)
    assert mapfit.save(fitted(), "s3://bucket/died").endswith("@3")
    assert store.StoredModel("s3://bucket/died").numbers() == [2, 3]


def test_hdfs_paths_keep_their_odd_characters_and_refusals_are_explained(hadoop, cli):
    data = samples.put(f"{hadoop.uri}/odd/a #1?.csv", "x,y\n1,2\n2,4\n")
    assert (
        cli("train", "linear", data, "--model", f"{hadoop.uri}/odd/m#1", "--json").json["rows"] == 2
    )
    assert mapfit.load(f"{hadoop.uri}/odd/m#1").coef_ == pytest.approx([2])
    with pytest.raises(OSError, match=r"odd/a #1\?\.csv/below.*not a directory"):
        files.make_private(f"{data}/below/deeper")


def test_a_full_disk_is_one_line_and_leaves_nothing(cli, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    mapfit.save(fitted(), "m")
    before = sorted(Path("m").rglob("*"))
    monkeypatch.setattr(os, "fsync", full)
    outcome = cli(
        "train", "ridge", samples.write(Path("data.csv"), X, y), "--model", "m", "--quiet"
    )
    assert (outcome.status, outcome.err.count("\n")) == (1, 1) and "No space left" in outcome.err
    assert str(Path("m").absolute()) in outcome.err
    assert sorted(Path("m").rglob("*")) == before


def test_a_stopped_namenode_is_one_line_and_leaves_nothing(hadoop, cli, monkeypatch):
    uri, claim = f"{hadoop.uri}/stopped/m", store.atomic.Draft.claim
    mapfit.save(fitted(), uri)
    command = ("train", "ridge", samples.write(Path("data.csv"), X, y), "--model", uri, "--quiet")
    try:
        with monkeypatch.context() as patch:
            patch.setattr(
                store.atomic.Draft, "claim", lambda *given: hadoop.stop("namenode") or claim(*given)
            )
            outcomes = [cli(*command), cli(*command), cli("show", uri), cli("models", uri)]
    finally:
        hadoop.stop("datanode")
        hadoop.start("namenode", "datanode")
    for outcome in outcomes:
        assert (outcome.status, outcome.err.count("\n")) == (1, 1) and hadoop.uri in outcome.err, (
            outcome.err
        )
    assert [version.number for version in store.StoredModel(uri).versions()] == [1]


@pytest.mark.parametrize("name", ["manifest.json", "arrays.safetensors"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-9],
        lambda data: data.replace(b"1", b"2", 9)[:40] + data[40:].replace(b"4", b"5"),
    ],
)
def test_a_damaged_model_is_refused_by_name(name, damage, cli):
    mapfit.save(fitted(), "m")
    file = Path("m/1", name)
    file.write_bytes(damage(file.read_bytes()))
    assert "m@1" in cli("show", "m").refusal and "m@1" in cli("promote", "m@1").refusal


def test_a_newer_format_is_refused_by_name(cli):
    mapfit.save(fitted(), "m")
    file = Path("m/1/manifest.json")
    file.write_text(json.dumps(seal(json.loads(file.read_text()) | {"format_version": 99})))
    assert "m@1 has format version 99" in cli("show", "m").refusal


def test_a_model_that_phones_cannot_run_never_replaces_one_that_they_can(tmp_path, monkeypatch):
    mapfit.save(fitted(1), tmp_path / "m")
    monkeypatch.setattr("mapfit.models.onnx.export.MAX_WEIGHTS", 2)
    with pytest.warns(mapfit.FitWarning, match="stored but not live"):
        mapfit.save(fitted(2), tmp_path / "m")
    assert (mapfit.load(tmp_path / "m").alpha, mapfit.load(tmp_path / "m@2").alpha) == (1, 2)
    shutil.rmtree(tmp_path / "m")
    with pytest.warns(mapfit.FitWarning, match="no ONNX graph"):
        mapfit.save(fitted(2), tmp_path / "m")
    assert mapfit.load(tmp_path / "m").alpha == 2


def test_a_subclass_that_load_refuses_is_announced_and_replaces_nothing(tmp_path, cli):
    class Mine(mapfit.Ridge):
        pass

    with pytest.warns(mapfit.FitWarning, match="is live, but mapfit.load cannot open it"):
        mapfit.save(Mine().fit(X, y), "first")
    mapfit.save(fitted(), "m")
    with pytest.warns(mapfit.FitWarning, match="not live: mapfit.load cannot open it"):
        mapfit.save(Mine().fit(X, y), "m")
    assert type(mapfit.load("m")) is mapfit.Ridge
    assert "mapfit.load cannot open m@2" in cli("promote", "m@2").err
