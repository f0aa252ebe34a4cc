"""Scores of many models on their test rows, as sums in one round. Higher is always better."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mapfit.core.block import Block
from mapfit.core.errors import InputError
from mapfit.core.rounds import fold
from mapfit.data.shard import Shard
from mapfit.learners.base import Estimator
from mapfit.learners.job import Job
from mapfit.mappers import scoring
from mapfit.metrics import ALL_METRICS, LOWER_IS_BETTER
from mapfit.metrics.classification import Confusion, Ranking
from mapfit.metrics.regression import Errors
from mapfit.models.model import Model
from mapfit.reducers import add

SCORERS = {name if name not in LOWER_IS_BETTER else f"neg_{name}": name for name in ALL_METRICS} | {
    "roc_auc": "auc",
    "matthews_corrcoef": "mcc",
    "neg_root_mean_squared_error": "rmse",
    "neg_mean_squared_error": "mse",
    "neg_mean_absolute_error": "mae",
}
"""The scorers that are sums, by scikit-learn's names and by mapfit's."""
OWN_SCORE = {"classify": "accuracy", "regress": "r2", "unsupervised": "distortion"}
BINS = 1 << 14
"""AUC is exact for this many test rows. Past it, the bins move it by about a millionth."""


def as_sums(scorers: list[Any], last: Estimator, is_data_set: bool) -> list[str] | None:
    """The metrics behind the scorers, if all are sums. A Tweedie model's own score is not."""
    own = getattr(getattr(type(last), "score", None), "__qualname__", "")
    known: dict[Any, str] = {**SCORERS}
    if is_data_set or own in ("Classifier.score", "Regressor.score"):
        known[None] = OWN_SCORE[last._task]
    names = [known.get(scorer) if isinstance(scorer, str | None) else None for scorer in scorers]
    return [name for name in names if name] if all(names) else None


def of_rows(model: Model, rows: Block, metric: str, beta: float) -> float:
    return _finished(model, _partials(model, rows, [metric]), [metric], beta)[0]


def score(
    job: Job,
    tests: Sequence[tuple[Model, Sequence[int] | None]],
    metrics: Sequence[str],
    beta: float,
) -> list[list[float]]:
    """Each model's metrics on its cells of the job's rows, or on all of them."""
    totals = job.run(functools.partial(_sums, tests, metrics), name=f"scoring {len(tests)} models")
    if not totals or not all(totals):
        raise InputError("a fold has no test rows: use fewer folds")
    return [
        _finished(model, total, metrics, beta)
        for (model, _), total in zip(tests, totals, strict=True)
    ]


def _sums(
    tests: Sequence[tuple[Model, Any]], metrics: Sequence[str], shard: Shard
) -> list[dict[str, Any]] | None:
    def sums(block: Block) -> list[dict[str, Any]]:
        return [
            _partials(model, block, metrics) if cells is None or block.cell in cells else {}
            for model, cells in tests
        ]

    return fold(add, map(sums, shard))


def _partials(model: Model, rows: Block, metrics: Sequence[str]) -> dict[str, Any]:
    if model.task in ("cluster", "transform"):
        return {"distortion": scoring.distortion(model, rows.X, rows.weight)}
    scores, classes, found = model.predictor.scores(rows.X), model.encoding.classes, {}
    if classes is None:
        return {"errors": Errors.of(rows.y, model.decide(scores), rows.weight, model.guess)}
    if "auc" in metrics and len(classes) == 2:
        found["ranking"] = Ranking.of(rows.y, scoring.margins(scores), rows.weight, BINS)
    if set(metrics) == {"auc"} and found:
        return found
    chances = model.chances(scores) if "log_loss" in metrics and model.has_chances else None
    return found | {
        "confusion": Confusion.of(rows.y, model.decide(scores), rows.weight, len(classes), chances)
    }


def _finished(
    model: Model, total: dict[str, Any], metrics: Sequence[str], beta: float
) -> list[float]:
    report: dict[str, Any] = {}
    for part in total.values():
        is_confusion = isinstance(part, Confusion)
        report |= (
            part.report(np.asarray(model.encoding.classes).tolist(), 0, beta)
            if is_confusion
            else part.report()
        )
    report["mse"] = report.get("rmse", np.nan) ** 2
    values = (np.nan if report.get(name) is None else report[name] for name in metrics)
    return [
        -value if name in {*LOWER_IS_BETTER, "mse"} else value
        for name, value in zip(metrics, values, strict=True)
    ]
