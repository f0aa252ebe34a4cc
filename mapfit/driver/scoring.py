"""Predicting and evaluating on any engine. Rows stream: only sums and finished text come back."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mapfit.core import files
from mapfit.core.block import stack
from mapfit.core.errors import InputError, quote
from mapfit.core.rounds import Round
from mapfit.data.columns import Columns
from mapfit.data.dataset import Dataset
from mapfit.data.rows import INDEXED
from mapfit.data.shard import Shard
from mapfit.data.writing import csv_header
from mapfit.driver.sharding import make_shards
from mapfit.engines import Session
from mapfit.mappers import scoring, survey
from mapfit.models.model import Model
from mapfit.reducers import add, concatenate


def prepare(
    session: Session,
    model: Model,
    data: Dataset,
    n_shards: int | None,
    labelled: bool,
    keep: Sequence[str] = (),
    order: str | None = None,
) -> tuple[Model, list[Shard]]:
    """The model as it is sent to the workers, and shards of the columns that it needs.

    Those are its features, its label if `labelled`, the columns to `keep` beside predictions, and
    a column to read as the rows' `order`.
    """
    model = dataclasses.replace(model, provenance=None)
    encoding = model.encoding
    columns = Columns(data, encoding.schema.features)
    # Only a hold-out makes a schema read an order column. Its share does not matter here.
    ordered = Columns(data.split(0.5, by=order)[0]) if order else columns
    schema = dataclasses.replace(ordered.for_model(encoding, labelled), keep=list(keep))
    if columns.is_libsvm and list(keep) not in ([], ["label"]):
        raise InputError(f"{data.name}: of LIBSVM text, only 'label' can be kept")
    shards = make_shards(session, columns, schema, n_shards)
    is_indexed = not data.through and (columns.is_libsvm or schema.vector == INDEXED)
    if is_indexed and encoding.index_base is None:
        finding = Round(survey.uses_index_zero, add)
        base = 0 if session.run(finding, shards, "finding the first index") else 1
        model = dataclasses.replace(model, encoding=dataclasses.replace(encoding, index_base=base))
    return model, shards


def evaluation(
    session: Session, model: Model, data: Dataset, n_shards: int | None = None
) -> scoring.Evaluation:
    """The sums behind the model's metrics on the labelled rows."""
    model, shards = prepare(session, model, data, n_shards, labelled=True)
    mapper = functools.partial(scoring.evaluate, model)
    total = session.run(Round(mapper, add), shards, "evaluating")
    classes = model.encoding.classes
    if total is None or not total.counts["rows"]:
        rows = "held-out row" if data.holdout else "row"
        raise InputError(f"{data.name}: there is no {rows} with a label to score")
    if total.counts["unseen_labels"] == total.counts["rows"] and classes is not None:
        raise InputError(
            f"{data.name}: no label is one of the model's classes, such as {quote(classes[0])}"
        )
    if not total.weight:
        raise InputError(f"{data.name}: all sample weights are zero")
    return total


def report(model: Model, total: scoring.Evaluation, beta: float = 1.0) -> dict[str, Any]:
    """All metrics, with what a constant guess would score."""
    metrics: dict[str, Any] = {"rows": total.counts["rows"]}
    if total.confusion:
        classes = np.asarray(model.encoding.classes).tolist()
        metrics |= total.confusion.report(classes, int(model.guess), beta)
        metrics["baseline"]["guess"] = classes[int(model.guess)]
    for part in (total.errors, total.ranking, total.distortion):
        metrics |= part.report() if part else {}
    if total.errors:
        metrics["baseline"]["guess"] = model.guess
    return metrics | {
        key: total.counts[key] for key in ("unlabelled", "imputed", "unseen", "unseen_labels")
    }


def scores(
    session: Session, model: Model, data: Dataset, n_shards: int | None = None
) -> np.ndarray:
    """Every row's scores, in the driver's memory."""
    model, shards = prepare(session, model, data, n_shards, labelled=False)
    mapper = functools.partial(scoring.scores, model)
    parts = session.run(Round(mapper, concatenate), shards, "predicting")
    if not parts:
        raise InputError(f"{data.name}: there are no rows")
    return stack(parts)


def predictions(
    session: Session,
    model: Model,
    data: Dataset,
    n_shards: int | None = None,
    with_proba: bool = False,
    keep: Sequence[str] = (),
) -> tuple[Counter[str], Iterator[bytes]]:
    """Counts of rows and of imputed and unseen values, and CSV with a line for each input row.

    All rows are predicted before the first byte is given, so bad input leaves no partial output.
    """
    outputs = model.as_encoding.feature_names if model.task == "transform" else ["prediction"]
    keep = list(dict.fromkeys(keep))
    names = [*keep, *outputs]
    if with_proba:
        model.require_proba()
        names += [f"probability_{name}" for name in np.asarray(model.encoding.classes)]
    if len(set(names)) < len(names):
        raise InputError("--keep names a column that the output has already")
    model, shards = prepare(session, model, data, n_shards, labelled=False, keep=keep)
    folder = session.folder()
    mapper = functools.partial(scoring.write_predictions, model, with_proba, folder)
    counts = session.run(Round(mapper, add), shards, "predicting")

    def text() -> Iterator[bytes]:
        yield csv_header(names)
        for shard in shards:
            filesystem, path = files.locate(f"{folder}/{shard.index}")
            with filesystem.open(path, "rb") as part:
                while chunk := part.read(1 << 22):
                    yield chunk

    return counts or Counter(), text()
