"""The store's one primitive: make a folder of files under a name, whole and only if it is free."""

import errno
import fcntl
import os
import socket
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http import HTTPStatus
from typing import Any

from mapfit.core import files
from mapfit.core.errors import InputError

SCHEMES = ("file", "hdfs", "s3")
STALE_SECONDS = 86400
"""A draft that no lock vouches for, as on HDFS or from another machine, is removed at this age."""
CONFLICT_PAUSES = (0, 0.05, 0.1, 0.2, 0.5, 1, 2, 4, 8)
"""The seconds before each try at a conditional write to S3."""


def check_scheme(uri: str) -> None:
    if files.scheme(uri) not in SCHEMES:
        raise InputError(
            f"cannot publish to {uri}: only local disk, hdfs:// and s3:// can refuse to overwrite"
        )


class Draft:
    """Files that are ready to take a name. Readers look for the last of them."""

    def __init__(self, parent: str, contents: dict[str, bytes]) -> None:
        self._filesystem, self._parent = files.locate(parent)
        self._scheme = files.scheme(parent)
        self._contents = contents
        self.path = f"{self._parent}/{_own_prefix()}{os.urandom(8).hex()}"

    def write(self, cleanup: ExitStack) -> None:
        """Write the files. On local disk, the draft stays locked until `cleanup` closes."""
        if self._scheme == "s3":
            return
        self._filesystem.makedirs(self.path)
        if self._scheme == "file":
            lock = os.open(self.path, os.O_RDONLY)
            cleanup.callback(os.close, lock)
            with suppress(OSError):  # Some network mounts cannot lock a folder.
                fcntl.flock(lock, fcntl.LOCK_EX)
        for name, data in self._contents.items():
            with self._filesystem.open(f"{self.path}/{name}", "wb") as file:
                file.write(data)
                if self._scheme == "file":
                    file.flush()
                    os.fsync(file.fileno())

    def claim(self, name: str) -> bool:
        """Become the folder `name`, unless another has."""
        target = f"{self._parent}/{name}"
        if self._scheme == "s3":
            return _claim_objects(self._filesystem, target, self._contents)
        try:
            if self._scheme == "hdfs":
                self._filesystem.mv(self.path, target, overwrite=False)
            else:
                sync(self.path)
                os.rename(self.path, target)  # This fails if the target holds anything.
                sync(self._parent)
        except OSError as error:
            if isinstance(error, FileExistsError) or error.errno in (
                errno.ENOTEMPTY,
                errno.ENOTDIR,
            ):
                return False
            raise
        return True


@contextmanager
def drafted(parent: str, contents: dict[str, bytes]) -> Iterator[Draft]:
    """A draft in the folder `parent`, which is removed unless it claims a name."""
    draft = Draft(parent, contents)
    with ExitStack() as cleanup, files.writing_to(parent):
        if files.scheme(parent) != "s3":
            cleanup.callback(files.remove, files.sibling(parent, draft.path))
        draft.write(cleanup)
        yield draft


def remove_abandoned(parent: str) -> None:
    """Remove the drafts that killed publishers left in a folder."""
    filesystem, path = files.locate(parent)
    try:
        listed = filesystem.ls(path, detail=True)
    except (FileNotFoundError, NotADirectoryError):
        return
    for entry in listed:
        draft = entry["name"].rstrip("/")
        name = draft.rpartition("/")[2]
        is_from_here = files.scheme(parent) == "file" and name.startswith(_own_prefix())
        with suppress(OSError):
            if name.startswith(".draft-") and (
                is_stale(entry) or (is_from_here and _is_unlocked(draft))
            ):
                # Renaming comes first, so that a slow publisher cannot publish half of it.
                filesystem.mv(draft, f"{path}/.removed{name}")
                name = f".removed{name}"
            if name.startswith(".removed.draft-"):
                filesystem.rm(f"{path}/{name}", recursive=True)


def is_stale(info: dict[str, Any]) -> bool:
    """Whether an entry of a listing, from any of the file systems, was last changed long ago."""
    if "LastModified" in info:
        changed = info["LastModified"].timestamp()
    else:
        changed = info["mtime"] if "mtime" in info else info["modification_time"] / 1000
    return bool(changed < time.time() - STALE_SECONDS)


def _own_prefix() -> str:
    """How this machine's drafts are named. Only their locks are certain to be seen from here."""
    return f".draft-{zlib.crc32(socket.gethostname().encode()):08x}-"


def _is_unlocked(draft: str) -> bool:
    """An empty draft does not count, as its publisher may be about to lock it."""
    if not os.listdir(draft):
        return False
    lock = os.open(draft, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    finally:
        os.close(lock)
    return True


def check_bucket(uri: str) -> None:
    """Fail unless these credentials can list and write under an S3 URI."""
    filesystem, path = files.locate(uri)
    bucket, _, key = f"{path}/.write-check".partition("/")
    action = "write"
    try:
        filesystem.pipe_file(f"{bucket}/{key}", b"")
        with suppress(PermissionError):  # Publishing deletes nothing, and the name is used again.
            filesystem.rm_file(f"{bucket}/{key}")
        action = "list"
        filesystem.call_s3("list_objects_v2", Bucket=bucket, Prefix=key, MaxKeys=1)
    except FileNotFoundError:
        raise InputError(f"{uri}: there is no such bucket") from None
    except PermissionError as error:
        raise PermissionError(
            f"{uri}: these AWS credentials may not {action} here: {error}"
        ) from error


def _claim_objects(filesystem: Any, target: str, contents: dict[str, bytes]) -> bool:
    """S3 has no rename. A conditional write reserves the name, and another completes it."""
    *others, last = contents
    if others and not _create_object(filesystem, f"{target}/.claim", b""):
        return False
    for name in others:
        filesystem.pipe_file(f"{target}/{name}", contents[name])
    return _create_object(filesystem, f"{target}/{last}", contents[last])


def _create_object(filesystem: Any, path: str, data: bytes) -> bool:
    """Write an object unless it exists, and say whether it was written.

    S3 answers 409 while another request for the key is under way. Either may still succeed.
    """
    for pause in CONFLICT_PAUSES:
        time.sleep(pause)
        try:
            filesystem.pipe_file(path, data, mode="create")
            return True
        except OSError as error:
            answer = getattr(error.__cause__, "response", {}).get("ResponseMetadata", {})
            if answer.get("HTTPStatusCode") == HTTPStatus.PRECONDITION_FAILED:
                return False
            if answer.get("HTTPStatusCode") != HTTPStatus.CONFLICT:
                raise
    raise OSError(f"s3://{path}: S3 kept answering that another write is under way (409)")


def sync(path: files.PathLike) -> None:
    """Wait until a local file or folder is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
