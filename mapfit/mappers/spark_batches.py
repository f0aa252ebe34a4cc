"""Predicting on the Arrow batches that Spark hands to a function."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from mapfit.core import threads
from mapfit.core.block import dense
from mapfit.data.table import Batch
from mapfit.data.values import EXACT_IN_FLOAT
from mapfit.models.model import Model
from mapfit.models.svm import SupportVectors


def prediction_type(model: Model) -> str:
    """In Spark's terms. Numeric classes are doubles, as in MLlib, unless that would merge them."""
    classes = model.encoding.classes
    if classes is None or classes.dtype.kind == "f":
        return "double"
    if classes.dtype.kind == "b":
        return "boolean"
    if classes.dtype.kind not in "iu" or classes.max() >= 2**63:
        return "string"
    return "double" if np.abs(classes).max() < EXACT_IN_FLOAT else "bigint"


def predict_batches(
    model: Model, places: list[int], batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Each batch with three more columns: predictions, raw scores and probabilities.

    `places` are the positions of the model's columns, or of the one that holds vectors.
    """
    trained = model.encoding.schema
    vector = None if trained.is_named else "features"
    schema = dataclasses.replace(trained, vector=vector, label=None, weight=None, order=None)
    names = schema.features or ["features"]
    spark_type = prediction_type(model)
    kind = pa.int64() if spark_type == "bigint" else pa.type_for_alias(spark_type)
    for batch in filter(len, batches):
        columns = dict(zip(names, batch.select(places).columns, strict=True))
        rows = Batch(columns, len(batch), lambda _: "the data frame").rows(schema)
        with threads.limited(1):
            scores = dense(model.scores(rows))
        predictions = (
            np.zeros(len(rows)) if model.task == "transform" else model.predictions(scores)
        )
        raw = scores * [-1, 1] if scores.shape[1] == 1 and model.task == "classify" else scores
        if scores.shape[1] > 1 and isinstance(model.predictor, SupportVectors):
            raw = model.predictor.votes(scores)
        probabilities = model.proba(scores) if model.has_proba else np.zeros((len(rows), 0))
        yield pa.RecordBatch.from_arrays(
            [*batch.columns, pa.array(predictions).cast(kind), _lists(raw), _lists(probabilities)],
            [*batch.schema.names, "prediction", "raw", "probabilities"],
        )


def _lists(matrix: np.ndarray) -> pa.ListArray:
    starts = matrix.shape[1] * np.arange(len(matrix) + 1, dtype=np.int32)
    return pa.ListArray.from_arrays(starts, matrix.astype(float).ravel())
