"""Exporting a model for phones, and checking the graph against the model before anyone runs it."""

from typing import Any

import numpy as np
import onnxruntime

from mapfit.core.block import dense
from mapfit.core.errors import InputError
from mapfit.data.encoding import Encoding
from mapfit.data.rows import Coded, Rows
from mapfit.models import onnx_graph
from mapfit.models.model import Model
from mapfit.models.predictors import Linear, SupportVectors

MAX_WEIGHTS = 1 << 26
"""256 MB in float32. A phone is unlikely to load more."""
MARGIN = 1e-3
"""The most that a score may differ: this much, or this share of the score if that is more."""
LARGE_OFFSET = 3e4
"""A column whose mean is this many deviations from zero loses too much as float32."""
PROBES = 256


class ExportError(InputError):
    """The model has no faithful graph of a size that a phone can run."""


def export(model: Model) -> tuple[bytes, dict[str, Any]]:
    """The graph, and what a client must know to feed it."""
    encoding = model.encoding
    if (weights := _weights(model)) > MAX_WEIGHTS:
        raise ExportError(
            f"its graph would hold {weights:,} weights, above the limit of {MAX_WEIGHTS:,}"
        )
    is_far = (np.abs(encoding.mean) > LARGE_OFFSET * encoding.deviation) & (encoding.deviation > 0)
    offsets = np.where(is_far, encoding.mean, 0.0)
    feed, rows = _probes(model, offsets)
    for dtype in (np.float32, np.float64):
        with np.errstate(over="ignore"):
            graph = onnx_graph.build(model, offsets, dtype).SerializeToString()
        if (error := _disagreement(model, graph, feed, rows)) <= MARGIN:
            return graph, {
                "numbers": encoding.schema.numbers
                if encoding.schema.is_named
                else len(encoding.mean),
                "dates": encoding.schema.dates,
                "categories": encoding.schema.categories,
                "subtract": [[int(place), offsets[place]] for place in np.flatnonzero(is_far)],
                "index_base": encoding.index_base,
                "precision": np.dtype(dtype).name,
                "margin": MARGIN,
            }
    raise ExportError(
        f"its graph's scores differ from the model's by {error:.2g}, more than {MARGIN}"
    )


def _weights(model: Model) -> int:
    predictor, width = model.predictor, model.encoding.width
    if isinstance(predictor, Linear):
        return int(predictor.coef.size)
    pairs, vectors = len(predictor.bias), len(predictor.labels)
    scoring = width * pairs if predictor.kernel.name == "linear" else vectors * (width + pairs)
    return scoring + pairs * predictor.n_classes


def _probes(model: Model, offsets: np.ndarray) -> tuple[dict[str, np.ndarray], Rows]:
    """Rows like the training rows, some with missing and unknown values, in both models' forms."""
    encoding, random = model.encoding, np.random.default_rng(0)
    count, width = max(4, min(PROBES, (1 << 21) // encoding.width)), len(encoding.mean)
    numbers = encoding.mean + encoding.deviation * random.standard_normal((count, width))
    if isinstance(model.predictor, SupportVectors) and len(model.predictor.labels):
        # Far from every support vector an RBF score is only the bias, which would prove nothing.
        some = random.integers(len(model.predictor.labels), size=count // 2)
        numbers[1::2] = _raw(encoding, dense(model.predictor.vectors[some])[:, :width])
    with np.errstate(over="ignore"):
        sent = (numbers - offsets).astype(np.float32)
    sent[0, ::2] = np.nan
    columns = [
        Coded(
            random.integers(len(values) + 1, size=count),
            np.array([*values, "\N{REPLACEMENT CHARACTER}"], object),
        )
        for values in encoding.categories
    ]
    feed = {"numbers": sent} if width else {}
    if columns:
        feed["categories"] = np.column_stack([column.values[column.codes] for column in columns])
    return feed, Rows(sent + offsets, columns)


def _raw(encoding: Encoding, numbers: np.ndarray) -> np.ndarray:
    numbers = numbers if encoding.scale is None else numbers * encoding.scale
    return numbers if encoding.offset is None else numbers + encoding.offset


def _disagreement(model: Model, graph: bytes, feed: dict[str, np.ndarray], rows: Rows) -> float:
    """The largest difference in score, or infinity if a label differs away from the boundary."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    outputs, classes = session.run(None, feed), model.encoding.classes
    with np.errstate(all="ignore"):
        scores = model.scores(rows)
        unit = np.maximum(np.abs(scores), np.abs(scores).mean() if classes is None else 1.0) + 1e-30
        theirs = outputs[0][:, None] if classes is None else outputs[1]
        error = float(np.nan_to_num(np.abs(theirs - scores) / unit, nan=np.inf).max())
    if classes is None:
        return error
    is_clear = model.decide(theirs.astype(float)) == model.decide(scores)
    is_clear &= (np.abs(scores - model.cut) > MARGIN).all(axis=1)
    agree = outputs[0] == onnx_graph.labels(classes)[model.decide(scores)]
    return error if agree[is_clear].all() else np.inf
