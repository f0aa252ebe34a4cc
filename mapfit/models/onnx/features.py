"""A model's encoding as the first part of an ONNX graph."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mapfit.data.steps import Binarising, Binning, Projection, Scaling, Step
from mapfit.data.text import Vocabulary
from mapfit.models.onnx.graph import FLOAT, INT64, STRING, Graph
from mapfit.models.onnx.inputs import Inputs

NUDGE = 1e-6
"""Cuts move by this share, so that a value which lies on one stays on its side in float32."""


@dataclass(frozen=True)
class _Part:
    """Some features: a dense tensor, or the indices of one-hot ones, where `width` means none."""

    tensor: str
    width: int
    is_indices: bool = False


@dataclass(frozen=True)
class Features:
    """The features minus `centre`. Centring first keeps float32 from cancelling."""

    graph: Graph
    parts: list[_Part]
    centre: np.ndarray
    size: np.ndarray
    """The magnitude that each one's rounding error is relative to."""

    @classmethod
    def of(cls, graph: Graph, inputs: Inputs, centred: bool) -> "Features":
        """Trees compare exact numbers with thresholds, so theirs must not be `centred`."""
        encoding = inputs.encoding
        offsets = inputs.offsets
        numbers = cls(graph, [], np.zeros(0), np.zeros(0))
        if count := len(encoding.mean):
            mean = encoding.mean - offsets
            middle = mean.astype(graph.dtype).astype(float) if centred else np.zeros(count)
            raw = graph.Cast(graph.input("numbers", FLOAT, count), to=graph.real)
            if inputs.has_remainders:
                remainders = graph.input("remainders", FLOAT, count)
                raw = graph.Add(raw, graph.Cast(remainders, to=graph.real))
            filled = graph.Where(graph.IsNaN("numbers"), mean - middle, graph.Sub(raw, middle))
            numbers = cls(graph, [_Part(filled, count)], middle + offsets, np.abs(middle))
            numbers = numbers.after(encoding.scaling)
        if encoding.categories:
            graph.input("categories", STRING, len(encoding.categories))
        parts = [*numbers.parts]
        parts += [
            _category(graph, place, values, inputs.spellings[place])
            for place, values in enumerate(encoding.categories)
        ]
        parts += [_text(graph, place, words) for place, words in enumerate(encoding.vocabularies)]
        rest = np.zeros(encoding.base_width - count)
        features = cls(graph, parts, np.append(numbers.centre, rest), np.append(numbers.size, rest))
        for step in encoding.steps:
            features = features.after(step)
        return features

    def after(self, step: Step) -> "Features":
        graph = self.graph
        centre, size = self.centre, self.size
        zeros = np.zeros(step.width(len(centre)))
        match step:
            case Scaling(scale=scale):
                scale = np.ones(len(centre)) if scale is None else scale
                part = _Part(graph.Div(self.dense(), scale), len(centre))
                return Features(graph, [part], step.apply(centre), size / scale)
            case Projection():
                part = _Part(self.times(step.matrix), len(zeros))
                return Features(graph, [part], step.apply(centre), size @ np.abs(step.matrix))
            case Binarising():
                cut = step.threshold - centre
                is_above = graph.Greater(self.dense(), cut + NUDGE * (np.abs(cut) + size))
                part = _Part(graph.Cast(is_above, to=graph.real), len(zeros))
            case Binning():
                cuts = np.full((len(centre), step.sizes.max()), np.inf)
                for place, edges in enumerate(step.edges):
                    cut = edges[1:-1] - centre[place]
                    cuts[place, : len(cut)] = cut - NUDGE * (np.abs(cut) + size[place])
                passed = graph.GreaterOrEqual(graph.Unsqueeze(self.dense(), [2]), cuts)
                bins = graph.ReduceSum(graph.Cast(passed, to=graph.real), [2], keepdims=0)
                if step.one_hot:
                    bins = graph.Add(graph.Cast(bins, to=INT64), np.cumsum(step.sizes) - step.sizes)
                part = _Part(bins, len(zeros), step.one_hot)
        return Features(graph, [part], zeros, zeros)

    def dense(self) -> str:
        graph = self.graph

        def one_hot(part: _Part) -> str:
            is_set = graph.Equal(graph.Unsqueeze(part.tensor, [2]), np.arange(part.width))
            return graph.ReduceSum(graph.Cast(is_set, to=graph.real), [1], keepdims=0)

        tensors = (one_hot(part) if part.is_indices else part.tensor for part in self.parts)
        return graph.Concat(*tensors, axis=1)

    def whole(self) -> str:
        """The true features, centre included, in float32."""
        return self.graph.Cast(self.graph.Add(self.dense(), self.centre), to=FLOAT)

    def times(self, matrix: np.ndarray) -> str:
        slices = np.split(matrix, np.cumsum([part.width for part in self.parts]))
        return self._sum(list(map(self._times, self.parts, slices)))

    def affine(self, matrix: np.ndarray, bias: np.ndarray) -> str:
        """The true features, centre included, times a matrix, plus a bias."""
        return self.graph.Add(self.times(matrix), bias + self.centre @ matrix)

    def squared_distances(self, points: np.ndarray) -> str:
        graph = self.graph
        points = points - self.centre
        lengths = [
            self._times(part, np.ones((part.width, 1)))
            if part.is_indices
            else graph.ReduceSumSquare(part.tensor, axes=[1])
            for part in self.parts
        ]
        return self._sum(
            [self.times(-2 * points.T), *lengths, np.einsum("ij,ij->i", points, points)]
        )

    def _times(self, part: _Part, matrix: np.ndarray) -> str:
        graph = self.graph
        if not part.is_indices:
            return graph.MatMul(part.tensor, matrix)
        padded = np.pad(matrix, ((0, 1), (0, 0)))  # The index `width` picks this row of zeros.
        return graph.ReduceSum(graph.Gather(padded, part.tensor), [1], keepdims=0)

    def _sum(self, terms: list[Any]) -> str:
        return terms[0] if len(terms) == 1 else self.graph.Add(terms[0], self._sum(terms[1:]))


def _category(graph: Graph, place: int, values: list[str], others: dict[str, int]) -> _Part:
    places = graph.LabelEncoder(
        graph.Gather("categories", [place], axis=1),
        domain="ai.onnx.ml",
        keys_strings=[*values, *others],
        values_int64s=[*range(len(values)), *others.values()],
        default_int64=len(values),
    )
    return _Part(places, len(values), is_indices=True)


def _text(graph: Graph, place: int, words: Vocabulary) -> _Part:
    counts = graph.TfIdfVectorizer(
        graph.input(f"words_{place}", STRING, f"length_{place}"),
        mode="TF",
        min_gram_length=1,
        max_gram_length=1,
        max_skip_count=0,
        ngram_counts=[0],
        ngram_indexes=range(words.size),
        pool_strings=words.words.tolist(),
    )
    values = graph.Cast(counts, to=graph.real)
    if words.idf is not None:
        values = graph.Mul(values, words.idf)
        length = graph.Sqrt(graph.Max(graph.ReduceSumSquare(values, axes=[1]), 1.0))
        values = graph.Div(values, length)
    return _Part(values, words.size)
