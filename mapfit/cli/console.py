"""Writing to the terminal: results on stdout, and progress and notes on stderr."""

import ctypes
import functools
import json
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from contextvars import ContextVar
from typing import Any, BinaryIO

import click

QUIET_SECONDS = 2.0
"""Where stderr is a log and not a terminal, progress lines are at least this far apart."""

_json_stream: ContextVar[BinaryIO] = ContextVar("json_stream")


def printable(text: object) -> str:
    """Escape control characters, which names and values from files may hold."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], str(text))


def note(message: str) -> None:
    click.echo(f"mapfit: {printable(' '.join(message.splitlines()))}", err=True)


def print_json(value: Any) -> None:
    """Print the result of a command that was given --json."""
    _json_stream.get().write(json.dumps(value, allow_nan=False).encode() + b"\n")


def with_clean_json(command: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a command, so that with --json nothing but `print_json` reaches stdout."""

    @functools.wraps(command)
    def call(**args: Any) -> Any:
        if not args.get("as_json"):
            return command(**args)
        with exclusive_stdout(args.get("quiet", False)) as stdout:
            _json_stream.set(stdout)
            return command(**args)

    return call


@contextmanager
def exclusive_stdout(quiet: bool) -> Iterator[BinaryIO]:
    """Yield the only stream that reaches stdout while the block runs.

    Whatever else is printed, also by C code or child processes, goes to stderr, or if `quiet`
    nowhere.
    """
    _flush_stdout()
    with open(os.dup(1), "wb") as stdout, open(os.devnull, "w") as null, ExitStack() as restore:
        restore.callback(os.dup2, stdout.fileno(), 1)
        restore.callback(_flush_stdout)
        os.dup2(null.fileno() if quiet else 2, 1)
        with redirect_stdout(null if quiet else sys.stderr):
            yield stdout


def _flush_stdout() -> None:
    sys.stdout.flush()
    ctypes.CDLL(None).fflush(None)  # C's stdio has a buffer of its own.


def print_line(text: object) -> None:
    click.echo(printable(text))


def print_rows(rows: Sequence[Sequence[object]]) -> None:
    """Aligned columns. The last cell of a row may be of any length."""
    cells = [[printable(cell) for cell in row] for row in rows]
    columns = range(max(map(len, cells), default=0))
    widths = [
        max((len(row[at]) for row in cells if at < len(row) - 1), default=0) for at in columns
    ]
    for row in cells:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


class _Progress(logging.Handler):
    def __init__(self, status: Any) -> None:
        super().__init__()
        self._status = status
        self._began = time.monotonic()
        self._shown = self._began

    def emit(self, record: logging.LogRecord) -> None:
        now = time.monotonic()
        line = f"[{now - self._began:.0f} s] {record.getMessage()}"
        if record.levelno >= logging.WARNING:
            note(record.getMessage())
        elif self._status:
            self._status.update(line.replace("[", r"\["))  # To rich, a bracket starts markup.
        elif now - self._shown >= QUIET_SECONDS:
            self._shown = now
            note(line)


@contextmanager
def progress(quiet: bool) -> Iterator[None]:
    """Show the library's log while the block runs."""
    with ExitStack() as stack:
        status = None
        if sys.stderr.isatty() and not quiet:
            from rich.console import Console

            status = stack.enter_context(Console(stderr=True).status("starting"))
        log = logging.getLogger("mapfit")
        handler = _Progress(status)
        stack.callback(log.setLevel, log.level)
        stack.callback(log.removeHandler, handler)
        log.setLevel(logging.WARNING if quiet else logging.INFO)
        log.addHandler(handler)
        yield
