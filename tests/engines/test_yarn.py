"""Spark under YARN, on the test bed: separate hosts, and tasks that run as another user."""

import gzip
import json
import os
import re
import socket

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import mapfit
from cluster import testbed

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]

NUMBERS = np.random.default_rng(0).normal(size=(3000, 4))
RIGHT = Ridge().fit(NUMBERS[:, :3], NUMBERS[:, 3]).coef_
PRIVATE = f"hdfs:/user/{testbed.SUBMITTER}/private"
UPLOAD = f"""
from mapfit.core import files
files.make_private(folder := files.absolute("{PRIVATE}"))
files.write(folder + "/rows.csv.gz", open("rows.csv.gz", "rb").read())
"""


@pytest.fixture(scope="module")
def bed(needs, tmp_path_factory):
    """Three workers, and a file on HDFS that only the submitter may read.

    Being compressed, it must pass through the private work folder to be cut into shards.
    """
    if os.geteuid():
        pytest.skip("the test bed makes network namespaces, which needs root")
    needs(*testbed.PROGRAMS)
    bed = testbed.TestBed(tmp_path_factory.mktemp("testbed"))
    interfaces = socket.if_nameindex()
    bed.up(3)
    try:
        assert socket.if_nameindex() == interfaces
        text = pd.DataFrame(NUMBERS, columns=[*"abcy"]).to_csv(index=False)
        (bed.edge_home / "rows.csv.gz").write_bytes(gzip.compress(text.encode()))
        bed.run("edge", "python", "-c", UPLOAD)
        yield bed
    finally:
        bed.down()


def test_a_worker_has_the_installed_wheel_and_no_sight_of_the_driver(bed):
    bed.run("edge", "touch", "/tmp/mine")
    paths = ["/tmp/mine", f"/home/{testbed.SUBMITTER}/rows.csv.gz", __file__, str(bed.home)]
    script = f"import os, mapfit; print(mapfit.__file__, [*map(os.path.exists, {paths})])"
    seen = bed.run("worker1", "python", "-c", script)
    assert seen.startswith("/opt/mapfit/lib/") and str([False] * 4) in seen
    assert "default" not in bed.run("worker1", "ip", "route")


CLIENT = f"""
import json, os, pwd, socket, sys
import mapfit
from mapfit.core import files

def whereabouts(shard):
    return [[socket.gethostname(), pwd.getpwuid(os.getuid()).pw_name]]

with mapfit.session("spark") as session:
    data = mapfit.read("{PRIVATE}/rows.csv.gz")
    model = mapfit.Ridge(engine=session, n_shards=6).fit(data)
    with mapfit.job(data, engine=session, n_shards=6) as job:
        tasks = job.run(whereabouts, mapfit.reducers.concatenate)
    hdfs, work = files.locate(session.work_dir)
    folders = [[entry["owner"], entry["permission"]] for entry in hdfs.ls(work)]
found = dict(slopes=model.coef_.tolist(), tasks=tasks, folders=folders, left=hdfs.find(work))
with open("found.json", "w") as file:
    json.dump(found, file)
"""


def test_client_mode(bed):
    (bed.edge_home / "client.py").write_text(CLIENT)
    bed.run("edge", "spark-submit", "client.py")
    found = json.loads((bed.edge_home / "found.json").read_text())
    np.testing.assert_allclose(found["slopes"], RIGHT, atol=1e-9)
    assert len(found["tasks"]) == 6
    assert all(re.fullmatch(r"worker\d", host) and user == "yarn" for host, user in found["tasks"])
    assert found["folders"] and all(each == [testbed.SUBMITTER, 0o700] for each in found["folders"])
    assert found["left"] == []


DOWNLOAD = "import sys, mapfit; mapfit.save(mapfit.load(sys.argv[1]), 'fetched')"


def test_cluster_mode(bed):
    bed.run(
        *("edge", "spark-submit", "--deploy-mode", "cluster", "jobs/train.py", "ridge"),
        *(f"{PRIVATE}/rows.csv.gz", "--shards", 6, "--model", f"{PRIVATE}/model"),
    )
    bed.run("edge", "python", "-c", DOWNLOAD, f"{PRIVATE}/model")
    np.testing.assert_allclose(mapfit.load(bed.edge_home / "fetched").coef_, RIGHT, atol=1e-9)
