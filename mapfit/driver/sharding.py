"""From sources to shards: staging what cannot be cut, and drawing the hold-out."""

import dataclasses
import itertools
import weakref
from collections.abc import Iterable

import numpy as np

from mapfit.core.errors import InputError, quote
from mapfit.core.rounds import Round
from mapfit.core.sampling import HOLD_OUT, Fold
from mapfit.core.threads import parallel_map
from mapfit.data import delimited
from mapfit.data.cache import Owner
from mapfit.data.columns import Columns
from mapfit.data.dataset import Holdout
from mapfit.data.rows import Piece, Schema
from mapfit.data.shard import HoldoutSide, Shard, group
from mapfit.data.sources import (
    TEXT_BYTES,
    ColumnarSource,
    Source,
    StagedPiece,
    TextSource,
    even_part,
)
from mapfit.engines import Session
from mapfit.mappers import staging, survey
from mapfit.reducers import add, concatenate

SMALL_BYTES = 1 << 20
"""Less than this is not worth a task of its own."""
SHARD_BYTES = 1 << 28
PIECE_BYTES = 1 << 26


def default_count(size: int, slots: int) -> int:
    """One shard for each slot. Small data gets fewer, and large data a multiple of the slots."""
    if size < slots * SMALL_BYTES:
        return max(1, size // SMALL_BYTES)
    return slots << (-(-size // (slots * SHARD_BYTES)) - 1).bit_length()


def make_shards(
    session: Session, columns: Columns, schema: Schema, count: int | None, positions: bool = False
) -> list[Shard]:
    """Cut the data into `count` shards of rows that are not yet encoded.

    A shard's `first` position is set if the data has a hold-out or cells, or with `positions`.
    """
    sources = columns.sources
    holdout = columns.data.holdout
    for source in sources:
        if isinstance(source, TextSource | ColumnarSource):
            session.workers.check_reach(source.file.uri)
    total = sum(source.size for source in sources)
    wanted = count or default_count(total, session.workers.slots)
    size = even_part(-(-total // wanted), PIECE_BYTES)
    largest_whole = min(size, TEXT_BYTES) if count or len(sources) < wanted else TEXT_BYTES
    sources = _decompressed(session, sources, largest_whole)
    size = even_part(-(-sum(source.size for source in sources) // wanted), PIECE_BYTES)
    cuts = [source.cut(size, finely=False) for source in sources]
    fewest = count or min(wanted, session.workers.slots)
    if sum(map(len, cuts)) < fewest:
        cuts = [source.cut(-(-total // fewest), finely=True) for source in sources]
    pieces = _align(session, [list(cut) for cut in cuts])
    if pieces[0].key is not None:
        description = repr((schema, [piece.key for piece in pieces]))
        owner = session.owners.shared("decoded", description.encode())
    elif session.workers.in_process:
        owner = session.owners.private()
    else:
        owner, pieces = _staged(session, sources[0], pieces, schema)
    shards = group(pieces, count or min(wanted, len(pieces)), schema)
    shards = [dataclasses.replace(shard, rows_owner=owner) for shard in shards]
    shards = _with_holdout(session, shards, holdout) if holdout else shards
    if (positions or columns.data.cells) and not holdout:
        shards = counted(session, shards)
    return [
        dataclasses.replace(shard, cells=columns.data.cells, through=columns.data.through)
        for shard in shards
    ]


def positioned(shards: list[Shard], counts: Iterable[int]) -> list[Shard]:
    """The shards with their positions, given how many rows each has."""
    firsts = itertools.accumulate(counts, initial=0)
    return [
        dataclasses.replace(shard, first=first)
        for shard, first in zip(shards, firsts, strict=False)
    ]


def counted(session: Session, shards: list[Shard]) -> list[Shard]:
    """The shards with their positions, which takes a round."""
    key = tuple(tuple(piece.key for piece in shard.pieces) for shard in shards)
    if any(None in keys for keys in key):  # Rows in memory need no round.
        return positioned(shards, (sum(len(rows) for rows in shard.rows()) for shard in shards))
    if key not in session.staged:
        counting = Round(survey.count_rows, concatenate)
        session.staged[key] = session.run(counting, shards, "counting rows")
    return positioned(shards, session.staged[key])


def _staged(
    session: Session, source: Source, pieces: list[Piece], schema: Schema
) -> tuple[Owner, list[Piece]]:
    """Rows in memory, written once to where the workers can read them, and their cache's owner.

    The files are removed when neither the source nor a shard refers to that owner any more.
    """
    key = (id(source), repr(schema), len(pieces))
    if key not in session.staged:
        folder = session.folder()
        written = parallel_map(
            lambda i: StagedPiece.of(pieces[i], schema, f"{folder}/{i}"), range(len(pieces))
        )
        owner = session.owners.private()
        session.remove_with(owner, folder)
        session.staged[key] = owner, written
        weakref.finalize(source, session.staged.pop, key, None)
    owner, written = session.staged[key]
    return owner, list(written)


def _decompressed(session: Session, sources: list[Source], size: int) -> list[Source]:
    """Decompress, once, each file that is too large to be one piece."""
    large = [
        s.file for s in sources if isinstance(s, TextSource) and s.file.codec and s.size > size
    ]
    if missing := [file for file in dict.fromkeys(large) if file not in session.staged]:
        folder = session.folder()
        tasks = [(file, f"{folder}/{number}") for number, file in enumerate(missing)]
        copies = session.run(Round(staging.decompress, concatenate), tasks, "decompressing") or []
        for file, copy in zip(missing, copies, strict=True):
            session.staged[file] = dataclasses.replace(copy, partition=file.partition)

    def with_copy(source: Source) -> Source:
        if isinstance(source, TextSource) and (copy := session.staged.get(source.file)):
            return dataclasses.replace(source, file=copy, size=copy.size)
        return source

    return [with_copy(source) for source in sources]


def _align(session: Session, cuts: list[list[Piece]]) -> list[Piece]:
    """All the pieces, with no cut inside a quoted field."""
    quoted = {}
    for number, cut in enumerate(cuts):
        text = [piece for piece in cut if isinstance(piece, delimited.DelimitedPiece)]
        if len(may_quote := [piece for piece in text if piece.header.dialect.quote]) > 1:
            quoted[number] = may_quote
    if unseen := [piece for cut in quoted.values() for piece in cut if piece not in session.staged]:
        quotings = session.run(Round(staging.quoting, concatenate), unseen, "finding records") or []
        session.staged.update(zip(unseen, quotings, strict=True))
    for number, pieces in quoted.items():
        cuts[number] = list(delimited.align(pieces, [session.staged[piece] for piece in pieces]))
    return [piece for cut in cuts for piece in cut]


def _with_holdout(session: Session, shards: list[Shard], holdout: Holdout) -> list[Shard]:
    shards = counted(session, shards)
    if holdout.by is None:
        fold = Fold(0.0, holdout.fraction, HOLD_OUT + holdout.seed)
        side = HoldoutSide(holdout.is_test, fold=fold)
    else:
        key = (repr(shards[0].schema), *(piece.key for shard in shards for piece in shard.pieces))
        if key not in session.staged or None in key:
            round = Round(survey.sample_order, add)
            session.staged[key] = session.run(round, shards, "finding the latest rows")
        sample = session.staged[key]
        values, ties = np.unique(sample.values if sample else [], return_counts=True)
        if len(values) < 2:
            raise InputError(
                f"--split-by needs at least two different values in {quote(holdout.by)}"
            )
        # Rows with equal values stay on one side, so take the cut that comes nearest.
        later = 1 - np.cumsum(ties)[:-1] / np.sum(ties)
        cut = float(values[np.abs(later - holdout.fraction).argmin()])
        side = HoldoutSide(holdout.is_test, cut=cut)
    return [dataclasses.replace(shard, side=side) for shard in shards]
