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
from typing import Any

import click

QUIET_SECONDS = 2.0
"""Where stderr is a log and not a terminal, progress lines are at least this far apart."""

_json_lines: ContextVar[list[str]] = ContextVar("json_lines")


def printable(text: object) -> str:
    """Names and values come from files, so their control characters must not reach the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], str(text))


def note(message: str) -> None:
    click.echo(f"mapfit: {printable(' '.join(message.splitlines()))}", err=True)


def print_json(value: Any) -> None:
    """Print the result of a command that was given --json, once the command has ended."""
    _json_lines.get().append(json.dumps(value, allow_nan=False))


def with_clean_json(command: Callable[..., Any]) -> Callable[..., Any]:
    """The command, such that with --json nothing but `print_json` reaches stdout.

    Whatever else is printed, also by C code or child processes, goes to stderr, or with --quiet
    nowhere.
    """

    @functools.wraps(command)
    def call(**given: Any) -> Any:
        if not given.get("as_json"):
            return command(**given)
        lines: list[str] = []
        _json_lines.set(lines)
        with open(os.devnull, "w") as null, ExitStack() as restore:
            is_quiet = given.get("quiet")
            _flush_stdout()
            stdout = os.dup(1)
            restore.callback(os.close, stdout)
            restore.callback(os.dup2, stdout, 1)
            restore.callback(_flush_stdout)
            os.dup2(null.fileno() if is_quiet else 2, 1)
            with redirect_stdout(null if is_quiet else sys.stderr):
                status = command(**given)
        for line in lines:
            click.echo(line)
        return status

    return call


def _flush_stdout() -> None:
    sys.stdout.flush()
    ctypes.CDLL(None).fflush(None)  # C's stdio has a buffer of its own.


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
        if record.levelno >= logging.WARNING:
            note(record.getMessage())
        elif self._status:
            self._status.update(
                f"[{now - self._began:.0f} s] {record.getMessage()}".replace("[", r"\[")
            )
        elif now - self._shown >= QUIET_SECONDS:
            self._shown = now
            note(f"[{now - self._began:.0f} s] {record.getMessage()}")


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
