"""Delta Lake tables: which files are live, and the columns that only the log holds."""

import posixpath
from dataclasses import replace
from urllib.parse import unquote

import pyarrow as pa

from mapfit.core import files
from mapfit.core.errors import InputError, require
from mapfit.data import values
from mapfit.data.arrow_types import kind_of_type
from mapfit.data.files import File


class Table:
    """The latest version of the table at `uri`, which is `path` on its file system."""

    def __init__(self, uri: str, path: str) -> None:
        require("deltalake", "delta", f"{uri} is a Delta table")
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError

        self._uri = uri
        try:
            table = DeltaTable(uri)
            fields = pa.schema(table.schema().to_arrow())
            added = pa.table(table.get_add_actions(flatten=True))
        except (DeltaError, OSError) as error:
            cause = " ".join(str(error).split())
            raise InputError(f"{uri}: the Delta log cannot be read: {cause}") from error
        deleted = "deletion_vector.cardinality"
        if deleted in added.column_names and any(added[deleted].to_pylist()):
            raise InputError(
                f"{uri}: this Delta table has deletion vectors, so its files hold deleted rows. Run"
                " REORG TABLE ... APPLY (PURGE), or load it in Spark and pass the data frame"
            )
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            raise InputError(
                f"{uri}: this Delta table uses column mapping, so its files have other column"
                " names. Load it in Spark and pass the data frame"
            )
        self._kinds = tuple((field.name, kind_of_type(field.type)) for field in fields)
        partitions = {
            name: values.text(added[f"partition.{name}"]).to_pylist()
            for name in (table.metadata().partition_columns if len(added) else ())
        }
        # A file that was written before a column was added has nulls there.
        self._live = {
            posixpath.join(path, unquote(relative)): tuple(
                (name, partitions[name][row] if name in partitions else None)
                for name in fields.names
            )
            for row, relative in enumerate(added["path"].to_pylist() if len(added) else ())
        }
        self._path = path

    def live(self, file: File, path: str) -> list[File]:
        """The file with the table's other columns, or nothing if it is not part of the table."""
        if path not in self._live:
            return []
        return [replace(file, partition=self._live[path], declared_kinds=self._kinds)]

    def check_complete(self, asked: list[str], found: list[File]) -> None:
        """If the whole table was asked for, none of its files may be missing."""
        if not any(f"{self._path}/".startswith(f"{path.rstrip('/')}/") for path in asked):
            return
        uris = {file.uri for file in found}
        for path in self._live:
            if files.sibling(self._uri, path) not in uris:
                raise InputError(f"{self._uri}: the Delta log lists {path}, which is not there")
