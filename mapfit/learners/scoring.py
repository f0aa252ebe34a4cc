"""Predicting and evaluating on any engine. Rows stream: only sums and finished text come back."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mapfit.core import files
from mapfit.core.errors import InputError, quote
from mapfit.core.rounds import Round
from mapfit.data.dataset import Dataset
from mapfit.data.rows import INDEXED
from mapfit.data.shard import Shard
from mapfit.data.writing import csv_rows
from mapfit.engines import Session
from mapfit.learners.sharding import make_shards
from mapfit.mappers import scoring, survey
from mapfit.models.model import Model
from mapfit.reducers import add, concatenate


def _prepare(
    session: Session,
    model: Model,
    data: Dataset,
    n_shards: int | None,
    labelled: bool,
    keep: Sequence[str] = (),
) -> tuple[Model, list[Shard]]:
    sources, encoding = data.open(), model.encoding
    schema = data.schema_like(sources, encoding.schema, len(encoding.mean), labelled)
    is_libsvm = not sources[0].columns and not data.memory
    if is_libsvm and list(keep) not in ([], ["label"]):
        raise InputError(f"{sources[0].name}: of LIBSVM text, only 'label' can be kept")
    shards = make_shards(
        session, sources, dataclasses.replace(schema, keep=list(keep)), n_shards, data.holdout
    )
    if (is_libsvm or schema.vector == INDEXED) and encoding.index_base is None:
        is_from_zero = session.run(
            Round(survey.uses_index_zero, add), shards, "finding the first index"
        )
        model = dataclasses.replace(
            model, encoding=dataclasses.replace(encoding, index_base=int(not is_from_zero))
        )
    return model, shards


def evaluate(
    session: Session, model: Model, data: Dataset, n_shards: int | None = None
) -> dict[str, Any]:
    """The model's metrics on the labelled rows, with what a constant guess would score."""
    model, shards = _prepare(session, model, data, n_shards, labelled=True)
    total = session.run(
        Round(functools.partial(scoring.evaluate, model), add), shards, "evaluating"
    )
    name, classes = ", ".join(data.locations) or "X", model.encoding.classes
    if total is None or not total.notes["rows"]:
        rows = "held-out row" if data.holdout else "row"
        raise InputError(f"{name}: there is no {rows} with a label to score")
    if total.notes["unseen_labels"] == total.notes["rows"] and classes is not None:
        raise InputError(
            f"{name}: no label is one of the model's classes, such as {quote(classes[0])}"
        )
    if not (
        total.errors.weight if total.errors else total.confusion and total.confusion.counts.any()
    ):
        raise InputError(f"{name}: all sample weights are zero")
    report: dict[str, Any] = {"rows": total.notes["rows"]}
    if total.errors:
        report |= total.errors.report()
    if total.confusion:
        report |= total.confusion.report(int(model.guess))
    if total.ranking:
        report |= total.ranking.report()
    report["baseline"]["guess"] = (
        model.guess if classes is None else classes.tolist()[int(model.guess)]
    )
    return report | {
        key: total.notes[key] for key in ("unlabelled", "imputed", "unseen", "unseen_labels")
    }


def scores(
    session: Session, model: Model, data: Dataset, n_shards: int | None = None
) -> np.ndarray:
    """Every row's scores, in the driver's memory."""
    model, shards = _prepare(session, model, data, n_shards, labelled=False)
    parts = session.run(
        Round(functools.partial(scoring.scores, model), concatenate), shards, "predicting"
    )
    if not parts:
        raise InputError(f"{', '.join(data.locations)}: there are no rows")
    return np.concatenate(parts)


def predictions(
    session: Session,
    model: Model,
    data: Dataset,
    n_shards: int | None = None,
    with_chances: bool = False,
    keep: Sequence[str] = (),
) -> tuple[Counter[str], Iterator[bytes]]:
    """Counts of rows and of imputed and unseen values, and CSV with a line for each input row.

    All rows are predicted before the first byte is given, so bad input leaves no partial output.
    """
    names = [*dict.fromkeys(keep), "prediction"]
    if with_chances:
        model.require_chances()
        names += [f"probability_{name}" for name in np.asarray(model.encoding.classes)]
    if len(set(names)) < len(names):
        raise InputError("--keep names a column that the output has already")
    model, shards = _prepare(
        session, model, data, n_shards, labelled=False, keep=list(dict.fromkeys(keep))
    )
    folder = session.folder()
    mapper = functools.partial(scoring.write_predictions, model, with_chances, folder)
    notes = session.run(Round(mapper, add), shards, "predicting")

    def text() -> Iterator[bytes]:
        yield csv_rows([pa.array([name]) for name in names])
        for shard in shards:
            filesystem, path = files.locate(f"{folder}/{shard.index}")
            with filesystem.open(path, "rb") as part:
                while chunk := part.read(1 << 22):
                    yield chunk

    return notes or Counter(), text()
