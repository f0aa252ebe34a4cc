"""Checking a graph against its model before anyone runs it. Both get the same raw rows."""

import os

import numpy as np
import pyarrow as pa

from mapfit.core.block import dense
from mapfit.data.categories import canonical
from mapfit.data.rows import Categorical, Rows
from mapfit.data.text import BagOfWords
from mapfit.models.model import Model
from mapfit.models.onnx.graph import ExportError
from mapfit.models.onnx.inputs import Inputs
from mapfit.models.svm import SupportVectors

MARGIN = 1e-3
"""The most that a score may differ: this much, or this share of the score if that is more."""
PROBES = 256
"""The most test rows of each of the two kinds."""


class GraphCheck:
    """Test rows for a model's graph. Half have numbers from training, and half have random ones
    around the mean. Missing and unknown values are among them."""

    def __init__(self, model: Model, inputs: Inputs) -> None:
        encoding = model.encoding
        self._model = model
        self._random = np.random.default_rng(0)
        self._half = max(2, min(PROBES, (1 << 20) // max(encoding.width, encoding.base_width)))
        self._numbers = np.vstack([self._typical_numbers(), self._drawn_numbers()])
        count = len(self._numbers)

        self._strings: dict[str, np.ndarray] = {}
        columns = []
        for names, others in zip(encoding.categories, inputs.spellings, strict=True):
            spelt = np.array([*names, *others, "", "\N{REPLACEMENT CHARACTER}"], object)
            columns.append(self._random.choice(spelt, count))
        if columns:
            self._strings["categories"] = np.column_stack(columns)
        bags = []
        for place, vocabulary in enumerate(encoding.vocabularies):
            words = self._random.choice(np.append(vocabulary.words, ""), (count, 12))
            self._strings[f"words_{place}"] = words
            bags.append(BagOfWords.of(pa.array(map(" ".join, words))))
        categories = [Categorical(np.arange(count), column) for column in columns]
        rows = Rows(self._numbers, categories, bags)
        with np.errstate(all="ignore"):
            self.scores = dense(model.scores(rows))

    def error(self, graph: bytes, inputs: Inputs) -> float:
        """The largest difference in score, or infinity if a label differs far from a boundary."""
        model = self._model
        scores = self.scores
        outputs = _run(graph, inputs.of_numbers(self._numbers) | self._strings)
        has_labels = model.task in ("classify", "cluster")
        with np.errstate(all="ignore"):
            expected = model.decide(scores) if model.task == "regress" else scores
            actual = outputs[1 if has_labels else 0].astype(float)
            # Near zero a score is judged against 1, unless the usual scores are far from that.
            usual = 1.0 if model.task == "classify" else np.median(np.abs(expected[: self._half]))
            unit = np.maximum(np.abs(expected), min(usual, max(1.0, usual / 100))) + 1e-30
            errors = np.where(np.abs(expected) > 1e37, 0, np.abs(actual - expected) / unit)
        worst = float(np.nan_to_num(errors, nan=np.inf).max())
        if not has_labels:
            return worst
        nudges = MARGIN * unit * np.random.default_rng(0).choice([-1, 1], (8, *scores.shape))
        decided = model.decide(scores)
        is_clear = np.all(
            [model.decide(near) == decided for near in (actual, *(scores + nudges))], axis=0
        )
        agree = outputs[0] == output_labels(model, scores.shape[1])[decided]
        return worst if agree[is_clear].all() else np.inf

    def _typical_numbers(self) -> np.ndarray:
        encoding = self._model.encoding
        if encoding.examples is not None:
            return np.resize(encoding.examples, (self._half, len(encoding.mean))).astype(float)
        # A loaded model has no rows. Columns that rise together, as a start and an end do, are
        # those whose rounding matters most.
        numbers = encoding.mean + np.outer(np.linspace(-1.7, 1.7, self._half), encoding.deviation)
        return np.where(encoding.deviation > 100, np.round(numbers), numbers)

    def _drawn_numbers(self) -> np.ndarray:
        encoding = self._model.encoding
        predictor = self._model.predictor
        width = len(encoding.mean)
        noise = self._random.standard_normal((self._half, width))
        numbers = encoding.mean + encoding.deviation * noise
        if isinstance(predictor, SupportVectors) and len(predictor.beta) and not encoding.steps:
            # Far from every support vector an RBF score is only the bias, which proves nothing.
            chosen = self._random.integers(len(predictor.beta), size=self._half // 2)
            scaled = dense(predictor.vectors[chosen])[:, :width]
            scale = 1 if encoding.scaling.scale is None else encoding.scaling.scale
            offset = 0 if encoding.scaling.offset is None else encoding.scaling.offset
            numbers[1::2] = scaled * scale + offset
        numbers[0, ::2] = np.nan
        return np.asarray(numbers)


def output_labels(model: Model, count: int) -> np.ndarray:
    """The classes or clusters as the graph gives them: int64, or else text."""
    classes = np.arange(count) if model.encoding.classes is None else model.encoding.classes
    if classes.dtype.kind in "iuf" and classes.max() < 2**63:
        return classes.astype(np.int64)
    return np.array(
        [canonical(name) if isinstance(name, np.bool_) else str(name) for name in classes], object
    )


def _run(graph: bytes, feed: dict[str, np.ndarray]) -> list[np.ndarray]:
    # Its official builds report to Microsoft, unless this is set before they are loaded.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    try:
        session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        return list(session.run(None, feed))
    except Exception as error:
        raise ExportError(f"ONNX Runtime cannot run its graph: {str(error)[:200]}") from error
