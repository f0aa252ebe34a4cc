"""URIs, the bytes that a fit fetches, and servers that refuse or stop answering."""

import gzip
import io
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import mapfit
from cluster.hadoop import write_site
from mapfit.core import files
from tests import samples

TABLE = "x,y\n1,2\n2,4\n3,6\n"


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("hdfs:/models/x/", "hdfs:///models/x"),
        ("HDFS://Prod-NS/Models", "hdfs://Prod-NS/Models"),
        (Path("hdfs://name:8020/models"), "hdfs://name:8020/models"),
        ("hdfs:///", "hdfs://"),
        ("file:/data/x", "/data/x"),
        ("FILE:///data/x", "/data/x"),
        ("file://localhost/data/x", "/data/x"),
        ("s3n://bucket/x", "s3a://bucket/x"),
        (Path("s3://bucket/x"), "s3://bucket/x"),
        ("/data/a:/b", "/data/a:/b"),
        ("/data/a://b", "/data/a:/b"),
    ],
)
def test_spellings_of_uris(given, meant):
    assert files.absolute(given) == meant == files.absolute(meant)


@pytest.mark.parametrize(
    "uri", ["dbfs:/m", "file://m/n", "file:m", "hdfs:m", "s3:bucket/m", "s3:/", "other:/m"]
)
def test_no_uri_becomes_a_relative_path(uri, cli, monkeypatch, tmp_path):
    monkeypatch.setattr(files, "DBFS_MOUNT", str(tmp_path / "absent"))
    data = samples.put("./data", TABLE)
    assert uri.partition(":")[0] in cli("train", "linear", data, "--model", uri).refusal
    assert os.listdir() == ["data"]


def test_file_and_dbfs_uris_name_their_places(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(files, "DBFS_MOUNT", str(tmp_path / "mount"))
    samples.put("mount/at 10:30", TABLE)
    assert cli("train", "linear", "dbfs:/at 10:30", "--model", f"file:{tmp_path}/m").status == 0
    assert sorted(os.listdir()) == ["m", "mount"]


def test_hadoops_spellings_reach_hdfs(hadoop, python, tmp_path):
    address = hadoop.uri.removeprefix("hdfs://")
    settings = {
        "fs.defaultFS": "hdfs://Prod-NS",
        "dfs.ha.namenodes.Prod-NS": "first",
        "dfs.namenode.rpc-address.Prod-NS.first": address,
    }
    write_site(tmp_path / "conf/core-site.xml", settings)
    samples.put(f"{hadoop.uri}/spellings/data/part-0", TABLE)
    outcome = python(
        *("-m", "mapfit", "train", "linear", "hdfs://Prod-NS/spellings/data"),
        *("--model", "hdfs:/spellings/m"),
        env=os.environ | {"HADOOP_CONF_DIR": str(tmp_path / "conf")},
    )
    assert outcome.status == 0, outcome.err
    assert mapfit.load(f"{hadoop.uri}/spellings/m").coef_ == pytest.approx([2])
    assert os.listdir(tmp_path) == ["conf"]


def test_s3n_reaches_s3(aws, cli):
    samples.put("s3://bucket/s3n/data/part-0", TABLE)
    assert (
        cli("train", "linear", "s3n://bucket/s3n/data", "--model", "s3n://bucket/s3n/m").status == 0
    )
    assert mapfit.load("s3://bucket/s3n/m").coef_ == pytest.approx([2])


@pytest.fixture
def s3_requests(aws, monkeypatch):
    """A list of functions that see each request to moto, and may answer in its place."""
    from moto.server import DomainDispatcherApplication
    from werkzeug import Request

    hooks = []
    serve = DomainDispatcherApplication.__call__

    def intercept(self, environ, start_response):
        for hook in hooks:
            if answer := hook(Request(environ)):
                environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
                return answer(environ, start_response)
        return serve(self, environ, start_response)

    monkeypatch.setattr(DomainDispatcherApplication, "__call__", intercept)
    return hooks


def s3_error(status, code):
    from werkzeug import Response

    return Response(f"<Error><Code>{code}</Code><Message>{code}</Message></Error>", status)


@pytest.fixture
def fetched(place, request):
    """Gives the bytes that the server has sent from files so far, by the server's own count."""
    if place.startswith("hdfs"):
        log = request.getfixturevalue("hadoop").home / "datanode.log"
        return lambda: sum(map(int, re.findall(r"bytes: (\d+), op: HDFS_READ", log.read_text())))
    filesystem = files.locate(place)[0]
    gets = []
    request.getfixturevalue("s3_requests").append(
        lambda asked: gets.append(asked) if asked.method == "GET" and not asked.args else None
    )

    def total():
        sizes = {path: filesystem.size(path) for path in {asked.path[1:] for asked in gets}}
        whole = [slice(*asked.range.ranges[0]) if asked.range else slice(None) for asked in gets]
        return sum(len(range(sizes[a.path[1:]])[part]) for a, part in zip(gets, whole, strict=True))

    return total


def as_csv(frame):
    return frame.to_csv(index=False).encode()


def as_parquet(frame, **options):
    return frame.to_parquet(index=False, **options)


def as_arrow(frame):
    frame.to_feather(data := io.BytesIO(), chunksize=5000)
    return data.getvalue()


def in_parts(frame, count, write):
    return [write(frame.iloc[rows]) for rows in np.array_split(range(len(frame)), count)]


LAYOUTS = {
    "CSV": lambda frame: [as_csv(frame)],
    "CSV with line breaks in cells": lambda frame: [as_csv(frame.assign(note='a\n"b",\n' * 9))],
    "CSV with dates": lambda frame: [as_csv(frame.assign(note="2020-01-02"))],
    "gzip": lambda frame: [gzip.compress(as_csv(frame), 1)],
    "many CSV files": lambda frame: in_parts(frame, 64, as_csv),
    "Parquet": lambda frame: [as_parquet(frame, row_group_size=2000)],
    "Parquet in one row group": lambda frame: [as_parquet(frame)],
    "many Parquet files": lambda frame: in_parts(frame, 40, as_parquet),
    "Arrow": lambda frame: [as_arrow(frame)],
}


@pytest.mark.parametrize("place", ["hdfs", "s3"], indirect=True)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_fit_fetches_its_input_about_once(layout, place, fetched, cli):
    numbers = np.random.default_rng(0).normal(size=(30_000, 12))
    frame = pd.DataFrame(numbers, columns=[*"abcdefghijk", "y"]).assign(note="none")
    parts = LAYOUTS[layout](frame)
    with ThreadPoolExecutor(32) as pool:  # HDFS takes 0.4 s to close a file.
        list(pool.map(samples.put, (f"{place}/part-{n:03}" for n in range(len(parts))), parts))
    before = fetched()
    outcome = cli("train", "ridge", place, "--ignore", "note", "--shards", 4, "--model", "m")
    assert outcome.status == 0, outcome.err
    assert 0.8 < (fetched() - before) / sum(map(len, parts)) <= 1.3
    right = Ridge().fit(numbers[:, :-1], numbers[:, -1])
    np.testing.assert_allclose(mapfit.load("m").coef_, right.coef_, atol=1e-9)


def test_a_conflict_on_s3_is_retried(s3_requests, cli):
    refused = []

    def conflict_twice(asked):
        if asked.headers.get("If-None-Match") and refused.count(asked.path) < 2:
            refused.append(asked.path)
            return s3_error(409, "ConditionalRequestConflict")
        return None

    s3_requests.append(conflict_twice)
    outcome = cli("train", "linear", samples.put("./data", TABLE), "--model", "s3://bucket/busy")
    assert outcome.status == 0, outcome.err
    assert len(refused) == 6  # The claim, the manifest and the pointer.
    assert mapfit.load("s3://bucket/busy@1").coef_ == mapfit.load("s3://bucket/busy").coef_


@pytest.mark.parametrize(
    ("denied", "action"),
    [("PUT DELETE", "write"), ("PUT DELETE GET HEAD", "write"), ("GET", "list")],
)
def test_credentials_that_cannot_publish_fail_before_the_data_is_read(
    denied, action, s3_requests, cli
):
    s3_requests.append(lambda asked: asked.method in denied and s3_error(403, "AccessDenied"))
    outcome = cli("train", "linear", "absent.csv", "--model", "s3://bucket/denied")
    assert outcome.status == 1 and f"credentials may not {action} here" in outcome.err


def test_publishing_needs_no_right_to_delete_or_to_see_the_whole_bucket(s3_requests, cli):
    def outside_the_policy(asked):
        is_inside = "team/" in asked.path + asked.args.get("prefix", "")
        return (asked.method == "DELETE" or not is_inside) and s3_error(403, "AccessDenied")

    s3_requests.append(outside_the_policy)
    outcome = cli("train", "linear", samples.put("./data", TABLE), "--model", "s3://bucket/team/m")
    assert outcome.status == 0, outcome.err


def test_a_missing_bucket_is_named(aws, cli):
    assert "no such bucket" in cli("train", "linear", "absent.csv", "--model", "s3://not/m").refusal


@contextmanager
def frozen(hadoop, daemon):
    pid = int((hadoop.home / f"{daemon}.pid").read_text())
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


IMPATIENT = """
import sys
from mapfit import cli
from mapfit.core import hdfs
hdfs.NOTICE_SECONDS, hdfs.TIMEOUT_SECONDS = 1, 4
sys.exit(cli.run(sys.argv[1:]))
"""


@pytest.mark.parametrize(
    ("daemon", "awaited"),
    [("namenode", "the NameNode to list"), ("datanode", "the DataNodes or the NameNode to read")],
)
def test_a_server_that_stops_answering_times_out(daemon, awaited, hadoop, python):
    uri = f"{hadoop.uri}/frozen/{daemon}"
    mapfit.save(mapfit.Ridge().fit(*samples.numbers()), uri)
    with frozen(hadoop, daemon):
        outcome = python("-c", IMPATIENT, "show", uri, timeout=90)
    assert outcome.status == 1
    assert f"still waiting for {awaited} {uri}" in outcome.err
    assert f"error: waited 4 s for {awaited} {uri}" in outcome.err


READER = "import sys; from mapfit.core import files; print(files.read(sys.argv[1]))"


def test_a_private_folder_admits_its_users_tasks_and_no_others(hadoop, python):
    files.make_private(folder := f"{hadoop.uri}/private/work")
    files.write(f"{folder}/rows", b"mine")
    files.locate(hadoop.uri)[0].client.set_owner("/private/work", "ada")

    def read(**variables):
        return python("-c", READER, f"{folder}/rows", env=os.environ | variables)

    assert "mine" in read(SPARK_USER="ada").out
    assert "Permission denied: user=eve" in read(SPARK_USER="eve").err
    assert "Permission denied: user=eve" in read(CONTAINER_ID="container_1", USER="eve").err
