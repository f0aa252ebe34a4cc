"""The store's one primitive: make a folder of files under a name, whole and only if it is free."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mapfit.core import files
from mapfit.core.errors import InputError

SCHEMES = ("file", "hdfs", "s3")


def check_scheme(uri: str) -> None:
    if files.scheme(uri) not in SCHEMES:
        raise InputError(
            f"cannot publish to {uri}: only local disk, hdfs:// and s3:// can refuse to overwrite"
        )


class Draft:
    """Files that are ready to take a name. Readers look for the last of them."""

    def __init__(self, parent: str, contents: dict[str, bytes]) -> None:
        self._filesystem, self._parent = files.locate(parent)
        self._scheme, self._contents = files.scheme(parent), contents
        self.path = f"{self._parent}/.draft-{os.urandom(8).hex()}"

    def write(self) -> None:
        if self._scheme == "s3":
            return
        self._filesystem.makedirs(self.path)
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
    draft = Draft(parent, contents)
    try:
        draft.write()
        yield draft
    finally:
        if files.scheme(parent) != "s3":
            files.remove(files.sibling(parent, draft.path))


def _claim_objects(filesystem: Any, target: str, contents: dict[str, bytes]) -> bool:
    """S3 has no rename. A conditional write reserves the name, and another completes it."""
    *others, last = contents
    try:
        if others:
            filesystem.pipe_file(f"{target}/.claim", b"", mode="create")
        for name in others:
            filesystem.pipe_file(f"{target}/{name}", contents[name])
        filesystem.pipe_file(f"{target}/{last}", contents[last], mode="create")
    except FileExistsError:
        return False
    return True


def sync(path: files.PathLike) -> None:
    """Wait until a local file or folder is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
