"""Scoring two models on the rows that neither has trained on."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mapfit.core.rounds import fold
from mapfit.core.sampling import THINNING, uniform_hash
from mapfit.data.rows import Rows
from mapfit.data.shard import HoldoutSide, Shard
from mapfit.mappers.fingerprints import fingerprints
from mapfit.mappers.scoring import Evaluation, evaluate_rows
from mapfit.models.model import Model
from mapfit.models.provenance import RowFilter
from mapfit.reducers import add


@dataclass(frozen=True)
class Unseen:
    """Picks, from the rows now at hand, those that a model has not trained on."""

    matched: np.ndarray
    """(files, 3): the model's input files that are here again. For each, its first position now,
    its first position in training, and its row count."""
    edited: np.ndarray
    """The same, for files whose labels are unchanged but whose features are not."""
    side: HoldoutSide | None
    """The hold-out that the model was trained with."""
    trained: RowFilter
    shift: Callable[[Rows], int]
    """`index_shift`, for this model."""
    are_others_new: bool
    """Whether the rows outside `matched` are new, even if their features repeat a trained row's."""
    are_later_new: bool
    """The same, for the rows that come after the cut of its hold-out."""
    thinning: float
    """The share of the held-out rows in `matched` to take."""

    def of(self, rows: Rows) -> np.ndarray:
        """Whether each of some consecutive rows is unseen."""
        is_matched, was_held_out = self._within(self.matched, rows)
        was_held_out &= uniform_hash(np.asarray(rows.position), THINNING) < self.thinning
        if self.are_others_new or is_matched.all():
            return was_held_out | ~is_matched
        is_new = self.trained.lacks(fingerprints(rows, self.shift(rows)))
        if self.side and self.are_later_new:
            is_new |= self.side.holds_out(rows)
        is_new &= self._within(self.edited, rows)[1]
        return np.where(is_matched, was_held_out, is_new)

    def _within(self, files: np.ndarray, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Whether each row lies in one of these files, and whether training left it out.

        The second is true of all rows outside the files.
        """
        position = np.asarray(rows.position)
        is_inside = np.zeros(len(rows), bool)
        is_untrained = np.ones(len(rows), bool)
        starts, _, counts = files.T
        overlaps = (starts <= position[-1]) & (position[0] < starts + counts)
        for start, old_start, count in files[overlaps]:
            part = slice(*np.searchsorted(position, [start, start + count]))
            as_then = dataclasses.replace(rows[part], position=position[part] - start + old_start)
            is_inside[part] = True
            is_untrained[part] &= self.side.holds_out(as_then) if self.side else False
        return is_inside, is_untrained


@dataclass(frozen=True)
class Contestant:
    """A model in a comparison. With no `unseen`, it trained on none of the rows of its shards."""

    model: Model
    unseen: Unseen | None = None

    def positions(self, shard: Shard) -> np.ndarray:
        """The positions of the shard's labelled rows that the model has not trained on."""
        parts = [np.zeros(0, np.int64)]
        for rows in shard.rows():
            is_fair = rows.is_labelled()
            if self.unseen:
                is_fair &= self.unseen.of(rows)
            parts.append(np.asarray(rows.position)[is_fair])
        return np.concatenate(parts)


def _shared(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[np.isin(first, second)]


def count_fair(contestants: Sequence[Contestant], shards: Sequence[Shard]) -> tuple[int, int]:
    """How many rows neither of two models trained on, and how many the second did not."""
    first, second = map(Contestant.positions, contestants, shards)
    return len(_shared(first, second)), len(second)


def evaluate_fair(
    contestants: Sequence[Contestant], shards: Sequence[Shard]
) -> list[Evaluation | None]:
    """Evaluate two models on the rows that neither trained on.

    `shards` holds the same shard twice, as each model reads it.
    """
    fair = _shared(*map(Contestant.positions, contestants, shards))

    def evaluation(model: Model, shard: Shard) -> Evaluation | None:
        chosen = (rows[np.isin(np.asarray(rows.position), fair)] for rows in shard.rows())
        return fold(add, (evaluate_rows(model, rows) for rows in chosen if len(rows)))

    return list(map(evaluation, [contestant.model for contestant in contestants], shards))
