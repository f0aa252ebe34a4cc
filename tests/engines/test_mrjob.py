import getpass
import os
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import boto3
import numpy as np
import pytest

import mapfit
from mapfit.core import files
from mapfit.core.scratch import user_folder
from mapfit.engines import mrjob_step, remote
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


@pytest.mark.parametrize(
    ("runner", "job_per_round"), [("inline", True), ("local", True), ("local", False)]
)
def test_a_mappers_failure_is_named(runner, job_per_round):
    with (
        mapfit.session("mrjob", arguments=f"-r {runner}", job_per_round=job_per_round) as live,
        pytest.raises(Exception, match="division by zero"),
    ):
        live.run(mapfit.Round(lambda n: 1 / n, max), [0])


def test_workers_of_another_python_are_named(monkeypatch):
    monkeypatch.setattr("mapfit.engines.bootstrap.python_version", lambda: "3.4")
    with (
        mapfit.session("mrjob") as live,
        pytest.raises(mapfit.MapfitError, match=r"but the driver's is 3\.4"),
    ):
        live.run(mapfit.Round(abs, max), [0])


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
    outcome = python(SCRIPT, *hadoop.mrjob_options, *words, env=environment)
    assert outcome.json["rows"] == 60 and "each round is a job" not in outcome.err
    assert is_the_line(f"{hadoop.uri}/models/line")
    assert files.locate(hadoop.uri)[0].find("/user") == []


def test_a_hadoop_job_for_each_round_on_a_cluster_that_compresses_its_output(hadoop):
    def surroundings(_):
        return [(os.environ["HADOOP_USER_NAME"], user_folder())]

    options = [*hadoop.mrjob_options, "-D", "mapreduce.output.fileoutputformat.compress=true"]
    settings = {"arguments": options, "work_dir": f"{hadoop.uri}/work", "job_per_round": True}
    with mapfit.session("mrjob", **settings) as live:
        first, second = live.run(mapfit.Round(surroundings, mapfit.reducers.concatenate), [0, 1])
    # Tasks act as the submitter, and share the folder where compiled loops are kept.
    assert first == second and first[0] == getpass.getuser()


def test_a_reducer_holds_few_partials_in_whatever_order_they_come(tmp_path):
    task = remote.Task(mapfit.Round(abs, np.add), range(256), frozenset())
    (tmp_path / "round").write_bytes(remote.dumps(task))
    job = mrjob_step.RoundJob(["--mapfit-round", str(tmp_path / "round")])
    partial = np.ones(10_000)
    nodes = (((0, n), pickle.dumps(partial)) for n in [*range(0, 256, 2), *range(1, 256, 2)])
    tracemalloc.start()
    try:
        ((_, merged),) = job.merge("0", (value for _, value in mrjob_step.encode(nodes)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (task.result(mrjob_step.decode([merged])) == 256).all()
    assert peak < 32 * partial.nbytes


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
        self.options = ["-r", "emr", "-c", str(ROOT / "conf/mrjob.conf")]
        self.options += [
            "--cloud-tmp-dir",
            "s3://bucket/tmp/",
            "--cloud-fs-sync-secs",
            "0",
            "--check-cluster-every",
            "0.01",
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
        step = [*self.backend.clusters.values()][-1].steps[-1]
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


def test_a_fit_of_more_steps_than_an_emr_cluster_takes(emr, cli, monkeypatch):
    monkeypatch.setattr("mapfit.engines.mrjob.EMR_STEPS", 1)
    assert train_on(emr, cli).err.count("each round is a job") == 1
    assert is_the_line("s3://bucket/line")
    clusters = [(len(one.steps), one.state) for one in emr.backend.clusters.values()]
    assert clusters == [(1, "TERMINATED")] * 2


@pytest.mark.parametrize(("failure", "status"), [("FAILED", 1), (KeyboardInterrupt, 130)])
def test_the_emr_cluster_ends_on_failure_and_on_ctrl_c(failure, status, emr, cli):
    emr.failure = failure
    assert train_on(emr, cli).status == status
    assert emr.cluster.state == "TERMINATED"


def test_a_local_file_is_refused_before_emr_costs_anything(emr, cli):
    Path("line.csv").write_text(LINE)
    assert "share only S3" in train_on(emr, cli, "line.csv").refusal
    assert not emr.backend.clusters
