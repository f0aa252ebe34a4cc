"""A model as an ONNX graph that takes raw values. docs/models.md names its tensors."""

import functools
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from mapfit.core.block import dense
from mapfit.data.categories import canonical
from mapfit.models.ensembles import Ensemble, Member
from mapfit.models.foreign import Foreign
from mapfit.models.model import Model
from mapfit.models.onnx_features import IR_VERSION, OPSETS, ExportError, Features, Graph
from mapfit.models.onnx_inputs import Inputs
from mapfit.models.onnx_members import foreign_scores, tree_scores
from mapfit.models.predictors import (
    Centroids,
    Gaussians,
    Linear,
    Multinomials,
    Network,
    Predictor,
    Shares,
    SupportVectors,
    Transformation,
)
from mapfit.models.ratings import Factors
from mapfit.models.trees import Trees

OPERATORS = {"relu": "Relu", "tanh": "Tanh", "logistic": "Sigmoid", "identity": "Identity"}


def build(
    model: Model, inputs: Inputs, dtype: type[np.floating[Any]], count: int
) -> onnx.ModelProto:
    """There are `count` scores. Inputs and outputs are float32 whatever `dtype`."""
    graph, predictor = Graph(dtype), model.predictor
    scores = _scores(Features.of(graph, inputs, not isinstance(predictor, Trees)), predictor)
    if model.task == "regress":
        graph.output(
            "prediction", graph.Reshape(_value(graph, predictor, scores), [-1]), TensorProto.FLOAT
        )
    elif model.task == "transform":
        graph.output("features", scores, TensorProto.FLOAT, count)
    else:
        chances = _chances(graph, predictor, scores, count) if model.has_chances else None
        ranks = _ranks(graph, predictor, scores, count)
        if model.threshold is not None:
            ranks = graph.Add(graph.Mul(chances, [0.0, 1.0]), [model.threshold, 0.0])
        names = labels(model, count)
        kind = TensorProto.STRING if names.dtype == object else TensorProto.INT64
        graph.output("label", graph.Gather(names, graph.ArgMax(ranks, axis=1, keepdims=0)), kind)
        graph.output("scores", scores, TensorProto.FLOAT, count)
        if chances:
            graph.output("probabilities", chances, TensorProto.FLOAT, len(names))
    return helper.make_model(
        helper.make_graph(graph.nodes, model.learner, graph.inputs, graph.outputs, graph.constants),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid(domain, version) for domain, version in OPSETS.items()],
        producer_name="mapfit",
    )


def labels(model: Model, count: int) -> np.ndarray:
    """The classes or clusters as the graph gives them: int64, or else text."""
    classes = np.arange(count) if model.encoding.classes is None else model.encoding.classes
    if classes.dtype.kind in "iuf" and classes.max() < 2**63:
        return classes.astype(np.int64)
    return np.array(
        [canonical(name) if isinstance(name, np.bool_) else str(name) for name in classes], object
    )


def _scores(features: Features, predictor: Predictor) -> str:
    graph = features.graph
    match predictor:
        case Linear():
            return features.affine(predictor.coef, predictor.intercept)
        case Multinomials():
            return _scores(features, predictor.as_linear)
        case SupportVectors():
            return _kernel_scores(features, predictor)
        case Centroids():
            return features.squared_distances(predictor.centres)
        case Gaussians():
            steps = graph.Sub(
                graph.Unsqueeze(features.dense(), [1]), predictor.mean - features.centre
            )
            squares = graph.ReduceSumSquare(
                graph.Div(steps, np.sqrt(2 * predictor.variance)), axes=[2], keepdims=0
            )
            return graph.Sub(predictor.constant, squares)
        case Network(layout=layout):
            first, *others = layout.layers(predictor.weights)
            values = features.affine(first[:-1], first[-1])
            for layer in others:
                values = getattr(graph, OPERATORS[layout.activation])(values)
                values = graph.Add(graph.MatMul(values, layer[:-1]), layer[-1])
            return values
        case Transformation():
            features = features.after(predictor.step)
            return graph.Add(features.dense(), features.centre)
        case Factors():
            products = graph.ReduceSum(graph.Mul(*map(features.times, predictor.sides())), [1])
            return graph.Add(_scores(features, predictor.effects), products)
        case Trees():
            return tree_scores(features, predictor)
        case Foreign():
            return foreign_scores(features, predictor)
        case Ensemble():
            pairs = zip(predictor.members, predictor.shares, strict=True)
            return functools.reduce(
                graph.Add,
                (
                    graph.Mul(_opinion(features, predictor, member), share)
                    for member, share in pairs
                ),
            )
    raise ExportError("it predicts from the users' own ratings, which are not for phones")


def _opinion(features: Features, ensemble: Ensemble, member: Member) -> Any:
    graph, predictor = features.graph, member.predictor
    if predictor is None:
        return np.eye(ensemble.outputs)[member.classes]
    scores = _scores(functools.reduce(Features.after, member.steps, features), predictor)
    if member.classes is None:
        return _value(graph, predictor, scores)
    count = predictor.scores(
        np.zeros(
            (
                1,
                functools.reduce(
                    lambda width, step: step.width(width), member.steps, len(features.centre)
                ),
            )
        )
    ).shape[1]
    columns = np.eye(ensemble.outputs)[member.classes]
    if ensemble.rule == "soft":
        return graph.MatMul(_chances(graph, predictor, scores, count), columns)
    return graph.Gather(
        columns, graph.ArgMax(_ranks(graph, predictor, scores, count), axis=1, keepdims=0)
    )


def _value(graph: Graph, predictor: Predictor, scores: str) -> str:
    return (
        graph.Exp(scores) if isinstance(predictor, Linear) and predictor.link == "log" else scores
    )


def _kernel_scores(features: Features, svm: SupportVectors) -> str:
    graph, kernel, vectors = features.graph, svm.kernel, dense(svm.vectors)
    if kernel.name == "linear" or not len(vectors):
        return _scores(features, svm.as_linear)
    if kernel.name == "rbf":
        values = graph.Exp(graph.Mul(features.squared_distances(vectors), -float(kernel.gamma)))
    else:
        inner = features.affine(
            kernel.gamma * vectors.T, np.full(len(vectors), float(kernel.coef0))
        )
        values = (
            graph.Tanh(inner)
            if kernel.name == "sigmoid"
            else graph.Pow(inner, float(kernel.degree))
        )
    return graph.Add(graph.MatMul(values, dense(svm.coefs)), svm.bias * svm.orientation)


def _ranks(graph: Graph, predictor: Predictor, scores: str, count: int) -> str:
    """One number for each label, of which the first highest wins."""
    if isinstance(predictor, Centroids):
        return graph.Neg(scores)
    if isinstance(predictor, SupportVectors):
        wins = graph.Cast(
            graph.Greater(graph.Mul(scores, predictor.orientation), 0.0), to=graph.real
        )
        return graph.Add(
            graph.MatMul(wins, dense(predictor.ballot)), np.arange(predictor.n_classes, dtype=float)
        )
    return scores if count > 1 else graph.Mul(scores, [0.0, 1.0])


def _chances(graph: Graph, predictor: Predictor, scores: str, count: int) -> str:
    if isinstance(predictor, Shares):
        return scores
    if not isinstance(predictor, SupportVectors):
        return graph.Softmax(_ranks(graph, predictor, scores, count), axis=1)
    assert predictor.sigmoids is not None
    (slope, offset), (first, second) = predictor.sigmoids, map(dense, predictor.sides)
    odds = graph.Exp(
        graph.Clip(graph.Add(graph.Mul(scores, slope * predictor.orientation), offset), -60.0, 60.0)
    )
    against = graph.Add(graph.MatMul(graph.Div(1.0, odds), first), graph.MatMul(odds, second))
    shares = graph.Div(1.0, graph.Add(against, 1.0))
    return graph.Div(shares, graph.ReduceSum(shares, [1]))
