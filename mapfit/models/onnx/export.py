"""Exporting a model for phones: the simplest graph that gives the model's answers."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from mapfit.models.model import Model
from mapfit.models.onnx.check import MARGIN, GraphCheck, output_labels
from mapfit.models.onnx.features import Features
from mapfit.models.onnx.graph import FLOAT, INT64, STRING, ExportError, Graph
from mapfit.models.onnx.inputs import INSTRUCTIONS, Inputs

MAX_WEIGHTS = 1 << 26
"""256 MB in float32. A phone is unlikely to load more."""


def export(model: Model) -> tuple[bytes, dict[str, Any]]:
    """The graph, and what a client must know to feed it."""
    encoding = model.encoding
    if any(words.mode == "hashing" for words in encoding.vocabularies):
        raise ExportError("ONNX has no operator that hashes words: use --text-mode tfidf")
    if (weights := model.predictor.graph_weights(encoding.width)) > MAX_WEIGHTS:
        raise ExportError(
            f"its graph would hold {weights:,} weights, above the limit of {MAX_WEIGHTS:,}"
        )
    basic = Inputs.of(encoding, keeps_values=model.predictor.compares_float32)
    check = GraphCheck(model, basic)
    attempts: list[tuple[Any, Inputs]] = [(np.float32, basic), (np.float64, basic)]
    if len(encoding.mean):
        attempts.append((np.float64, replace(basic, has_remainders=True)))
    for dtype, inputs in attempts:
        about = inputs.described() | {"precision": np.dtype(dtype).name, "margin": MARGIN}
        with np.errstate(over="ignore"):
            graph = _graph(model, inputs, dtype, check.scores.shape[1])
        classes = None if encoding.classes is None else encoding.classes.tolist()
        entries = {"mapfit.onnx": json.dumps(about), "mapfit.classes": json.dumps(classes)}
        serialised = graph.finished(model.learner, entries | {"mapfit.instructions": INSTRUCTIONS})
        if (error := check.error(serialised, inputs)) <= MARGIN:
            return serialised, about
    raise ExportError(
        f"its graph's scores differ from the model's by {error:.2g}, more than {MARGIN}"
    )


def _graph(model: Model, inputs: Inputs, dtype: type[np.floating[Any]], count: int) -> Graph:
    """For a model of `count` scores. Its inputs and outputs are float32 whatever `dtype`."""
    graph = Graph(dtype)
    predictor = model.predictor
    scores = predictor.graph_scores(Features.of(graph, inputs, not predictor.compares_float32))
    if model.task == "regress":
        graph.output("prediction", graph.Reshape(predictor.graph_value(graph, scores), [-1]), FLOAT)
    elif model.task == "transform":
        graph.output("features", scores, FLOAT, count)
    else:
        proba = predictor.graph_proba(graph, scores, count) if model.has_proba else None
        ranks = predictor.graph_ranks(graph, scores, count)
        if model.threshold is not None:
            ranks = graph.Add(graph.Mul(proba, [0.0, 1.0]), [model.threshold, 0.0])
        labels = output_labels(model, count)
        label = graph.Gather(labels, graph.ArgMax(ranks, axis=1, keepdims=0))
        graph.output("label", label, STRING if labels.dtype == object else INT64)
        graph.output("scores", scores, FLOAT, count)
        if proba:
            graph.output("probabilities", proba, FLOAT, len(labels))
    return graph
