import os
import subprocess
import sys
from pathlib import Path

import boto3
import pytest

import mapfit
from mapfit.core import files
from mapfit.engines import mrjob_step
from tests import samples

ROOT = Path(__file__).parents[2]
SCRIPT = ROOT / "jobs/mr_train.py"
LINE = "x,y\n" + "".join(f"{x},{3 + 2 * x}\n" for x in range(30))


def is_the_line(model):
    fitted = mapfit.load(model)
    return [fitted.intercept_, *fitted.coef_] == pytest.approx([3, 2])


def test_the_job_script_on_local_processes(python, tmp_path):
    (tmp_path / "my data.csv").write_text(LINE)
    options = ("-r", "local", "-c", ROOT / "conf/mrjob.conf", "--num-cores", 2)
    outcome = python(
        SCRIPT,
        "linear",
        "my data.csv",
        *options,
        "--model",
        "m",
        "--shards",
        3,
        "--json",
        "--quiet",
    )
    assert outcome.json["shards"] == 3 and outcome.err == "" and is_the_line(tmp_path / "m")


def test_more_shards_than_one_reducer_merges(monkeypatch):
    with mapfit.session("mrjob", arguments="-r inline") as live:
        shards = range(3 << mrjob_step.GROUP_LEVEL)
        assert live.run(mapfit.Round(lambda n: [n], mapfit.reducers.concatenate), shards) == list(
            shards
        )


@pytest.mark.parametrize("runner", ["inline", "local"])
def test_a_mappers_failure_is_named(runner):
    with (
        mapfit.session("mrjob", arguments=f"-r {runner}") as live,
        pytest.raises(Exception, match="division by zero"),
    ):
        live.run(mapfit.Round(lambda n: 1 / n, max), [0])


def test_bad_options_are_refused(cli):
    Path("data.csv").write_text(LINE)
    for options, cause in (("-r spark", "runner must be one of"), ("--frobnicate", "--frobnicate")):
        assert (
            cause
            in cli(
                "train",
                "linear",
                "data.csv",
                "--model",
                "m",
                "--engine",
                "mrjob",
                "--mrjob",
                options,
            ).refusal
        )


def test_the_hadoop_runner_from_hdfs_to_hdfs(hadoop, python):
    for part in "ab":
        samples.put(f"{hadoop.uri}/line/{part}.csv", LINE)
    environment = os.environ | {"HADOOP_CONF_DIR": str(hadoop.home / "conf")}
    words = ("linear", "hdfs:///line", "--model", "hdfs:///models/line", "--shards", 2, "--json")
    assert python(SCRIPT, *hadoop.mrjob_options, *words, env=environment).json["rows"] == 60
    assert is_the_line(f"{hadoop.uri}/models/line")
    assert files.locate(hadoop.uri)[0].find("/user") == []


class Emr:
    """moto runs no step, so this runs each submitted one as Hadoop Streaming would."""

    def __init__(self, endpoint, folder, monkeypatch):
        from moto.emr.models import emr_backends
        from mrjob.emr import EMRJobRunner

        self.backend, self.folder, self.failure = (
            emr_backends["123456789012"]["us-east-1"],
            folder,
            None,
        )
        self.backend.clusters.clear()
        wheel = folder / "mapfit-1-py3-none-any.whl"
        wheel.touch()
        monkeypatch.setenv("MAPFIT_WHEEL", str(wheel))
        self.options = ["-r", "emr", "-c", str(ROOT / "conf/mrjob.conf"), "--region", "us-east-1"]
        self.options += [
            "--cloud-tmp-dir",
            "s3://bucket/tmp/",
            "--cloud-fs-sync-secs",
            "0",
            "--check-cluster-every",
            "0.01",
            "--no-read-logs",
        ]
        self.options += [
            word
            for service in ("s3", "emr", "iam", "ec2")
            for word in (f"--{service}-endpoint", endpoint)
        ]
        real = EMRJobRunner._wait_for_step_to_complete
        monkeypatch.setattr(
            EMRJobRunner,
            "_wait_for_step_to_complete",
            lambda *given, **named: self._run_step() or real(*given, **named),
        )

    @property
    def cluster(self):
        (only,) = self.backend.clusters.values()
        return only

    def _run_step(self):
        step = self.cluster.steps[-1]
        if self.failure is KeyboardInterrupt:
            raise KeyboardInterrupt
        step.state = self.failure or "COMPLETED"
        if self.failure:
            return
        words = dict(zip(step.args[1::2], step.args[2::2], strict=True))
        for shipped in words["-files"].split(","):
            uri, name = shipped.split("#")
            (self.folder / name).write_bytes(files.read(uri))

        def pipe(stage, text):
            command = words[stage].replace("/opt/mapfit/bin/python", sys.executable)
            return subprocess.check_output(command, shell=True, input=text, cwd=self.folder)

        filesystem, path = files.locate(words["-input"])
        mapped = b"".join(
            pipe("-mapper", filesystem.cat_file(name)) for name in filesystem.find(path)
        )
        samples.put(
            f"{words['-output'].rstrip('/')}/part-00000",
            pipe("-reducer", b"".join(sorted(mapped.splitlines(True)))),
        )


@pytest.fixture
def emr(aws, tmp_path, monkeypatch):
    samples.put("s3://bucket/line.csv", LINE)
    return Emr(aws, tmp_path, monkeypatch)


def train_on(emr, cli, data="s3://bucket/line.csv"):
    return cli(
        "train",
        "linear",
        data,
        "--model",
        "s3://bucket/line",
        "--engine",
        "mrjob",
        "--mrjob",
        " ".join(emr.options),
        "--json",
    )


def test_all_rounds_share_one_emr_cluster_which_then_ends(emr, cli):
    rounds = train_on(emr, cli).json["rounds"]
    assert is_the_line("s3://bucket/line")
    assert len(emr.cluster.steps) == rounds == 2 and emr.cluster.state == "TERMINATED"
    described = boto3.client("emr").describe_cluster(ClusterId=emr.cluster.id)["Cluster"]
    assert described["ReleaseLabel"].startswith("emr-7.")
    assert (
        len(
            boto3.client("emr").list_bootstrap_actions(ClusterId=emr.cluster.id)["BootstrapActions"]
        )
        == 2
    )


@pytest.mark.parametrize(("failure", "status"), [("FAILED", 1), (KeyboardInterrupt, 130)])
def test_the_emr_cluster_ends_on_failure_and_on_ctrl_c(failure, status, emr, cli):
    emr.failure = failure
    assert train_on(emr, cli).status == status
    assert emr.cluster.state == "TERMINATED"


def test_a_local_file_is_refused_before_emr_costs_anything(emr, cli):
    Path("line.csv").write_text(LINE)
    assert "share only S3" in train_on(emr, cli, "line.csv").refusal
    assert not emr.backend.clusters
