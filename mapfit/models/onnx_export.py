"""Exporting a model for phones, and checking the graph against the model before anyone runs it."""

from typing import Any

import numpy as np
import onnxruntime
import pyarrow as pa

from mapfit.core.block import dense
from mapfit.data.rows import Coded, Rows
from mapfit.data.steps import Scaling
from mapfit.data.text import WORD, Bag
from mapfit.models import onnx_graph
from mapfit.models.ensembles import Ensemble
from mapfit.models.model import Model
from mapfit.models.onnx_features import ExportError
from mapfit.models.predictors import SupportVectors
from mapfit.models.trees import Trees

MAX_WEIGHTS = 1 << 26
"""256 MB in float32. A phone is unlikely to load more."""
MARGIN = 1e-3
"""The most that a score may differ: this much, or this share of the score if that is more."""
LARGE_OFFSET = 3e4
"""A column whose mean is this many deviations from zero loses too much as float32."""
PROBES = 256


def export(model: Model) -> tuple[bytes, dict[str, Any]]:
    """The graph, and what a client must know to feed it."""
    encoding = model.encoding
    if any(words.mode == "hashing" for words in encoding.vocabularies):
        raise ExportError("ONNX has no operator that hashes words: use --text-mode tfidf")
    if (weights := _weights(model.predictor, encoding.width)) > MAX_WEIGHTS:
        raise ExportError(
            f"its graph would hold {weights:,} weights, above the limit of {MAX_WEIGHTS:,}"
        )
    is_far = (np.abs(encoding.mean) > LARGE_OFFSET * encoding.deviation) & (encoding.deviation > 0)
    is_far &= not isinstance(model.predictor, Trees)  # They were grown on float32 values.
    offsets = np.where(is_far, encoding.mean, 0.0)
    feed, rows = _probes(model, offsets)
    with np.errstate(all="ignore"):
        scores = dense(model.scores(rows))
    for dtype in (np.float32, np.float64):
        with np.errstate(over="ignore"):
            graph = onnx_graph.build(model, offsets, dtype, scores.shape[1]).SerializeToString()
        if (error := _disagreement(model, graph, feed, scores)) <= MARGIN:
            return graph, {
                "numbers": encoding.schema.numbers
                if encoding.schema.is_named
                else len(encoding.mean),
                "dates": encoding.schema.dates,
                "categories": encoding.schema.categories,
                "texts": encoding.schema.texts,
                "word": WORD,
                "subtract": [[int(place), offsets[place]] for place in np.flatnonzero(is_far)],
                "index_base": encoding.index_base,
                "precision": np.dtype(dtype).name,
                "margin": MARGIN,
            }
    raise ExportError(
        f"its graph's scores differ from the model's by {error:.2g}, more than {MARGIN}"
    )


def _weights(svm: Any, width: int) -> int:
    """A graph holds support vectors densely. Other models are as large as they are in memory."""
    if isinstance(svm, Ensemble):
        return sum(_weights(member.predictor, width) for member in svm.members if member.predictor)
    svm = getattr(svm, "estimator", svm)
    if not isinstance(svm, SupportVectors):
        return sum(array.size for array in vars(svm).values() if isinstance(array, np.ndarray))
    pairs, vectors = len(svm.bias), len(svm.beta)
    return pairs * svm.n_classes + (
        width * pairs if svm.kernel.name == "linear" else vectors * (width + pairs)
    )


def _probes(model: Model, offsets: np.ndarray) -> tuple[dict[str, np.ndarray], Rows]:
    """Rows like the training rows, some with missing and unknown values, in both models' forms."""
    encoding, random = model.encoding, np.random.default_rng(0)
    count, width = (
        max(4, min(PROBES, (1 << 21) // max(encoding.width, encoding.base_width))),
        len(encoding.mean),
    )
    numbers = encoding.mean + encoding.deviation * random.standard_normal((count, width))
    if (
        isinstance(model.predictor, SupportVectors)
        and len(model.predictor.beta)
        and not encoding.steps
    ):
        # Far from every support vector an RBF score is only the bias, which would prove nothing.
        some = random.integers(len(model.predictor.beta), size=count // 2)
        numbers[1::2] = _raw(encoding.scaling, dense(model.predictor.vectors[some])[:, :width])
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
    bags = []
    for place, words in enumerate(encoding.vocabularies):
        feed[f"words_{place}"] = some = random.choice(np.append(words.words, ""), (count, 12))
        bags.append(Bag.of(pa.array(map(" ".join, some))))
    return feed, Rows(sent + offsets, columns, bags)


def _raw(scaling: Scaling, numbers: np.ndarray) -> np.ndarray:
    numbers = numbers if scaling.scale is None else numbers * scaling.scale
    return numbers if scaling.offset is None else numbers + scaling.offset


def _disagreement(
    model: Model, graph: bytes, feed: dict[str, np.ndarray], scores: np.ndarray
) -> float:
    """The largest difference in score, or infinity if a label differs away from the boundary."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    try:
        outputs = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"]).run(
            None, feed
        )
    except Exception as error:
        raise ExportError(f"ONNX Runtime cannot run its graph: {str(error)[:200]}") from error
    has_labels = model.task in ("classify", "cluster")
    with np.errstate(all="ignore"):
        ours = model.decide(scores) if model.task == "regress" else scores
        theirs = outputs[has_labels].astype(float)
        unit = (
            np.maximum(np.abs(ours), 1.0 if model.task == "classify" else np.median(np.abs(ours)))
            + 1e-30
        )
        errors = np.where(np.abs(ours) > 1e37, 0, np.abs(theirs - ours) / unit)
    worst = float(np.nan_to_num(errors, nan=np.inf).max())
    if not has_labels:
        return worst
    nudges = MARGIN * unit * np.random.default_rng(0).choice([-1, 1], (8, *scores.shape))
    decided = model.decide(scores)
    is_clear = np.all(
        [model.decide(near) == decided for near in (theirs, *(scores + nudges))], axis=0
    )
    agree = outputs[0] == onnx_graph.labels(model, scores.shape[1])[decided]
    return worst if agree[is_clear].all() else np.inf
