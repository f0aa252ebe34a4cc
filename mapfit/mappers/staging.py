"""Mappers that prepare files so that they can be cut into shards."""

import os

from mapfit.core import files
from mapfit.data.delimited import DelimitedPiece, Quoting
from mapfit.data.files import File


def decompress(task: tuple[File, str]) -> list[File]:
    """Decompress a file to a URI with the given prefix."""
    file, prefix = task
    # A second attempt at this task must not rewrite the copy that readers have seen.
    uri = f"{prefix}-{os.urandom(6).hex()}"
    files.write(uri, file.chunks(1 << 22))
    return [File.at(uri, file.name)]


def quoting(piece: DelimitedPiece) -> list[Quoting]:
    return [piece.quoting()]
