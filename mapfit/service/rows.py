"""A data set's rows in Arrow files, from which any few can be read without the others."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from mapfit.core.rounds import Round
from mapfit.core.sampling import HOLD_OUT, Fold
from mapfit.data.arrow_types import is_vector
from mapfit.data.columnar import Origin
from mapfit.data.columns import Columns
from mapfit.data.copying import Copier, joined
from mapfit.data.rows import Label, Rows, Schema
from mapfit.data.shard import Shard
from mapfit.data.table import Batch
from mapfit.data.writing import arrow_file
from mapfit.driver import sharding
from mapfit.engines import Session
from mapfit.mappers import survey
from mapfit.reducers import add, concatenate
from mapfit.service.home import write_durably
from mapfit.service.limits import MAX_HELD_OUT

TRAINING, HELD_OUT = "training", "held-out"


def copy(session: Session, columns: Columns, used: Schema, share: float, folder: Path) -> list[int]:
    """Copy the labelled rows. Returns the counts of training, held-out and unlabelled rows."""
    assert used.label is not None
    label = used.label if used.label.is_text else Label(used.label.column)
    names = [*used.features, label.column] if used.is_named else [label.column, used.vector]
    copier = Copier(columns, *columns.for_copying([name for name in names if name]))
    shards = sharding.make_shards(session, columns, Schema(), None)
    counts = session.run(Round(survey.count_rows, concatenate), shards, "counting rows") or []
    holdout = Fold(0.0, min(share, MAX_HELD_OUT / max(sum(counts), 1)), HOLD_OUT)
    labels = Schema(label=label, dates=used.dates, notation=used.notation)
    mapper = functools.partial(_copy, copier, labels, holdout, folder)
    written = session.run(Round(mapper, add), sharding.positioned(shards, counts), "copying") or []
    return [*written, sum(counts) - sum(written)]


def _copy(copier: Copier, labels: Schema, holdout: Fold, folder: Path, shard: Shard) -> list[int]:
    counts = [0, 0]
    first = shard.first
    for table in map(copier.finished, copier.tables(shard.pieces)):
        labelled = np.flatnonzero(_rows(table, labels).is_labelled())
        is_held = holdout.holds(first + labelled)
        for side, name in enumerate((TRAINING, HELD_OUT)):
            if part := table.take(labelled[is_held == side]):
                path = folder / name / f"{first:012}.arrow"
                write_durably(path, arrow_file(copier.finished(part)))
                counts[side] += len(part)
        first += len(table)
    return counts


def _rows(table: pa.Table | pa.RecordBatch, schema: Schema, origin: Origin | None = None) -> Rows:
    origin = origin or Origin.of(table.schema)
    columns = {name: table[name] for name in schema.wanted()}
    batch = Batch(columns, len(table), lambda _: "the data set", origin.notation, origin.is_text)
    return batch.rows(schema)


class Stored:
    """The rows of one folder, mapped into memory and numbered from 0."""

    def __init__(self, folder: Path) -> None:
        self.batches: list[pa.RecordBatch] = []
        for path in sorted(folder.glob("*.arrow")):
            with pa.memory_map(str(path)) as file:
                self.batches += pa.ipc.open_file(file).read_all().to_batches()
        self._starts = np.array([0, *itertools.accumulate(map(len, self.batches))])

    @property
    def names(self) -> list[str]:
        return list(self.batches[0].schema.names)

    @property
    def is_table(self) -> bool:
        return not any(is_vector(field.type) for field in self.batches[0].schema)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, schema: Schema, numbers: np.ndarray | None = None) -> Iterator[Rows]:
        """The rows that have these numbers, which must increase. By default, all."""
        numbers = np.arange(len(self)) if numbers is None else numbers
        groups = np.split(numbers, np.searchsorted(numbers, self._starts[1:-1]))
        wanted = list(schema.wanted())
        parts = [
            batch.select(wanted).take(group - start)
            for batch, start, group in zip(self.batches, self._starts, groups, strict=False)
            if len(group)
        ]
        # Small parts are joined first, to save the overhead of converting each. Vectors cannot be
        # joined, since each batch of them has its own width.
        if len(numbers) <= 1 << 16 and not schema.vector:
            parts = [joined(parts)]
        origin = Origin.of(self.batches[0].schema)
        return (_rows(part, schema, origin) for part in parts)
