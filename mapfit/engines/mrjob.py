"""Rounds through mrjob: inline, in local processes, on Hadoop or on EMR. Each round is one
MRJob."""

import getpass
import logging
import re
import shlex
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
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

    return RoundJob(list(arguments), refuse=_refuse)


def _refuse(message: str) -> None:
    raise InputError(f"mrjob's options: {message}")


def split_arguments(arguments: Sequence[str], own: Collection[str]) -> tuple[list[str], list[str]]:
    """A command line's own words, and those that are mrjob's. An option in `own` is never
    mrjob's."""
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
    def __init__(self, arguments: list[str], scratch: Path, cleanup: ExitStack) -> None:
        job = _job(arguments)
        self._runner, self._scratch, self._cleanup = job.options.runner, scratch, cleanup
        if self._runner not in RUNNERS:
            raise InputError(
                f"mrjob's runner must be one of {', '.join(RUNNERS)}, not {self._runner!r}"
            )
        self.on_this_machine = self._runner in ("inline", "local")
        self.slots = {"inline": 1, "local": job.options.num_cores or threads.cores()}.get(
            self._runner, CLUSTER_SLOTS
        )
        (scratch / "code").write_bytes(remote.code())
        self._arguments = [
            *("--local-tmp-dir", str(scratch)),
            *(
                "--files",
                f"{scratch}/code#mapfit-code.bin,{bootstrap.__file__}#mapfit-bootstrap.py",
            ),
            *("--mapfit-code-digest", bootstrap.digest(remote.code())),
            *("--mapfit-code-hint", str(remote.PACKAGE)),
            "--no-check-input-paths",
        ]
        if self.on_this_machine:
            self._arguments += ["--mapfit-cache", str(scratch), "--no-bootstrap-mrjob"]
            self._arguments += ["--python-bin", shlex.quote(sys.executable)]
        self._arguments += arguments
        self._needs_cluster = False
        if self._runner == "hadoop":
            self.work_dir = f"hdfs:///user/{getpass.getuser()}/.mapfit"
        elif self._runner == "emr":
            with self._make_runner([]) as runner:
                runner._create_s3_tmp_bucket_if_needed()
                self.work_dir = f"{runner._opts['cloud_tmp_dir']}mapfit"
                self._needs_cluster = not runner._opts["cluster_id"]

    def check_reach(self, uri: str) -> None:
        if self._runner == "emr" and files.scheme(uri) != "s3":
            raise InputError(f"{uri}: EMR's nodes and this machine share only S3, so put it there")

    def run(self, round: Round[P], shards: Sequence[Any]) -> P | None:
        from mapfit.engines.mrjob_step import decode

        task, shared = remote.Task(round, shards), self.new_folder()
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
        place = (
            f"file://{folder}" if self._runner == "hadoop" and folder.startswith("/") else folder
        )
        with self._make_runner(
            [
                "--mapfit-round",
                f"{shared}/round",
                "--output-dir",
                f"{place}/output",
                f"{place}/input",
            ]
        ) as runner:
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

    def _make_runner(self, more: Sequence[str]) -> Any:
        try:
            return _job([*self._arguments, *more]).make_runner()
        except ValueError as error:
            raise InputError(f"mrjob's options: {error}") from error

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
    handler = logging.Handler(logging.ERROR)
    handler.emit = lambda record: messages.append(record.getMessage())  # type: ignore[method-assign]
    logging.getLogger("mrjob").addHandler(handler)
    try:
        runner.run()
    except StepFailedException as error:
        causes = re.findall(r"(?m)^[\w.]+(?:Error|Exception)\b.*", "\n".join(messages))
        raise MapfitError(f"an mrjob task failed: {causes[-1] if causes else error}") from error
    finally:
        logging.getLogger("mrjob").removeHandler(handler)
