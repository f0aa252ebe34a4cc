"""Rounds through mrjob, one job each: inline, in local processes, on Hadoop or on EMR."""

import getpass
import logging
import operator
import re
import shlex
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from mapfit.core import files, threads
from mapfit.core.errors import InputError, MapfitError, require
from mapfit.core.rounds import Round
from mapfit.engines import bootstrap, remote
from mapfit.engines.base import Engine, Workers

P = TypeVar("P")
log = logging.getLogger("mapfit")

RUNNERS = ("inline", "local", "hadoop", "emr")
CLUSTER_SLOTS = 4
"""mrjob cannot tell a cluster's size. Large inputs get more shards than this by their size."""


@dataclass(frozen=True, kw_only=True)
class MrjobEngine(Engine):
    arguments: Sequence[str] | str = ()
    """mrjob's own command-line options, such as `-r hadoop`. The default runner is `local`."""

    @contextmanager
    def connect(self, scratch: Path) -> Iterator[Workers]:
        given = (
            shlex.split(self.arguments) if isinstance(self.arguments, str) else list(self.arguments)
        )
        with ExitStack() as cleanup:
            yield _Runner(["-r", "local", *given], scratch, cleanup)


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


class _Runner(Workers):
    worth_a_round = 2e11

    def __init__(self, arguments: list[str], scratch: Path, cleanup: ExitStack) -> None:
        job = _job(arguments)
        self._runner = job.options.runner
        self._scratch = scratch
        self._cleanup = cleanup
        if self._runner not in RUNNERS:
            raise InputError(
                f"mrjob's runner must be one of {', '.join(RUNNERS)}, not {self._runner!r}"
            )
        self.on_this_machine = self._runner in ("inline", "local")
        self.slots = {"inline": 1, "local": job.options.num_cores or threads.cores()}.get(
            self._runner, CLUSTER_SLOTS
        )
        self._arguments = [
            *("--local-tmp-dir", str(scratch)),
            *("--mapfit-code-digest", bootstrap.digest(remote.code())),
            *("--mapfit-code-hint", str(remote.PACKAGE)),
            "--no-check-input-paths",
        ]
        if self.on_this_machine:
            (scratch / "cache").mkdir()
            self._arguments += ["--mapfit-cache", str(scratch / "cache"), "--no-bootstrap-mrjob"]
        if self._runner == "local":
            self._arguments += ["--python-bin", shlex.quote(sys.executable)]
        self._arguments += arguments
        self._needs_cluster = False
        logging.getLogger("mrjob.conf").setLevel(logging.ERROR)  # Having no mrjob.conf is fine.
        if self._runner == "hadoop":
            self.work_dir = f"hdfs:///user/{getpass.getuser()}/.mapfit"
        elif self._runner == "emr":
            with self._make_runner([]) as runner:
                runner.fs.mkdir(runner._opts["cloud_tmp_dir"])
                self.work_dir = f"{runner._opts['cloud_tmp_dir']}mapfit"
                self._needs_cluster = not runner._opts["cluster_id"]

    def check_reach(self, uri: str) -> None:
        if self._runner == "emr" and files.scheme(uri) != "s3":
            raise InputError(f"{uri}: EMR's nodes and this machine share only S3, so put it there")

    def run(self, round: Round[P], shards: Sequence[Any], owners: frozenset[str]) -> P | None:
        from mapfit.engines.mrjob_step import decode

        task = remote.Task(round, shards, owners)
        shared = self.new_folder()
        payload = remote.dumps(task)
        files.write(f"{shared}/round", payload)
        # mrjob's own runners keep a job's input and output on local disk.
        folder = tempfile.mkdtemp(dir=self._scratch) if self.on_this_machine else shared
        files.make_private(f"{folder}/input")
        # Hadoop gives each file a mapper. Local processes start slowly, so they take whole
        # subtrees.
        step = 1 << task.level(self.slots) if self.on_this_machine else 1
        for start in range(0, len(shards), step):
            files.write(
                f"{folder}/input/{start}", b"%d %d\n" % (start, min(start + step, len(shards)))
            )
        if self._needs_cluster:
            self._start_cluster()
        place = self._for_mrjob(folder)
        paths = [
            "--mapfit-round",
            f"{shared}/round",
            "--output-dir",
            f"{place}/output",
            f"{place}/input",
        ]
        with self._make_runner(["--files", self._shipped, *paths]) as runner:
            _run(runner)
        filesystem, output = files.locate(f"{folder}/output")
        parts = [
            name for name in filesystem.ls(output, detail=False) if "/part-" in name[len(output) :]
        ]
        lines = [line for name in parts for line in filesystem.cat_file(name).decode().splitlines()]
        files.remove(folder)
        files.remove(shared)
        self.sent += len(payload)
        self.received += sum(map(len, lines))
        result: P | None = task.result(decode(line.partition("\t")[2] for line in lines))
        return result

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
            runner._run_multiple = lambda tasks: threads.parallel_map(operator.call, list(tasks))
        return runner

    def _start_cluster(self) -> None:
        """One cluster for all rounds. It ends with the session, however that ends."""
        from mrjob.emr import EMRJobRunner

        options = _job(self._arguments)._runner_kwargs()
        runner = self._cleanup.enter_context(
            EMRJobRunner(**options | {"mr_job_script": None, "steps": None})
        )

        def terminate() -> None:
            if cluster := runner.get_cluster_id():
                log.info("ending the EMR cluster %s", cluster)
                runner.make_emr_client().terminate_job_flows(JobFlowIds=[cluster])

        self._cleanup.callback(terminate)
        log.info("starting an EMR cluster")
        self._arguments += ["--cluster-id", runner.make_persistent_cluster()]
        self._needs_cluster = False


def _run(runner: Any) -> None:
    """Run a job. On failure, pass on the cause that mrjob finds in the tasks' logs."""
    from mrjob.step import StepFailedException

    messages: list[str] = []
    theirs = logging.getLogger("mrjob")
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())  # type: ignore[method-assign]
    level = theirs.level
    theirs.setLevel(min(theirs.getEffectiveLevel(), logging.INFO))
    theirs.addHandler(handler)
    try:
        runner.run()
    except StepFailedException as error:
        causes = re.findall(r"\b[\w.]+(?:Error|Exception): .*", "\n".join(messages))
        cause = max(reversed(causes), key=lambda line: not line.startswith("java."), default=error)
        raise MapfitError(f"an mrjob task failed: {cause}") from error
    finally:
        theirs.removeHandler(handler)
        theirs.setLevel(level)
