"""Applying a fitted model to a shard."""

import functools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mapfit.core import files
from mapfit.core.block import Matrix, dense
from mapfit.core.errors import InputError
from mapfit.core.rounds import fold
from mapfit.core.sampling import uniform_hash
from mapfit.data.rows import Rows
from mapfit.data.shard import Shard
from mapfit.data.writing import csv_rows
from mapfit.metrics.classification import Confusion, Ranking
from mapfit.metrics.distortion import Distortion
from mapfit.metrics.regression import Errors
from mapfit.models.kmeans import Centroids
from mapfit.models.model import Model
from mapfit.reducers import add
from mapfit.reducers.selections import Sample

RESIDUALS = 2_000


@dataclass(frozen=True)
class Evaluation:
    counts: Counter[str]
    """Its keys are "rows", "unlabelled", "imputed", "unseen" and "unseen_labels"."""
    weight: float = 0.0
    errors: Errors | None = None
    residuals: Sample | None = None
    """Some rows' predictions and targets."""
    confusion: Confusion | None = None
    ranking: Ranking | None = None
    distortion: Distortion | None = None


def evaluate(model: Model, shard: Shard) -> Evaluation | None:
    return fold(add, (evaluate_rows(model, rows) for rows in shard.rows()))


def evaluate_rows(model: Model, all_rows: Rows) -> Evaluation:
    rows = all_rows.labelled()
    classes = model.encoding.classes
    counts = Counter(rows=len(rows), unlabelled=len(all_rows) - len(rows))
    if not len(rows):
        return Evaluation(counts)
    weight = np.ones(len(rows)) if rows.weight is None else rows.weight
    evaluation = functools.partial(Evaluation, counts, weight.sum())
    if model.task in ("cluster", "transform"):
        X = model.encoding.features(rows, counts)
        return evaluation(distortion=distortion(model, X, weight))
    scores = model.scores(rows, counts)
    y = model.encoding.targets(rows)
    predicted = model.decide(scores)
    if classes is None:
        keys = uniform_hash(np.asarray(rows.position), 1)
        pairs = Sample.of(RESIDUALS, np.column_stack([predicted, y]), keys)
        return evaluation(Errors.of(y, predicted, weight, model.guess), pairs)
    counts["unseen_labels"] = int(np.count_nonzero(y < 0))
    proba = model.proba(scores) if model.has_proba else None
    ranking = Ranking.of(y, margins(scores), weight) if len(classes) == 2 else None
    confusion = Confusion.of(y, predicted, weight, len(classes), proba)
    return evaluation(confusion=confusion, ranking=ranking)


def margins(scores: np.ndarray) -> np.ndarray:
    """For two classes, one score for each row, which is higher for the second class."""
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores[:, 0]


def distortion(model: Model, X: Matrix, weight: np.ndarray) -> Distortion:
    predictor = model.predictor
    if (squares := predictor.distortion(X)) is None:
        raise InputError(f"{model.learner} only transforms rows, so it has no score")
    sizes = None
    if isinstance(predictor, Centroids):
        sizes = np.bincount(predictor.decide(predictor.scores(X)), weight, len(predictor.centres))
    return Distortion(weight.sum(), weight @ squares, sizes)


def scores(model: Model, shard: Shard) -> list[Matrix]:
    return [model.scores(rows) for rows in shard.rows()]


def write_predictions(model: Model, with_proba: bool, folder: str, shard: Shard) -> Counter[str]:
    """Write CSV lines to the file `folder`/INDEX, and count rows and imputed and unseen values."""
    counts: Counter[str] = Counter()

    def lines() -> Iterator[bytes]:
        for rows in shard.rows():
            counts["rows"] += len(rows)
            scored = dense(model.scores(rows, counts))
            columns = [*scored.T] if model.task == "transform" else [model.predictions(scored)]
            columns += [*model.proba(scored).T] if with_proba else []
            yield csv_rows([pa.array(column) for column in (*rows.kept.values(), *columns)])

    files.write(f"{folder}/{shard.index}", lines())
    return counts
