"""Rounds through mrjob: inline, in local processes, on Hadoop or on EMR."""

import getpass
import logging
import operator
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mapfit.core import files, threads
from mapfit.core.docstrings import documented
from mapfit.core.errors import InputError, MapfitError, require
from mapfit.engines import bootstrap, hadoop_address, remote
from mapfit.engines.base import Workers
from mapfit.engines.cluster import MOST_WORKERS, ClusterEngine, ClusterWorkers, say_job_per_round

if TYPE_CHECKING:
    from mapfit.engines.channel import Invitation

log = logging.getLogger("mapfit")

RUNNERS = ("inline", "local", "hadoop", "emr")
CLUSTER_SLOTS = 4
"""mrjob cannot tell a cluster's size. Large inputs get more shards than this by their size."""
IDLE_SECONDS = 60.0
"""Idle workers leave after this long, which is about what starting a Hadoop job again costs."""
EMR_STEPS = 250
"""A cluster is replaced after this many steps. EMR's interface promises to take only 256."""
HADOOP_SETTINGS = (
    "mapreduce.output.fileoutputformat.compress=false",
    "mapreduce.map.speculative=false",
    "mapreduce.reduce.speculative=false",
)
"""These override the cluster's. The driver reads the output as text, and a second attempt at a
task would rewrite the files that it stages."""


@documented
@dataclass(frozen=True, kw_only=True)
class MrjobEngine(ClusterEngine):
    """Runs rounds through mrjob: inline, in local processes, on Hadoop or on EMR.

    Parameters
    ----------
    arguments : str or sequence of str
        mrjob's own command-line options. The default runner is `local`.

    Examples
    --------
    >>> model = mapfit.Ridge(engine=mapfit.MrjobEngine(arguments="-r hadoop"))
    """

    arguments: Sequence[str] | str = ()

    @contextmanager
    def connect(self, scratch: Path) -> Iterator[Workers]:
        given = (
            shlex.split(self.arguments) if isinstance(self.arguments, str) else list(self.arguments)
        )
        with ExitStack() as cleanup:
            runner = _Runner(["-r", "local", *given], self, scratch, cleanup)
            cleanup.callback(runner.end_workers)
            yield runner


def _job(arguments: Sequence[str]) -> Any:
    require("mrjob", "mrjob")
    from mapfit.engines.mrjob_step import RoundJob

    with _refusing():
        return RoundJob(list(arguments))


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(f"mrjob's options: {error}") from error


def split_arguments(arguments: Sequence[str], own: Collection[str]) -> tuple[list[str], list[str]]:
    """Split a command line into mapfit's arguments and mrjob's. Options in `own` are mapfit's."""
    actions = _job([]).arg_parser._option_string_actions
    ours: list[str] = []
    theirs: list[str] = []
    words = iter(arguments)
    for word in words:
        name, has_value, _ = word.partition("=")
        if name in own or name not in actions:
            ours.append(word)
        else:
            theirs += [word] if has_value or actions[name].nargs == 0 else [word, next(words, "")]
    return ours, theirs


class _Runner(ClusterWorkers):
    worth_a_round = 2e11

    def __init__(
        self, arguments: list[str], engine: MrjobEngine, scratch: Path, cleanup: ExitStack
    ) -> None:
        job = _job(arguments)
        self._runner = job.options.runner
        self._scratch = scratch
        self._own_cluster = cleanup.enter_context(ExitStack())
        self._cluster_options: list[str] = []
        self._steps = 0
        if self._runner not in RUNNERS:
            raise InputError(
                f"mrjob's runner must be one of {', '.join(RUNNERS)}, not {self._runner!r}"
            )
        self.on_this_machine = self._runner in ("inline", "local")
        self.slots = {"inline": 1, "local": job.options.num_cores or threads.cores()}.get(
            self._runner, CLUSTER_SLOTS
        )
        self.ending_seconds = 5.0 if self.on_this_machine else 60.0
        self._arguments = [
            *("--mapfit-memory", str(int((engine.cache_mb or 0) * 2**20))),
            *("--local-tmp-dir", str(scratch)),
            *("--mapfit-code-digest", bootstrap.digest(remote.code())),
            *("--mapfit-code-hint", str(remote.PACKAGE)),
            *("--mapfit-python", bootstrap.python_version()),
            "--no-check-input-paths",
        ]
        if self.on_this_machine:
            (scratch / "cache").mkdir()
            self._arguments += ["--mapfit-cache", str(scratch / "cache"), "--no-bootstrap-mrjob"]
        if self._runner == "local":
            self._arguments += ["--python-bin", shlex.quote(sys.executable)]
        if self._runner == "hadoop":
            # Without Kerberos, YARN runs tasks as its own user, who cannot enter the work folder.
            user = os.environ.get("HADOOP_USER_NAME") or getpass.getuser()
            self._arguments += ["--cmdenv", f"HADOOP_USER_NAME={user}"]
            self.work_dir = f"hdfs:///user/{user}/.mapfit"
        if self._runner == "emr":
            require("boto3", "emr")
            # Otherwise mrjob waits ten minutes after each step for its logs to reach S3.
            self._arguments += ["--no-read-logs"]
        self._arguments += arguments
        if not self.on_this_machine:
            self._arguments += [word for entry in HADOOP_SETTINGS for word in ("-D", entry)]
        self._needs_cluster = False
        self._says_why = False
        logging.getLogger("mrjob.conf").setLevel(logging.ERROR)  # Having no mrjob.conf is fine.
        if self._runner in ("local", "hadoop") and not engine.job_per_round:
            self.keep_workers(self)
        if self._runner == "emr":
            self._says_why = not engine.job_per_round
            with self._make_runner([]) as runner:
                runner.fs.mkdir(runner._opts["cloud_tmp_dir"])
                self.work_dir = f"{runner._opts['cloud_tmp_dir']}mapfit"
                self._needs_cluster = not runner._opts["cluster_id"]

    def check_reach(self, uri: str) -> None:
        if self._runner == "emr" and files.scheme(uri) != "s3":
            raise InputError(f"{uri}: EMR's nodes and this machine share only S3, so put it there")

    def most_workers(self) -> int:
        return self.slots if self.on_this_machine else MOST_WORKERS

    def address(self) -> tuple[str, str]:
        address = "127.0.0.1"
        if not self.on_this_machine:
            address = hadoop_address.driver_address(_job(self._arguments).options.jobconf or {})
        return address, address

    def job(self, invitation: "Invitation", number: int, workers: int) -> Callable[[], object]:
        # The keys travel in a private file, since a job's arguments and settings are on show.
        shared = str(self._scratch) if self.on_this_machine else self.new_folder()
        secret = f"{shared}/invitation-{os.urandom(6).hex()}"
        files.write(secret, remote.dumps(invitation))
        folder = self._job_folder(shared, [b"%d\n" % number] * workers)
        runner = self._job_runner(folder, ["--mapfit-invitation", secret])

        def run() -> None:
            try:
                _run(runner)
            finally:
                files.remove(secret)
                files.remove(folder)

        return run

    def cancel(self, number: int) -> None:
        """mrjob cannot cancel a job. Its queued mappers end as soon as they start."""

    def wants_slots_back(self, idle_seconds: float, jobs: int) -> bool:
        return idle_seconds > IDLE_SECONDS

    def run_job(self, task: remote.Task) -> Any:
        from mapfit.engines.mrjob_step import decode

        if self._says_why:
            say_job_per_round("EMR's nodes cannot be expected to reach this machine")
            self._says_why = False
        shared = self.new_folder()
        payload = remote.dumps(task)
        files.write(f"{shared}/round", payload)
        # Local processes start slowly, so they take whole subtrees.
        step = 1 << task.level(self.slots) if self.on_this_machine else 1
        count = len(task.shards)
        ranges = [b"%d %d\n" % (start, min(start + step, count)) for start in range(0, count, step)]
        folder = self._job_folder(shared, ranges)
        if self._needs_cluster and self._steps % EMR_STEPS == 0:
            self._start_cluster()
        self._steps += 1
        _run(
            self._job_runner(folder, ["--mapfit-round", f"{shared}/round", *self._cluster_options])
        )
        filesystem, output = files.locate(f"{folder}/output")
        parts = [
            name for name in filesystem.ls(output, detail=False) if "/part-" in name[len(output) :]
        ]
        lines = [line for name in parts for line in filesystem.cat_file(name).decode().splitlines()]
        files.remove(folder)
        files.remove(shared)
        self.sent += len(payload)
        self.received += sum(map(len, lines))
        return task.result(decode(line.partition("\t")[2] for line in lines))

    def _job_folder(self, shared: str, lines: list[bytes]) -> str:
        """A folder whose input has a file for each line, since each file gets a mapper."""
        # mrjob's own runners keep a job's input and output on local disk.
        folder = tempfile.mkdtemp(dir=self._scratch) if self.on_this_machine else shared
        files.make_private(f"{folder}/input")
        for number, line in enumerate(lines):
            files.write(f"{folder}/input/{number}", line)
        return folder

    def _job_runner(self, folder: str, more: Sequence[str]) -> Any:
        place = self._for_mrjob(folder)
        paths = ["--files", self._shipped, "--output-dir", f"{place}/output", f"{place}/input"]
        return self._make_runner([*more, *paths])

    @cached_property
    def _shipped(self) -> str:
        """mapfit's code, put once where the cluster finds it, which spares an upload each round."""
        folder = str(self._scratch) if self.on_this_machine else self.new_folder()
        contents = {
            "mapfit-code.bin": remote.code(),
            "mapfit-bootstrap.py": remote.installer().encode(),
        }
        for name, content in contents.items():
            files.write(f"{folder}/{name}", content)
        return ",".join(f"{self._for_mrjob(folder)}/{name}" for name in contents)

    def _for_mrjob(self, folder: str) -> str:
        """To Hadoop, a bare path is one on HDFS."""
        return f"file://{folder}" if self._runner == "hadoop" and folder.startswith("/") else folder

    def _make_runner(self, more: Sequence[str]) -> Any:
        job = _job([*self._arguments, *more])
        with _refusing():
            runner = job.make_runner()
        if self._runner == "local":
            # Its tasks are subprocesses already, and its own pool hangs when one of them fails.
            runner._run_multiple = self._run_at_once
        return runner

    def _run_at_once(self, tasks: Iterator[Callable[[], None]]) -> None:
        with threads.limited(self.slots):
            threads.parallel_map(operator.call, list(tasks))

    def _start_cluster(self) -> None:
        """A cluster in place of the last one. It ends with the session, however that ends."""
        from mrjob.emr import EMRJobRunner

        self._own_cluster.close()
        options = _job(self._arguments)._runner_kwargs()
        runner = self._own_cluster.enter_context(
            EMRJobRunner(**options | {"mr_job_script": None, "steps": None})
        )

        def terminate() -> None:
            if cluster := runner.get_cluster_id():
                log.info("ending the EMR cluster %s", cluster)
                runner.make_emr_client().terminate_job_flows(JobFlowIds=[cluster])

        self._own_cluster.callback(terminate)
        log.info("starting an EMR cluster")
        self._cluster_options = ["--cluster-id", runner.make_persistent_cluster()]


class _Messages(logging.Handler):
    """What mrjob logs, among which is the cause that it finds in a failed task's log."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(record.getMessage())


def _run(runner: Any) -> None:
    """Run a job and clean up after it. On failure, pass on the cause."""
    from mrjob.step import StepFailedException

    messages = _Messages()
    theirs = logging.getLogger("mrjob")
    level = theirs.level
    theirs.setLevel(min(theirs.getEffectiveLevel(), logging.INFO))
    theirs.addHandler(messages)
    try:
        with runner:
            runner.run()
    except StepFailedException as error:
        causes = re.findall(r"\b[\w.]+(?:Error|Exception): .*", "\n".join(messages.lines))
        cause = max(reversed(causes), key=lambda line: not line.startswith("java."), default=error)
        raise MapfitError(f"an mrjob task failed: {cause}") from error
    finally:
        theirs.removeHandler(messages)
        theirs.setLevel(level)
