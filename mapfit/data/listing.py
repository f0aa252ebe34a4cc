"""Finding the files of a data set: at a path, in a folder, by a glob or in a Delta table."""

import glob
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from mapfit.core import files
from mapfit.core.errors import InputError
from mapfit.data import delta
from mapfit.data.files import File, stamp_of

INCOMPLETE = "_INCOMPLETE"
"""A file of this name marks a folder whose parts are still being written."""
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def find(location: str) -> list[File]:
    """The data files at a path, folder or glob, in name order."""
    uri = files.absolute(location)
    filesystem, path = files.locate(uri)
    try:
        filesystem.info(path)
        matches = [path]
        root = path
    except (FileNotFoundError, NotADirectoryError):
        matches = sorted(filesystem.glob(path)) if glob.has_magic(path) else []
        matches = [match for match in matches if not _is_hidden(posixpath.basename(match))]
        if not matches:
            raise InputError(f"{location}: no such file or folder") from None
        root = posixpath.dirname(path[: min(map(path.find, set("*?[") & set(path)))])
    folders = _Folders(uri)
    found = []
    for match in matches:
        for file_path, info in folders.walk(match):
            file_uri = files.sibling(uri, file_path)
            name = location if file_path == path else file_uri
            file = File(file_uri, info["size"], stamp_of(info), name)
            if table := folders.delta_table(posixpath.dirname(file_path)):
                found += table.live(file, file_path)
            else:
                found.append(replace(file, partition=_partition(file_path[len(root) :])))
    for table in folders.delta_tables():
        table.check_complete(matches, found)
    if not found:
        raise InputError(f"{location}: there are no data files here")
    return found


def _partition(relative_path: str) -> tuple[tuple[str, str | None], ...]:
    pairs = (folder.partition("=") for folder in relative_path.split("/")[:-1])
    return tuple(
        (unquote(key), None if value == HIVE_NULL else unquote(value))
        for key, is_set, value in pairs
        if is_set
    )


class _Folders:
    """Walks a file system, and knows which folders belong to a table format.

    Such a table keeps the files that it has removed, so only its log can tell which are data.
    """

    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._filesystem = files.locate(uri)[0]
        self._listed: dict[str, set[str]] = {}
        self._tables: dict[str, delta.Table | None] = {}

    def walk(self, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
        info = self._filesystem.info(path)
        if info["type"] == "other":
            raise InputError(
                f"{path}: not a regular file. Save a pipe's output first, as it is read twice"
            )
        if info["type"] != "directory":
            yield path, info
            return
        path = path.rstrip("/") or "/"
        listing = self._filesystem.ls(path, detail=True)
        children = {entry["name"].rstrip("/"): entry for entry in listing}
        children.pop(path, None)
        self._listed[path] = set(map(posixpath.basename, children))
        if INCOMPLETE in self._listed[path]:
            raise InputError(f"{path}: mapfit shard did not finish writing this folder")
        self.delta_table(path)
        for child, entry in sorted(children.items()):
            if _is_hidden(posixpath.basename(child)):
                continue
            if entry["type"] == "file" and not entry.get("islink"):
                yield child, entry
            else:
                yield from self.walk(child)

    def delta_tables(self) -> set[delta.Table]:
        return {table for table in self._tables.values() if table}

    def delta_table(self, folder: str) -> delta.Table | None:
        """The Delta table that a folder is, or lies in. Other table formats are refused."""
        if folder not in self._tables:
            parent = posixpath.dirname(folder)
            if kind := self._other_format(folder):
                raise InputError(
                    f"{folder} is an Apache {kind} table, which mapfit cannot read. Its folder also"
                    " holds removed rows: load it in Spark and pass the data frame, or export"
                    " it as Parquet"
                )
            if self._has(folder, "_delta_log"):
                self._tables[folder] = delta.Table(files.sibling(self._uri, folder), folder)
            else:
                self._tables[folder] = (
                    self.delta_table(parent) if parent not in ("", folder) else None
                )
        return self._tables[folder]

    def _other_format(self, folder: str) -> str | None:
        if self._has(folder, ".hoodie"):
            return "Hudi"
        if self._has(folder, "metadata") and not self._has(folder, "_delta_log"):
            with suppress(OSError):
                names = self._filesystem.ls(posixpath.join(folder, "metadata"), detail=False)
                if any(name.endswith((".metadata.json", ".metadata.json.gz")) for name in names):
                    return "Iceberg"
        return None

    def _has(self, folder: str, name: str) -> bool:
        if folder in self._listed:
            return name in self._listed[folder]
        return bool(self._filesystem.exists(posixpath.join(folder, name)))


def _is_hidden(name: str) -> bool:
    """Markers and checksums, such as _SUCCESS and .part-0.crc, as Hadoop tells them from data."""
    return (
        name.startswith(".") or name.endswith(".crc") or (name.startswith("_") and "=" not in name)
    )
