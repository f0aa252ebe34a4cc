"""Applying a fitted model to a shard."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mapfit.core import files
from mapfit.core.rounds import fold
from mapfit.data.rows import Rows
from mapfit.data.shard import Shard
from mapfit.data.writing import csv_rows
from mapfit.metrics.classification import Confusion, Ranking
from mapfit.metrics.regression import Errors
from mapfit.models.model import Model
from mapfit.reducers import add


@dataclass(frozen=True)
class Evaluation:
    notes: Counter[str]
    """Counts of "rows", and of what was "unlabelled", "imputed", "unseen" or an "unseen_labels"."""
    errors: Errors | None = None
    confusion: Confusion | None = None
    ranking: Ranking | None = None


def evaluate(model: Model, shard: Shard) -> Evaluation | None:
    return fold(add, (_evaluate(model, rows) for rows in shard.rows()))


def _evaluate(model: Model, everything: Rows) -> Evaluation:
    rows, classes = everything.labelled(), model.encoding.classes
    notes = Counter(rows=len(rows), unlabelled=len(everything) - len(rows))
    if not len(rows):
        return Evaluation(notes)
    scores, y = model.scores(rows, notes), model.encoding.targets(rows)
    weight, predicted = (
        np.ones(len(rows)) if rows.weight is None else rows.weight,
        model.decide(scores),
    )
    if classes is None:
        return Evaluation(notes, errors=Errors.of(y, predicted, weight, model.guess))
    notes["unseen_labels"] = int(np.count_nonzero(y < 0))
    chances = model.chances(scores) if model.has_chances else None
    return Evaluation(
        notes,
        confusion=Confusion.of(y, predicted, weight, len(classes), chances),
        ranking=Ranking.of(y, scores[:, 0], weight) if len(classes) == 2 else None,
    )


def scores(model: Model, shard: Shard) -> list[np.ndarray]:
    return [model.scores(rows) for rows in shard.rows()]


def write_predictions(model: Model, with_chances: bool, folder: str, shard: Shard) -> Counter[str]:
    """Write CSV lines to the file `folder`/INDEX, and count rows and imputed and unseen values."""
    notes: Counter[str] = Counter()

    def lines() -> Iterator[bytes]:
        for rows in shard.rows():
            notes["rows"] += len(rows)
            found = model.scores(rows, notes)
            columns = [
                *rows.kept.values(),
                model.predictions(found),
                *(model.chances(found).T if with_chances else ()),
            ]
            yield csv_rows([pa.array(column) for column in columns])

    files.write(f"{folder}/{shard.index}", lines())
    return notes
