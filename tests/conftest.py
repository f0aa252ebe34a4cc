import json
import logging
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass

import pytest
from hypothesis import settings

from cluster.hadoop import Hadoop, free_address
from mapfit.cli import run

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    MOTO_IAM_LOAD_MANAGED_POLICIES="true",
    SPARK_LOCAL_IP="127.0.0.1",
    ORT_DISABLE_TELEMETRY="1",
    MRJOB_CONF=os.devnull,
    PYSPARK_PYTHON=sys.executable,
)
# Spark's workers inherit this, so it is fixed before moto starts.
os.environ["AWS_ENDPOINT_URL"] = f"http://{free_address()}"
settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        given = getattr(item, "callspec", None) and [
            item.callspec.params.get(name) for name in ("place", "engine")
        ]
        if {"spark", "hadoop", "aws", "hdfs", "s3"} & {*item.fixturenames, *(given or ())}:
            item.add_marker("cluster")


@pytest.fixture(scope="session")
def needs():
    def check(*programs):
        for program in programs:
            if not shutil.which(program):
                (pytest.fail if os.environ.get("CI") else pytest.skip)(
                    f"{program} is not installed"
                )

    return check


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def refusal(self):
        """The message of a command that refused its input, as it should: one line, status 2."""
        assert self.status == 2, self.out + self.err
        lines = [line for line in self.err.splitlines() if not line.startswith("mapfit: [")]
        assert len(lines) == 1, self.err
        return lines[0]


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Runs a command in this process, in the test's own folder."""
    monkeypatch.chdir(tmp_path)

    def call(*words):
        capfd.readouterr()
        return Outcome(run([str(word) for word in words]), *capfd.readouterr())

    return call


@pytest.fixture(scope="session")
def spark(needs):
    """Two executors, each a process of its own."""
    needs("java")
    import pyspark
    from pyspark.sql import SparkSession

    os.environ["SPARK_HOME"] = os.path.dirname(pyspark.__file__)
    options = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.sql.shuffle.partitions": "2",
        "spark.executor.memory": "600m",
        "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.scheduler.minRegisteredResourcesRatio": "1",
    }
    session = (
        SparkSession.builder.master("local-cluster[2,1,600]").config(map=options).getOrCreate()
    )
    session.sparkContext.setLogLevel("OFF")
    yield session
    session.stop()


@pytest.fixture(scope="session")
def hadoop(needs, tmp_path_factory):
    needs("java", "javac", "mvn")
    cluster = Hadoop(tmp_path_factory.mktemp("hadoop"))
    cluster.up()
    yield cluster
    cluster.down()


@pytest.fixture(scope="session")
def aws():
    """moto on loopback, with the bucket `bucket`. Gives its endpoint."""
    import boto3
    from moto.server import ThreadedMotoServer

    endpoint = os.environ["AWS_ENDPOINT_URL"]
    server = ThreadedMotoServer("127.0.0.1", int(endpoint.rpartition(":")[2]), verbose=False)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server.start()
    boto3.client("s3").create_bucket(Bucket="bucket")
    yield endpoint
    server.stop()


@pytest.fixture(params=["disk", "hdfs", "s3"])
def place(request, tmp_path):
    """An empty folder on each kind of file system."""
    if request.param == "hdfs":
        return f"{request.getfixturevalue('hadoop').uri}/{os.urandom(4).hex()}"
    if request.param == "s3":
        request.getfixturevalue("aws")
        return f"s3://bucket/{os.urandom(4).hex()}"
    return str(tmp_path / "place")


@pytest.fixture(params=["local", "spark", "mrjob"])
def engine(request):
    import mapfit

    if request.param == "spark":
        request.getfixturevalue("spark")
    return mapfit.MrjobEngine(arguments="-r inline") if request.param == "mrjob" else request.param


@pytest.fixture
def python(tmp_path):
    """Runs Python in a process of its own."""

    def call(*words, **options):
        command = [sys.executable, *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, **options)
        return Outcome(done.returncode, done.stdout, done.stderr)

    return call
