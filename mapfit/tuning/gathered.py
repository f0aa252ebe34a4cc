"""Other libraries' estimators on a data set that fits in one chunk.

Each fold is encoded by a job of its own. A task then gathers a fold's rows, and walks one branch of
the tree as it would on arrays.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mapfit.core.block import Block, join
from mapfit.core.errors import InputError
from mapfit.data.encoding import Encoding
from mapfit.data.shard import Shard
from mapfit.learners.alchemy import Alchemy
from mapfit.learners.job import Job
from mapfit.models.foreign import readable
from mapfit.models.model import Model
from mapfit.tuning import scorers
from mapfit.tuning.serial import Side
from mapfit.tuning.tree import Candidate, stages_of


def suits(job: Job, candidate: Candidate) -> bool:
    """Whether it is an ensemble whose one member would see all of a fold."""
    ensemble, *others = candidate.stages
    return (
        isinstance(ensemble, Alchemy)
        and not (others or ensemble.devices or ensemble.memory_mb)
        and ensemble.combine == "auto"
        and (ensemble.n_chunks or ensemble._chunk_count(job)) == 1
    )


def opened(candidate: Candidate) -> Candidate:
    """With the stages of its ensemble's member."""
    return Candidate.of(candidate.number, stages_of(candidate.stages[0]._template()), {})


@dataclass(frozen=True)
class Gathered:
    """A `serial.Problem`."""

    splits: list[tuple[list[Shard], list[Shard]]]
    ensembles: list[Any]
    metrics: Sequence[str]
    beta: float
    is_weighted: bool
    size: int

    def sides(self, split: int) -> list[Side]:
        return [self._side(shards) for shards in self.splits[split]]

    def scorers(self, split: int) -> list[Callable[..., float]]:
        encoding = self.splits[split][0][0].encoding
        assert encoding is not None
        return [functools.partial(self._score, encoding, metric) for metric in self.metrics]

    def _side(self, shards: list[Shard]) -> Side:
        if not (blocks := [block for shard in shards for block in shard]):
            raise InputError("a fold has no test rows: use fewer folds")
        X = (rows := join(blocks)).X
        for ensemble in self.ensembles:
            X = readable(ensemble._member(), X)
        return Side(X, rows.y, rows.weight if self.is_weighted else None)

    def _score(
        self,
        encoding: Encoding,
        metric: str,
        fitted: Any,
        X: Any,
        y: Any,
        sample_weight: Any = None,
    ) -> float:
        classes = None if encoding.classes is None else np.arange(len(encoding.classes))
        ensemble = replace(self.ensembles[0], estimator=fitted)
        predictor = ensemble._combined(
            [(fitted, 1.0, classes)], 0 if classes is None else len(classes)
        )
        weight = np.ones(len(y)) if sample_weight is None else sample_weight
        rows = Block(X, y, weight, np.arange(len(y)))
        return scorers.of_rows(Model("", {}, encoding, predictor, 0, {}), rows, metric, self.beta)
