"""hdfs-native's file system, with time limits, and with errors that say where and why."""

import concurrent.futures
import functools
import itertools
import logging
import os
import time
from collections.abc import Callable
from typing import Any

from hdfs_native.fsspec import HdfsFileSystem

from mapfit.core import threads
from mapfit.core.errors import InputError

TIMEOUT_SECONDS = 120.0
"""How long a call may take. It is Hadoop's own default, which outlasts a NameNode's pauses."""
NOTICE_SECONDS = 10.0
"""After this long, the user is told what is being waited for."""
SLOWEST_BYTES_PER_SECOND = 1e6
"""A transfer gets extra time at this rate."""
ACTIONS = {
    "get_file_info": "look up",
    "list_status": "list",
    "mkdirs": "make",
    "read_range": "read",
    "close": "finish writing",
}
"""What messages call the client's methods, where their names do not say it."""
LOCAL_METHODS = ("seek", "tell", "file_length")

log = logging.getLogger("mapfit")


@functools.cache
def connect(authority: str, pid: int) -> "Hdfs":
    """One client a process. None is ever freed: a forked child would wait for its threads
    forever."""
    _act_as_submitter()
    return Hdfs(authority)


def _act_as_submitter() -> None:
    """Give a task the HDFS identity of its job's user, as Spark's and MapReduce's own tasks have.

    Without Kerberos, a cluster runs every task under its own account, which may not enter that
    user's private folders. YARN names the job's user in USER, and Spark in SPARK_USER.
    """
    in_yarn = os.environ.get("USER") if "CONTAINER_ID" in os.environ else None
    if user := os.environ.get("SPARK_USER") or in_yarn:
        os.environ.setdefault("HADOOP_USER_NAME", user)


class Hdfs(HdfsFileSystem):
    """`authority` is host:port, a name service, or empty for the configured default."""

    cachable = False

    def __init__(self, authority: str) -> None:
        # Name services are case-sensitive, so `urlsplit`, which lowers the case, will not do.
        host, _, port = authority.rpartition(":") if ":" in authority else (authority, "", "")
        if port and not port.isdecimal():
            raise InputError(f"hdfs://{authority}: the port must be a number")
        # An address with a port has no standby, and fifteen failovers to it would take minutes.
        settings = {"dfs.client.failover.max.attempts": "2"} if port else {}
        try:
            super().__init__(host, int(port) if port else None, **settings)
        except RuntimeError as error:
            raise OSError(
                f"hdfs://{authority}: {error}. Give host:port, or set HADOOP_CONF_DIR"
            ) from error
        client: Any = self.client
        client.inner = _Guarded(client.inner, f"hdfs://{authority}", _Deadlines())

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        """Unlike in a URL, '?' and '#' are part of a path."""
        return "/" + path[7:].partition("/")[2] if path.startswith("hdfs://") else path


class _Deadlines:
    """Time limits for the calls to one cluster. hdfs-native has none, and ignores Ctrl-C."""

    def __init__(self) -> None:
        self._overdue: concurrent.futures.Future[Any] | None = None
        self._failure = ""
        self._retry_at = 0.0

    def run(self, work: Callable[[], Any], awaited: str, size: int) -> Any:
        """The result of `work`, which moves `size` bytes. `awaited` says what it waits for."""
        # Cleaning up after a time-out must not wait as long again for each file.
        if self._overdue and not self._overdue.done() and time.monotonic() < self._retry_at:
            raise TimeoutError(self._failure)
        extra = size / SLOWEST_BYTES_PER_SECOND
        future = threads.submit(work)
        if concurrent.futures.wait([future], NOTICE_SECONDS + extra).not_done:
            log.warning("still waiting for %s", awaited)
            if concurrent.futures.wait([future], TIMEOUT_SECONDS - NOTICE_SECONDS).not_done:
                self._failure = f"waited {TIMEOUT_SECONDS + extra:.0f} s for {awaited}"
                self._retry_at = time.monotonic() + TIMEOUT_SECONDS
                self._overdue = future
                raise TimeoutError(self._failure)
        return future.result()


class _Guarded:
    """A client, or an open file, whose calls time out and whose failures name the place."""

    def __init__(self, inner: Any, place: str, deadlines: _Deadlines) -> None:
        self._inner = inner
        self._place = place
        self._deadlines = deadlines
        self._is_closed = False

    def close(self) -> None:
        """Only the first call counts. The garbage collector makes another, on any thread, and a
        thread of the pool would then wait for itself."""
        if not self._is_closed:
            self._is_closed = True
            self._call("close", self._inner.close)

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._inner, name)
        return method if name in LOCAL_METHODS else functools.partial(self._call, name, method)

    def _call(self, name: str, method: Callable[..., Any], *arguments: Any) -> Any:
        has_path = bool(arguments) and isinstance(arguments[0], str)
        place = self._place + arguments[0] if has_path else self._place
        server = "the NameNode" if has_path else "the DataNodes or the NameNode"
        awaited = f"{server} to {ACTIONS.get(name, name)} {place}"
        size = 0 if has_path else self._bytes_moved(name, arguments)

        def run(work: Callable[[], Any]) -> Any:
            return self._deadlines.run(functools.partial(_explained, work, place), awaited, size)

        result = run(lambda: method(*arguments))
        if name == "list_status":  # A large folder comes in pages, each with its own time limit.
            pages = iter(lambda: run(lambda: list(itertools.islice(result, 1000))), [])
            return [entry for page in pages for entry in page]
        is_file = has_path and name in ("read", "create")
        return _Guarded(result, place, self._deadlines) if is_file else result

    def _bytes_moved(self, name: str, arguments: tuple[Any, ...]) -> int:
        if name == "write":
            return memoryview(arguments[0]).nbytes
        if name in ("read", "read_range"):
            return int(arguments[-1] if arguments[-1] >= 0 else self._inner.file_length())
        return 0


def _explained(work: Callable[[], Any], place: str) -> Any:
    try:
        return work()
    except (OSError, RuntimeError) as error:
        kind = type(error) if isinstance(error, OSError) else OSError
        cause = str(error).partition("\\n")[0].partition("\n")[0]
        raise kind(f"{place}: {cause}") from error
