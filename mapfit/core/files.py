"""URIs and the file systems behind them."""

import errno
import functools
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from mapfit.core.errors import InputError, quote, require

PathLike = str | os.PathLike[str]

URI = re.compile(r"(?is)([a-z][\w+.:-]*):(?:(//)([^/]*)|(?=/))(.*)")
"""A scheme, perhaps two slashes and a host, and a path. Hadoop writes hdfs:/path for hdfs:///path."""
S3_SCHEMES = ("s3", "s3a", "s3n")
DBFS_MOUNT = "/dbfs"


def scheme(uri: str) -> str:
    """The kind of file system: "file" for a local path, and "s3" for each of S3's schemes."""
    name = parts[1].lower() if (parts := URI.match(uri)) else "file"
    return "s3" if name in S3_SCHEMES else name


def absolute(location: PathLike) -> str:
    """A URI, or for a local file its absolute path: a name that does not depend on the process.

    Nothing that starts like a URI is taken for a relative path.
    """
    uri = os.fspath(location)
    if not (parts := URI.match(uri)):
        name, colon, _ = uri.partition(":")
        if colon and name.lower() in ("file", "hdfs", "dbfs", *S3_SCHEMES):
            raise InputError(f"{uri}: write {name}:// for a URI, or ./{uri} for a local file")
        return os.path.abspath(os.path.expanduser(uri))
    name = parts[1].lower()
    host = parts[3] or ""
    path = parts[4]
    if name == "file":
        if host.lower() not in ("", "localhost"):
            raise InputError(f"{uri}: write a local file as file:///FULL/PATH, or as a plain path")
        return os.path.abspath(path or "/")
    if name == "dbfs" and not host:
        if not os.path.isdir(DBFS_MOUNT):
            raise InputError(
                f"{uri}: DBFS is reached through its mount {DBFS_MOUNT}, which this machine lacks"
            )
        return os.path.abspath(DBFS_MOUNT + path)
    if name in S3_SCHEMES:
        if not (key := f"{host}{path}".strip("/")):
            raise InputError(f"{uri}: name a bucket")
        return f"{'s3a' if name == 's3n' else name}://{key}"  # Hadoop 3 has only s3a.
    # pathlib drops the second slash, and HDFS allows no colon in a path, so this is host:port.
    if name == "hdfs" and not host and re.match(r"/[^/]+:\d+(/|$)", path):
        return absolute(f"hdfs:/{path}")
    return f"{name}://{host}{path.rstrip('/')}"


def locate(uri: str) -> tuple[Any, str]:
    """The fsspec file system of an absolute URI, and the path within it."""
    import fsspec

    match scheme(uri):
        case "file":
            return _local_disk(), uri
        case "hdfs":
            require("hdfs_native", "hdfs")
            from mapfit.core import hdfs

            authority, _, path = uri.partition("://")[2].partition("/")
            return hdfs.connect(authority, os.getpid()), f"/{path}"
        case "s3":
            require("s3fs", "s3")
            return fsspec.filesystem("s3", use_listings_cache=False), uri.partition("://")[2]
    try:
        filesystem, path = fsspec.core.url_to_fs(uri)
    except (ValueError, ImportError) as error:
        raise InputError(f"cannot open {quote(uri, 200)}: {error}") from error
    return filesystem, path


@functools.cache
def _local_disk() -> Any:
    import fsspec

    return fsspec.filesystem("file", auto_mkdir=False)


def sibling(uri: str, path: str) -> str:
    """The URI of another path on the same file system."""
    if scheme(uri) == "hdfs":
        return f"hdfs://{urlsplit(uri).netloc}{path}"
    return path if scheme(uri) == "file" else str(locate(uri)[0].unstrip_protocol(path))


def read(uri: str) -> bytes:
    filesystem, path = locate(uri)
    with filesystem.open(path, "rb") as file:
        return bytes(file.read())


@contextmanager
def writing_to(uri: str) -> Iterator[None]:
    """Name this place in the error if it is full. The system's own error for a write names none."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and error.filename is None:
            error.filename = uri
        raise


def write(uri: str, content: bytes | Iterable[bytes]) -> None:
    """Write a file atomically, since a retried task may be writing the same one."""
    filesystem, path = locate(uri)
    chunks = [content] if isinstance(content, bytes) else content
    draft = f"{os.path.dirname(path)}/.{os.path.basename(path)}.{os.urandom(6).hex()}"
    try:
        with writing_to(uri), filesystem.open(draft, "wb") as file:
            for chunk in chunks:
                file.write(chunk)
        if scheme(uri) == "hdfs":
            filesystem.mv(draft, path, overwrite=True)
        elif scheme(uri) == "file":
            os.replace(draft, path)
        else:
            filesystem.cp_file(draft, path)
    finally:
        with suppress(Exception):
            filesystem.rm_file(draft)


def output(location: PathLike) -> str:
    """The URI of a file that the user wants written, once it is clear that it can be."""
    uri = absolute(location)
    filesystem, path = locate(uri)
    if filesystem.isdir(path):
        raise InputError(f"{location} is a folder: name a file to write")
    if scheme(uri) != "file":
        return uri
    if not os.path.isdir(os.path.dirname(uri)):
        raise InputError(f"{location}: its folder does not exist")
    if os.path.exists(uri) and not os.path.isfile(uri):
        raise InputError(f"{location} is not a regular file: write to stdout instead")
    return os.path.realpath(uri)


def is_same(a: str, b: str) -> bool:
    return os.path.realpath(a) == os.path.realpath(b) if scheme(a) == "file" else a == b


def make_private(uri: str) -> None:
    """Make a folder that only this user may enter. S3 has no folders, and its own policies."""
    filesystem, path = locate(uri)
    if scheme(uri) == "file":
        os.makedirs(path, mode=0o700, exist_ok=True)
    elif scheme(uri) == "hdfs":
        filesystem.mkdir(os.path.dirname(path))
        filesystem.mkdir(path, permission=0o700)


def remove(uri: str) -> None:
    """Clean up a file or folder. A failure here must not hide the one that led to it."""
    with suppress(Exception):
        filesystem, path = locate(uri)
        filesystem.rm(path, recursive=True)
