"""Scores of predicted classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

EXACT_SCORES = 1 << 18
"""AUC is exact up to this many distinct scores."""


@dataclass(frozen=True)
class Confusion:
    counts: np.ndarray
    """Weight by true and predicted class. The last row is for labels that training never saw."""
    log_loss: float | None

    @classmethod
    def of(
        cls,
        y: np.ndarray,
        predicted: np.ndarray,
        weight: np.ndarray,
        classes: int,
        proba: np.ndarray | None,
    ) -> "Confusion":
        cells = y % (classes + 1) * classes + predicted
        counts = np.bincount(cells, weight, (classes + 1) * classes).reshape(-1, classes)
        if proba is None:
            return cls(counts, None)
        of_true_class = np.where(y >= 0, proba[np.arange(len(y)), y], 0)
        return cls(counts, -weight @ np.log(np.maximum(of_true_class, np.finfo(float).eps)))

    def report(self, classes: list[Any], guess: int, beta: float = 1.0) -> dict[str, Any]:
        """With two classes, a rate is the second class's. With more it is the macro average."""
        total = self.counts.sum()
        correct = self.counts.diagonal()
        actual, predicted = self.counts.sum(axis=1), self.counts.sum(axis=0)
        known = actual[:-1]

        def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
            return part / np.where(whole > 0, whole, 1)

        rates = {
            "precision": ratio(correct, predicted),
            "recall": ratio(correct, known),
            "f1": ratio(2 * correct, known + predicted),
            "fbeta": ratio((1 + beta**2) * correct, beta**2 * known + predicted),
            "g_measure": ratio(correct, np.sqrt(known * predicted)),
            "false_positive_rate": ratio(predicted - correct, total - known),
            "false_negative_rate": ratio(known - correct, known),
        }
        counts = {
            "true_positives": correct,
            "false_positives": predicted - correct,
            "false_negatives": known - correct,
            "true_negatives": total - known - predicted + correct,
        }
        averaged = slice(1, 2) if len(correct) == 2 else known + predicted > 0
        covariance = correct.sum() * total - known @ predicted
        variances = (total**2 - predicted @ predicted) * (total**2 - actual @ actual)
        return {
            "accuracy": float(correct.sum() / total),
            **{name: float(values[averaged].mean()) for name, values in rates.items()},
            "beta": beta,
            "mcc": float(covariance / np.sqrt(variances)) if variances > 0 else 0.0,
            **({} if self.log_loss is None else {"log_loss": float(self.log_loss / total)}),
            "confusion": self.counts[:-1].tolist(),
            "per_class": [
                {"class": name}
                | {key: float(values[place]) for key, values in (counts | rates).items()}
                for place, name in enumerate(classes)
            ],
            "baseline": {"accuracy": float(actual[guess] / total)},
        }


@dataclass(frozen=True)
class Ranking:
    """The weight of each of two classes at each score.

    Past `limit`, neighbouring scores share a bin: the fewest low bits are dropped that make
    them fit. The result does not depend on the order of merging.
    """

    keys: np.ndarray
    weights: np.ndarray
    dropped: int
    limit: int

    @classmethod
    def of(
        cls, y: np.ndarray, scores: np.ndarray, weight: np.ndarray, limit: int | None = None
    ) -> "Ranking":
        bits = (scores + 0.0).view(np.int64)
        keys = bits ^ ((bits >> 63) & np.iinfo(np.int64).max)  # These sort as the scores do.
        if limit and len(keys) > limit and (weight == 1).all():
            # The last bit is going to be dropped, so it can carry the class through a faster sort.
            keys = np.sort((keys & -2 | (y == 1))[y >= 0])
            return cls._binned(keys >> 1, np.array([~keys & 1, keys & 1], float), 1, limit)
        weights = np.array([weight * (y == 0), weight * (y == 1)])
        return cls._sorted(keys, weights, 0, limit or EXACT_SCORES)

    @classmethod
    def _sorted(cls, keys: np.ndarray, weights: np.ndarray, dropped: int, limit: int) -> "Ranking":
        order = np.argsort(keys)
        return cls._binned(keys[order], weights[:, order], dropped, limit)

    @classmethod
    def _binned(cls, keys: np.ndarray, weights: np.ndarray, dropped: int, limit: int) -> "Ranking":
        differences = (keys[1:] ^ keys[:-1]).view(np.uint64)
        more = 0
        if len(differences) >= limit:
            more = int(np.partition(differences, -limit)[-limit]).bit_length()
        starts = np.flatnonzero(np.append(True, differences >> np.uint64(more)))
        sums = np.add.reduceat(weights, starts, axis=1)
        return cls(keys[starts] >> more, sums, dropped + more, limit)

    def merge(self, other: "Ranking") -> "Ranking":
        dropped = max(self.dropped, other.dropped)
        keys = np.concatenate([part.keys >> (dropped - part.dropped) for part in (self, other)])
        return self._sorted(keys, np.hstack([self.weights, other.weights]), dropped, self.limit)

    def report(self) -> dict[str, Any]:
        negative, positive = self.weights
        pairs = negative.sum() * positive.sum()
        if not pairs:
            return {"auc": None}
        tied = float(positive @ negative / pairs / 2)
        auc = float(positive @ np.cumsum(negative) / pairs) - tied
        return {"auc": auc, "auc_error": tied} if self.dropped else {"auc": auc}

    def curve(self) -> np.ndarray:
        """The ROC curve: false and true positive rates, (2, points), highest score first."""
        sums = np.cumsum(np.pad(self.weights[:, ::-1], ((0, 0), (1, 0))), axis=1)
        return sums / np.maximum(sums[:, -1:], 1e-300)
