"""What a fit asks of the rows, and how one tile answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from mapfit.core.block import Block, some_rows
from mapfit.core.matmul import matmul, rmatmul
from mapfit.core.sampling import uniform_hash
from mapfit.solvers.glm.hessian import softmax_grams
from mapfit.solvers.glm.losses import Loss, Softmax
from mapfit.solvers.glm.outliers import Magnitudes
from mapfit.solvers.glm.standardisation import Standardisation

Sums: TypeAlias = dict[str, Any]
Curvature: TypeAlias = Literal["full", "blocks", "diagonal", "expected"]


@dataclass(frozen=True)
class SumsRequest:
    """Asks for `loss` and its `gradient` at some raw coefficients, without the penalty.

    With `curvature`, the sums also hold `grams` in the frame's coordinates: those that make up
    the Hessian ("full"), one for each output ("blocks"), or only their diagonals.

    "expected" is "full" for the Fisher information. It adds the sum of squared `pearson` residuals,
    and the count of `rows` that have weight.
    """

    loss: Loss
    coef: np.ndarray
    class_weight: np.ndarray | None = None
    cells: Sequence[int] | None = None
    """In cross-validation, the cells of rows that this fit may see."""
    curvature: Curvature | None = None
    frame: Standardisation | None = None
    stride: int = 1
    """Curvature only steers. Above 1, it comes from one row in this many, in float32."""
    origin: np.ndarray | None = None
    """If given, the sums hold the gradient's `magnitudes` about this row."""
    monitor: bool = False
    """Adds the Hessian's `diagonals`, and the `moment`: the sum of |slope| * (x, 1)."""

    @cached_property
    def key(self) -> tuple[object, ...]:
        """Queries with equal keys get the same answer from a tile that both may see."""
        arrays = (
            self.coef,
            self.class_weight,
            self.origin,
            self.frame.scale if self.frame else None,
            self.frame.centre if self.frame else None,
        )
        return (
            self.loss,
            self.curvature,
            self.stride,
            self.monitor,
            *(None if array is None else array.tobytes() for array in arrays),
        )

    def weights(self, tile: Block) -> np.ndarray:
        return tile.weight if self.class_weight is None else tile.weight * self.class_weight[tile.y]


def answer(queries: list[SumsRequest], tile: Block) -> list[Sums]:
    """The tile's share of each query, which is empty if it may not see the tile."""
    if len(queries) == 1 and queries[0].cells is None:
        return _answer(queries, tile)
    keys = [
        query.key if query.cells is None or tile.cell in query.cells else None for query in queries
    ]
    distinct = {key: query for key, query in zip(keys, queries, strict=True) if key}
    answers = dict(
        zip(distinct, _answer([*distinct.values()], tile) if distinct else (), strict=True)
    )
    return [answers[key] if key else {} for key in keys]


def _answer(queries: list[SumsRequest], tile: Block) -> list[Sums]:
    """All queries share the two matrix products."""
    coef = np.hstack([query.coef for query in queries])
    scores = matmul(tile.X, coef[:-1]) + coef[-1]
    slopes = np.empty_like(scores)
    ends = np.cumsum([query.loss.outputs for query in queries])
    spans = [slice(end - query.loss.outputs, end) for query, end in zip(queries, ends, strict=True)]
    answers = []
    for query, span in zip(queries, spans, strict=True):
        weight = query.weights(tile)
        losses, slope = query.loss.values(scores[:, span], tile.y)
        np.multiply(slope, weight[:, None], out=slopes[:, span])
        answers.append(
            {"loss": weight @ losses}
            | _curvature(query, tile, scores[:, span], weight)
            | _diagnostics(query, tile, scores[:, span], slopes[:, span], weight)
        )
    gradient = np.vstack([rmatmul(tile.X, slopes), slopes.sum(axis=0)])
    return [
        sums | {"gradient": gradient[:, span]} for sums, span in zip(answers, spans, strict=True)
    ]


def _curvature(query: SumsRequest, tile: Block, scores: np.ndarray, weight: np.ndarray) -> Sums:
    loss = query.loss
    frame = query.frame
    X = tile.X
    y = tile.y
    if query.curvature is None or frame is None:
        return {}
    if query.curvature == "diagonal":
        return {"grams": frame.gram_diagonal(X, loss.curvature(scores, y) * weight[:, None])}
    if query.curvature == "expected":
        information = loss.information(scores, y)
        pearson = loss.values(scores, y)[1][:, 0] ** 2 / np.maximum(information[:, 0], 1e-300)
        if isinstance(loss, Softmax):
            grams = softmax_grams(frame, X, scores, weight)
        else:
            grams = frame.grams(X, information * weight[:, None])
        return {"grams": grams, "pearson": weight @ pearson, "rows": np.sum(weight > 0)}
    if query.curvature == "blocks":
        return _blocks(frame, tile, loss.curvature(scores, y) * weight[:, None], query.stride)
    if is_sampled := query.stride > 1:
        sample = slice(None, None, query.stride)
        X = X[sample]
        y = y[sample]
        scores = scores[sample]
        weight = weight[sample] * (len(tile) / len(y))
    if isinstance(loss, Softmax):
        return {"grams": softmax_grams(frame, X, scores, weight, is_sampled)}
    return {"grams": frame.grams(X, loss.curvature(scores, y) * weight[:, None], is_sampled)}


def _diagnostics(
    query: SumsRequest, tile: Block, scores: np.ndarray, slopes: np.ndarray, weight: np.ndarray
) -> Sums:
    """What a fit needs to detect outliers, and to follow their curvature."""
    if query.origin is None:
        return {}
    # A sample can only understate the magnitudes, which makes the test stricter.
    is_sampled = query.stride > 1
    rows = slice(len(tile) // min(query.stride, 8) + 1 if is_sampled else None)
    sums: Sums = {"magnitudes": Magnitudes.of(some_rows(tile.X, rows), query.origin, slopes[rows])}
    if query.monitor and query.frame:
        totals = np.abs(slopes).sum(axis=1, keepdims=True)
        curvature = query.loss.curvature(scores, tile.y) * weight[:, None]
        sums["moment"] = np.append(rmatmul(tile.X, totals), totals.sum())
        sums["diagonals"] = query.frame.gram_diagonal(tile.X, curvature)
    return sums


def _blocks(frame: Standardisation, tile: Block, curvature: np.ndarray, stride: int) -> Sums:
    """Each output's Gram matrix, from the rows that count most for it, and its exact diagonal."""
    uniform = uniform_hash(tile.position, 0)
    grams = []
    for weight in curvature.T:
        probability = (
            np.minimum(weight / max(stride * weight.mean(), 1e-300), 1)
            if stride > 1
            else weight > 0
        )
        rows = np.flatnonzero(uniform < probability)
        grams.append(
            frame.grams(tile.X[rows], (weight[rows] / probability[rows])[:, None], stride > 1)[0]
        )
    return {"grams": np.array(grams), "diagonals": frame.gram_diagonal(tile.X, curvature)}
