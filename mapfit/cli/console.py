"""Writing to the terminal: results on stdout, and progress and notes on stderr."""

import json
import logging
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import click

QUIET_SECONDS = 2.0
"""Where stderr is a log and not a terminal, progress lines are at least this far apart."""


def printable(text: object) -> str:
    """Names and values come from files, so their control characters must not reach the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], str(text))


def note(message: str) -> None:
    click.echo(f"mapfit: {printable(' '.join(message.splitlines()))}", err=True)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, allow_nan=False))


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
        self._status, self._began = status, time.monotonic()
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
        log, handler = logging.getLogger("mapfit"), _Progress(status)
        stack.callback(log.setLevel, log.level)
        stack.callback(log.removeHandler, handler)
        log.setLevel(logging.WARNING if quiet else logging.INFO)
        log.addHandler(handler)
        yield
