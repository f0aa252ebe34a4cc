"""Predicting on the pandas frames that Spark hands to a function."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from mapfit.core import threads
from mapfit.core.block import dense
from mapfit.data.table import notation_of, to_rows
from mapfit.models.model import Model
from mapfit.models.predictors import SupportVectors

SPARK_VECTOR = {
    "type": pa.int8(),
    "size": pa.int32(),
    "indices": pa.list_(pa.int32()),
    "values": pa.list_(pa.float64()),
}


def predict_frames(model: Model, frames: Iterator[Any]) -> Iterator[Any]:
    """Each frame holds the model's columns in order, or one list, or the four parts of a vector."""
    import pandas as pd

    trained = model.encoding.schema
    schema = dataclasses.replace(
        trained,
        vector=None if trained.is_named else "features",
        label=None,
        weight=None,
        order=None,
    )
    for frame in frames:
        parts = [frame[name] for name in frame.columns]
        if schema.is_named or len(parts) == 1:
            columns = dict(
                zip(
                    schema.features or ["features"],
                    map(pa.array, parts),
                    strict=True,
                )
            )
        else:
            fields = [
                pa.array(part, kind)
                for part, kind in zip(parts, SPARK_VECTOR.values(), strict=True)
            ]
            columns = {
                "features": pa.StructArray.from_arrays(
                    fields, list(SPARK_VECTOR), mask=fields[0].is_null()
                )
            }
        rows = to_rows(
            columns,
            len(frame),
            schema,
            notation_of(pa.table(columns), None),
            lambda _: "the data frame",
        )
        with threads.limited(1):
            scores = dense(model.scores(rows))
        predictions = (
            np.zeros(len(frame)) if model.task == "transform" else model.predictions(scores)
        )
        raw = scores * [-1, 1] if scores.shape[1] == 1 and model.task == "classify" else scores
        if scores.shape[1] > 1 and isinstance(model.predictor, SupportVectors):
            raw = model.predictor.votes(scores).astype(float)
        chances = model.chances(scores) if model.has_chances else np.zeros((len(frame), 0))
        predictions = predictions.astype(float) if predictions.dtype.kind in "iu" else predictions
        yield pd.DataFrame({"prediction": predictions, "raw": list(raw), "chances": list(chances)})
