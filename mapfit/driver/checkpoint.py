"""Saving a fit between rounds, so that running the same job again goes on from there."""

import hashlib
import logging
import pickle
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import mapfit
from mapfit.core import files, plain
from mapfit.core.errors import InputError
from mapfit.core.scratch import user_folder
from mapfit.engines import Session

log = logging.getLogger("mapfit")

MOST_OVERHEAD = 0.05
KEPT_SECONDS = 14 * 86400
"""Checkpoints in the default folder that no job came back for are removed after this long."""


class Checkpoint:
    """One job's saved state. `identity` describes the job, and names the file.

    `content` gives a digest of the job's in-memory rows. That is costly, so it is called only if
    there is something to save or to resume.
    """

    def __init__(self, session: Session, identity: bytes, content: Callable[[], str]) -> None:
        self._folder = f"{session.work_dir or user_folder()}/checkpoints"
        self._uri = (
            f"{self._folder}/{hashlib.sha256(mapfit.__version__.encode() + identity).hexdigest()}"
        )
        self._digest_rows = content
        self._interval = session.engine.checkpoint_seconds
        self._due = time.monotonic() + self._interval
        self._exists = False
        for old in user_folder().glob("checkpoints/*"):
            with suppress(OSError):
                if old.stat().st_mtime < time.time() - KEPT_SECONDS:
                    old.unlink()

    @cached_property
    def _content(self) -> str:
        return self._digest_rows()

    def load(self) -> Any | None:
        """The state that the same job saved, if it did."""
        try:
            data = files.read(self._uri)
        except FileNotFoundError:
            return None
        if data[:32] != hashlib.sha256(data[32:]).digest():
            log.warning("the checkpoint %s is damaged, so the fit starts again", self._uri)
            return None
        try:
            content, state = plain.loads(data[32:])
        except InputError as error:
            log.warning("the fit starts again, as its checkpoint cannot be used: %s", error)
            self._exists = True
            return None
        self._exists = content == self._content
        return state if self._exists else None

    def offer(self, state: Any) -> None:
        """Save the state if it is time. A fit that cannot be saved goes on regardless."""
        began = time.monotonic()
        if began < self._due:
            return
        try:
            self.save(state)
        except (OSError, TypeError, InputError) as error:
            log.warning("this fit will not be resumable: %s", error)
            self._interval = float("inf")
        now = time.monotonic()
        self._due = now + (self._interval and max(self._interval, (now - began) / MOST_OVERHEAD))

    def save(self, state: Any) -> None:
        """Save the state now."""
        data = plain.dumps([self._content, state])
        files.make_private(self._folder)
        files.write(self._uri, [hashlib.sha256(data).digest(), data])
        self._exists = True

    def remove(self) -> None:
        if self._exists:
            files.remove(self._uri)


def digest(value: Any) -> str:
    """A hash of some arrays, without copying them."""
    total = hashlib.sha256()
    total.update(
        pickle.dumps(value, protocol=5, buffer_callback=lambda part: total.update(part.raw()))
    )
    return total.hexdigest()
