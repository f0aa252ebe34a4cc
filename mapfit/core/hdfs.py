"""hdfs-native's file system, with errors that say where and why."""

import functools
from typing import Any
from urllib.parse import urlsplit

from hdfs_native.fsspec import HdfsFileSystem


@functools.cache
def connect(authority: str, pid: int) -> "Hdfs":
    """One client a process. None is ever freed: a forked child would wait for its threads
    forever."""
    return Hdfs(authority)


class Hdfs(HdfsFileSystem):
    cachable = False

    def __init__(self, authority: str) -> None:
        address = urlsplit(f"//{authority}")
        # An address with a port has no standby, and fifteen failovers to it would take minutes.
        settings = {"dfs.client.failover.max.attempts": "2"} if address.port else {}
        try:
            super().__init__(address.hostname, address.port, **settings)
        except RuntimeError as error:
            raise OSError(
                f"hdfs://{authority}: {error}. Give host:port, or set HADOOP_CONF_DIR"
            ) from error
        client: Any = self.client
        client.inner = _Explained(client.inner, f"hdfs://{authority}")

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        """Unlike in a URL, '?' and '#' are part of a path."""
        return "/" + path[7:].partition("/")[2] if path.startswith("hdfs://") else path


class _Explained:
    """A client, reader or writer whose failures are `OSError`s that name the place."""

    def __init__(self, inner: Any, place: str) -> None:
        self._inner, self._place = inner, place

    def __getattr__(self, name: str) -> Any:
        def call(*arguments: Any) -> Any:
            has_path = arguments and isinstance(arguments[0], str)
            place = self._place + arguments[0] if has_path else self._place
            try:
                result = getattr(self._inner, name)(*arguments)
                if name == "list_status":
                    return list(result)
            except (OSError, RuntimeError) as error:
                kind = type(error) if isinstance(error, OSError) else OSError
                cause = str(error).partition("\\n")[0].partition("\n")[0]
                raise kind(f"{place}: {cause}") from error
            return _Explained(result, place) if has_path and name in ("read", "create") else result

        return call
