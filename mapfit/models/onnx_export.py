"""Exporting a model for phones: the plainest graph that gives the model's answers."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import helper

from mapfit.models import onnx_graph
from mapfit.models.ensembles import Ensemble
from mapfit.models.model import Model
from mapfit.models.onnx_check import MARGIN, Check
from mapfit.models.onnx_features import ExportError
from mapfit.models.onnx_inputs import INSTRUCTIONS, Inputs
from mapfit.models.predictors import SupportVectors
from mapfit.models.trees import Trees

MAX_WEIGHTS = 1 << 26
"""256 MB in float32. A phone is unlikely to load more."""


def export(model: Model) -> tuple[bytes, dict[str, Any]]:
    """The graph, and what a client must know to feed it."""
    encoding = model.encoding
    if any(words.mode == "hashing" for words in encoding.vocabularies):
        raise ExportError("ONNX has no operator that hashes words: use --text-mode tfidf")
    if (weights := _weights(model.predictor, encoding.width)) > MAX_WEIGHTS:
        raise ExportError(
            f"its graph would hold {weights:,} weights, above the limit of {MAX_WEIGHTS:,}"
        )
    # Trees were grown on float32 values, so they need the very same ones.
    plain = Inputs.of(encoding, keeps_values=isinstance(model.predictor, Trees))
    check = Check(model, plain)
    attempts: list[tuple[Any, Inputs]] = [(np.float32, plain), (np.float64, plain)]
    attempts += [(np.float64, replace(plain, has_remainders=True))] * bool(len(encoding.mean))
    for dtype, inputs in attempts:
        about = inputs.described() | {"precision": np.dtype(dtype).name, "margin": MARGIN}
        with np.errstate(over="ignore"):
            graph = onnx_graph.build(model, inputs, dtype, check.scores.shape[1])
        classes = None if encoding.classes is None else encoding.classes.tolist()
        entries = {"mapfit.onnx": json.dumps(about), "mapfit.classes": json.dumps(classes)}
        helper.set_model_props(graph, entries | {"mapfit.instructions": INSTRUCTIONS})
        serialised = graph.SerializeToString()
        if (error := check.error(serialised, inputs)) <= MARGIN:
            return serialised, about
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
