"""The command line. Commands import what they need when they run, so that --help is quick."""

import gc
import importlib
import os
import shlex
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import click

import mapfit
from mapfit.cli import console
from mapfit.core.errors import InputError, MapfitError

COMMANDS = (
    *("train", "tune", "shard", "jobs", "predict", "evaluate", "recommend"),
    *("show", "models", "promote", "export", "serve", "token", "device"),
)
"""Each is a function in the module of the same name."""


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(mapfit.__version__, prog_name="mapfit")
def cli() -> None:
    """Train models by map and reduce, on local cores, Spark or Hadoop."""


for name in COMMANDS:
    command = getattr(importlib.import_module(f"mapfit.cli.{name}"), name)
    command.callback = console.with_clean_json(command.callback)
    cli.add_command(command)


def run(arguments: Sequence[str], mrjob_script: bool = False) -> int:
    """Run one command, and return its exit status. Known failures become one line on stderr."""
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            warnings.showwarning = lambda message, *_, **__: console.note(f"warning: {message}")
            words = _with_mrjob_options(arguments) if mrjob_script else list(arguments)
            return cli.main(words, "mapfit", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.ClickException as error:
        return _fail(error.format_message(), 2)
    except click.Abort:
        return _fail("interrupted", 130)
    except InputError as error:
        return _fail(str(error), 2)
    except (MapfitError, OSError) as error:
        return _fail(str(error), 1)
    except MemoryError:
        return _fail("out of memory: lower --cache-mb, or use more --shards", 1)


def _fail(message: str, status: int) -> int:
    console.note(f"error: {message}")
    return status


def _with_mrjob_options(arguments: Sequence[str]) -> list[str]:
    from mapfit.engines.mrjob import split_arguments

    own = {
        "-h",
        "--help",
        *(name for option in cli.commands["tune"].params for name in option.opts),
    }
    ours, theirs = split_arguments(arguments, own)
    return [*ours, "--mrjob", shlex.join(theirs)] if theirs else ours


def main(arguments: Sequence[str] | None = None, mrjob_script: bool = False) -> NoReturn:
    # Exit by raising, so that temporary files are removed and an EMR cluster is ended.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    gc.set_threshold(1_000_000)  # Imports would spend a third of their time collecting.
    os.environ.setdefault("RUST_LOG", "off")  # The HDFS client would log each error as well.
    status = run(sys.argv[1:] if arguments is None else arguments, mrjob_script)
    with suppress(OSError):
        sys.stdout.flush()
        os.dup2(2, 1)  # What a library prints as the process exits must not follow the results.
    gc.freeze()  # Skips a slow garbage collection at exit.
    sys.exit(status)


def job_script(engine: str) -> NoReturn:
    """The body of the scripts in jobs/: `mapfit train` or `tune`, with another default engine."""
    has_command = sys.argv[1:2] in (["train"], ["tune"])
    command, *args = sys.argv[1:] if has_command else ["train", *sys.argv[1:]]
    # spark-submit folds stderr into stdout, where progress would spoil the one JSON object.
    quiet = ["--quiet"] if engine == "spark" and "--json" in args else []
    main([command, "--engine", engine, *quiet, *args], mrjob_script=engine == "mrjob")
