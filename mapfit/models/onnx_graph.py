"""A model as an ONNX graph that takes raw values. docs/models.md names its tensors."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from mapfit.core.block import dense
from mapfit.data.encoding import Encoding
from mapfit.data.rows import canonical
from mapfit.models.model import Model
from mapfit.models.predictors import Linear, SupportVectors

IR_VERSION, OPSETS = 10, {"": 17, "ai.onnx.ml": 3}
"""The newest that both the desktop and the web runtime are known to load."""


class _Graph:
    """Operators by name: `graph.Add(a, b)` adds a node. Inputs may be names or constants."""

    def __init__(self, dtype: type[np.floating[Any]]) -> None:
        self.dtype, self.real = dtype, helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []

    def __getattr__(self, operator: str) -> Any:
        def add(*inputs: Any, name: str = "", **attributes: Any) -> str:
            names, name = [self._named(value) for value in inputs], name or f"n{len(self.nodes)}"
            self.nodes.append(helper.make_node(operator, names, [name], **attributes))
            return name

        return add

    def _named(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(self.dtype) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def input(self, name: str, kind: int, width: int) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, kind, ["rows", width]))
        return name

    def output(self, name: str, value: str, kind: int, *shape: int) -> None:
        if kind == TensorProto.FLOAT:
            self.Cast(value, to=kind, name=name)
        else:
            self.Identity(value, name=name)
        self.outputs.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))


class _Features:
    """The encoded features minus `centre`. Centring first keeps float32 from cancelling."""

    def __init__(self, graph: _Graph, encoding: Encoding, offsets: np.ndarray) -> None:
        self._graph, self._numbers = graph, None
        self.centre, count = np.zeros(encoding.width), len(encoding.mean)
        if count:
            middle = (encoding.mean - offsets).astype(graph.dtype).astype(float)
            raw = graph.Cast(graph.input("numbers", TensorProto.FLOAT, count), to=graph.real)
            self._numbers = graph.Where(
                graph.IsNaN("numbers"), encoding.mean - offsets - middle, graph.Sub(raw, middle)
            )
            self.centre[:count] = (
                middle + offsets - (0 if encoding.offset is None else encoding.offset)
            )
            if encoding.scale is not None:
                self._numbers = graph.Div(self._numbers, encoding.scale)
                self.centre[:count] /= encoding.scale
        self._count = count
        self._codes: list[tuple[str, int]] = []
        if encoding.categories:
            graph.input("categories", TensorProto.STRING, len(encoding.categories))
        for place, values in enumerate(encoding.categories):
            code = graph.LabelEncoder(
                graph.Gather("categories", np.int64(place), axis=1),
                domain="ai.onnx.ml",
                keys_strings=values,
                values_int64s=range(len(values)),
                default_int64=len(values),
            )
            self._codes.append((code, len(values)))

    def times(self, matrix: np.ndarray) -> str:
        """features @ matrix. A one-hot column picks a row, and an unknown category a row of
        zeros."""
        graph, at = self._graph, self._count
        terms = [graph.MatMul(self._numbers, matrix[:at])] if self._numbers else []
        for code, count in self._codes:
            terms.append(graph.Gather(np.pad(matrix[at : at + count], ((0, 1), (0, 0))), code))
            at += count
        return self._sum(terms)

    def squared_length(self) -> str:
        graph = self._graph
        terms = [
            graph.Gather(np.append(np.ones(count), 0.0)[:, None], code)
            for code, count in self._codes
        ]
        return self._sum(
            [*terms, graph.ReduceSumSquare(self._numbers, axes=[1])] if self._numbers else terms
        )

    def _sum(self, terms: list[str]) -> str:
        return terms[0] if len(terms) == 1 else str(self._graph.Add(terms[0], self._sum(terms[1:])))


def _linear_scores(graph: _Graph, features: _Features, linear: Linear) -> str:
    return str(
        graph.Add(features.times(linear.coef), linear.intercept + features.centre @ linear.coef)
    )


def _kernel_scores(graph: _Graph, features: _Features, svm: SupportVectors) -> str:
    kernel, vectors = svm.kernel, dense(svm.vectors)
    if kernel.name == "linear":
        return _linear_scores(graph, features, svm.as_linear)
    if kernel.name == "rbf":
        vectors = vectors - features.centre
        lengths = graph.Add(features.squared_length(), np.einsum("ij,ij->i", vectors, vectors))
        distances = graph.Add(lengths, features.times(-2 * vectors.T))
        values = graph.Exp(graph.Mul(distances, -float(kernel.gamma)))
    else:
        products = Linear(kernel.gamma * vectors.T, np.full(len(vectors), float(kernel.coef0)))
        inner = _linear_scores(graph, features, products)
        values = (
            graph.Tanh(inner)
            if kernel.name == "sigmoid"
            else graph.Pow(inner, float(kernel.degree))
        )
    return str(graph.Add(graph.MatMul(values, dense(svm.coefs)), svm.bias * svm.orientation))


def labels(classes: np.ndarray) -> np.ndarray:
    """The classes as the graph gives them: int64, or else text."""
    if classes.dtype.kind in "iuf":
        return classes.astype(np.int64)
    return np.array(
        [canonical(name) if isinstance(name, np.bool_) else str(name) for name in classes], object
    )


def build(model: Model, offsets: np.ndarray, dtype: type[np.floating[Any]]) -> onnx.ModelProto:
    """The client subtracts `offsets` from the numbers. Inputs and outputs are float32 whatever
    `dtype`."""
    graph, predictor, classes = _Graph(dtype), model.predictor, model.encoding.classes
    features = _Features(graph, model.encoding, offsets)
    if isinstance(predictor, Linear):
        scores, count = _linear_scores(graph, features, predictor), len(predictor.intercept)
    else:
        scores, count = _kernel_scores(graph, features, predictor), len(predictor.bias)
    if classes is None:
        graph.output("prediction", graph.Reshape(scores, [-1]), TensorProto.FLOAT)
    else:
        if isinstance(predictor, SupportVectors):
            wins = graph.Cast(
                graph.Greater(graph.Mul(scores, predictor.orientation), 0.0), to=graph.real
            )
            ranks = graph.Add(
                graph.MatMul(wins, dense(predictor.ballot)), np.arange(len(classes), dtype=float)
            )
        else:
            ranks = scores if count > 1 else graph.Mul(graph.Sub(scores, model.cut), [0.0, 1.0])
        names = labels(classes)
        kind = TensorProto.STRING if names.dtype == object else TensorProto.INT64
        graph.output("label", graph.Gather(names, graph.ArgMax(ranks, axis=1, keepdims=0)), kind)
        graph.output("scores", scores, TensorProto.FLOAT, count)
        if model.has_chances:
            chances = graph.Softmax(scores if count > 1 else graph.Mul(scores, [0.0, 1.0]), axis=1)
            graph.output("probabilities", chances, TensorProto.FLOAT, len(classes))
    return helper.make_model(
        helper.make_graph(graph.nodes, model.learner, graph.inputs, graph.outputs, graph.constants),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid(domain, version) for domain, version in OPSETS.items()],
        producer_name="mapfit",
    )
