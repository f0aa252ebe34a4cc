"""A data set's rows in Arrow files, from which any few can be read without the others."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from mapfit.core.folds import HOLD_OUT, Fold
from mapfit.core.rounds import Round
from mapfit.data.columns import Columns
from mapfit.data.rows import Label, Rows, Schema
from mapfit.data.shard import Shard
from mapfit.data.table import is_vector, to_rows
from mapfit.data.values import Notation
from mapfit.data.writing import arrow_file, to_table
from mapfit.engines import Session
from mapfit.learners import sharding
from mapfit.mappers import survey
from mapfit.reducers import add, concatenate
from mapfit.service.home import write_durably
from mapfit.service.limits import MAX_HELD_OUT

TRAINING, HELD_OUT = "training", "held-out"


def copy(session: Session, columns: Columns, used: Schema, share: float, folder: Path) -> list[int]:
    """Divide the labelled rows between two folders. Returns the rows in each, and those of none."""
    assert used.label is not None
    label = Label(used.label.column, is_text=used.label.is_text)
    numbers, words = list(used.numbers), [*used.categories, *used.texts]
    (words if label.is_text else numbers).append(label.column)
    schema = (
        Schema(numbers, words, dates=used.dates) if used.is_named else replace(used, label=label)
    )
    shards = sharding.make_shards(session, columns, schema, None)
    counts = session.run(Round(survey.count_rows, concatenate), shards, "counting rows") or []
    held = Fold(0.0, min(share, MAX_HELD_OUT / max(sum(counts), 1)), HOLD_OUT)
    mapper = functools.partial(_copy, label.column, set(words), held, folder)
    written = session.run(Round(mapper, add), sharding.positioned(shards, counts), "copying") or []
    return [*written, sum(counts) - sum(written)]


def _copy(label: str, words: set[str], held: Fold, folder: Path, shard: Shard) -> list[int]:
    counts = [0, 0]
    for rows in shard.rows():
        table, position = to_table(rows, shard.schema), np.asarray(rows.position)
        is_labelled, is_held = np.asarray(table[label].is_valid()), held.holds(position)
        for side, name in enumerate((TRAINING, HELD_OUT)):
            if part := table.filter(is_labelled & (is_held == side)):
                # As dictionaries they stay categories, whatever this part's own cells look like.
                columns = {
                    name: part[name].dictionary_encode() if name in words else part[name]
                    for name in part.column_names
                }
                path = folder / name / f"{position[0]:012}.arrow"
                write_durably(path, arrow_file(pa.table(columns)))
                counts[side] += len(part)
    return counts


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
        """The rows of some increasing numbers, or all."""
        numbers = np.arange(len(self)) if numbers is None else numbers
        groups = np.split(numbers, np.searchsorted(numbers, self._starts[1:-1]))
        wanted = list(schema.wanted())
        parts = [
            batch.select(wanted).take(group - start)
            for batch, start, group in zip(self.batches, self._starts, groups, strict=False)
            if len(group)
        ]
        # Few rows are converted together, as a call costs more than they do. Vectors cannot be,
        # since each batch of them has its own width.
        if len(numbers) <= 1 << 16 and not schema.vector:
            parts = [pa.Table.from_batches(parts)]
        for part in parts:
            columns = {name: part[name] for name in wanted}
            yield to_rows(columns, len(part), schema, Notation(), lambda _: "the data set")
