"""Mappers that prepare files so that they can be cut into shards."""

from mapfit.core import files
from mapfit.data.delimited import DelimitedPiece, Quoting
from mapfit.data.files import File


def decompress(task: tuple[File, str]) -> list[File]:
    """Decompress a file to the given URI."""
    file, uri = task
    files.write(uri, file.chunks(1 << 22))
    return [File.at(uri, file.name)]


def quoting(piece: DelimitedPiece) -> list[Quoting]:
    return [piece.quoting()]
