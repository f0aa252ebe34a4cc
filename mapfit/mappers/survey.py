"""The first round: everything about the data that no shard can decide alone."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from mapfit.core.block import Block
from mapfit.core.limits import MAX_CLASSES
from mapfit.core.rounds import fold
from mapfit.core.sampling import uniform_hash
from mapfit.data.rows import Categorical, Rows
from mapfit.data.shard import Shard
from mapfit.reducers import add
from mapfit.reducers.moments import Moments
from mapfit.reducers.selections import Sample
from mapfit.reducers.value_counts import ValueCounts
from mapfit.reducers.words import WordCounts

ORDER_SAMPLE = 100_000
MOST_EXAMPLES = 256
EXAMPLE_CELLS = 1 << 13


@dataclass(frozen=True)
class Survey:
    """Statistics of the labelled rows. A field is None if there are none, or it does not apply."""

    rows: dict[int, int]
    """All the rows of each shard, labelled or not."""
    shard_classes: dict[int, int] | None = None
    """How many classes each shard holds."""
    numbers: Moments | None = None
    widths: ValueCounts | None = None
    """The lengths of vectors, which must agree."""
    zero_indices: int = 0
    """Chunks of LIBSVM text that use index 0."""
    categories: list[ValueCounts] | None = None
    words: list[WordCounts] | None = None
    classes: ValueCounts | None = None
    """Each class's rows and weight."""
    weight: float = 0.0
    weighted_rows: int = 0
    weighted_target: float = 0.0
    target: Moments | None = None
    sparse_chunks: int = 0
    examples: dict[int, Sample] | None = None
    """The raw numbers of a few dense rows, by their width, to check a model's graph on."""


@dataclass(frozen=True)
class SurveyRequest:
    count_words: bool
    measure: bool
    most_categories: int


def survey(request: SurveyRequest, shard: Shard) -> Survey:
    total = fold(add, (_survey(shard.index, rows, request) for rows in shard.rows()))
    total = total or Survey({shard.index: 0})
    n_classes = len(total.classes.totals) if total.classes else 0
    return replace(total, shard_classes={shard.index: n_classes})


def _survey(index: int, all_rows: Rows, request: SurveyRequest) -> Survey:
    rows = all_rows.labelled()
    counts = {index: len(all_rows)}
    if not len(rows):
        return Survey(counts)
    weight = np.ones(len(rows)) if rows.weight is None else rows.weight
    label = rows.label
    classes = None
    if isinstance(label, Categorical):
        totals = zip(label.values.tolist(), label.totals(), label.totals(weight), strict=False)
        classes = ValueCounts(
            MAX_CLASSES, {value: np.array([count, mass]) for value, count, mass in totals if count}
        )
    is_sparse = sparse.issparse(rows.numbers)
    measure = Moments.bounds if is_sparse and not request.measure else Moments.of
    return Survey(
        counts,
        numbers=measure(rows.numbers),
        widths=None if rows.indexed else ValueCounts(1, {rows.numbers.shape[1]: 1}),
        zero_indices=int(rows.indexed and rows.numbers.indices.min(initial=1) == 0),
        categories=[
            ValueCounts(request.most_categories, column.counts()) for column in rows.categories
        ],
        words=[WordCounts.of(bag) for bag in rows.texts] if request.count_words else None,
        classes=classes,
        weight=float(weight.sum()),
        weighted_rows=int(np.count_nonzero(weight)),
        weighted_target=float(weight @ label) if isinstance(label, np.ndarray) else 0.0,
        target=Moments.of(label[:, None]) if isinstance(label, np.ndarray) else None,
        sparse_chunks=int(is_sparse),
        examples=None if is_sparse else _examples(rows),
    )


def _examples(rows: Rows) -> dict[int, Sample]:
    width = rows.numbers.shape[1]
    count = int(np.clip(EXAMPLE_CELLS // max(width, 1), 2, MOST_EXAMPLES))
    chosen = np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)
    keys = uniform_hash(np.asarray(rows.position)[chosen], 0)
    return {width: Sample.of(count, rows.numbers[chosen], keys)}


def moments(shard: Shard) -> Moments | None:
    """The moments of the encoded features."""
    return fold(add, (Moments.of(block.X) for block in shard))


def sample(share: float, seed: int, shard: Shard) -> list[Block]:
    """About this share of the encoded rows, chosen by their positions."""
    return [
        block[uniform_hash(block.position, seed) < share] if share < 1 else block for block in shard
    ]


def count_rows(shard: Shard) -> list[int]:
    return [sum(map(len, shard.rows()))]


def uses_index_zero(shard: Shard) -> int:
    return sum(rows.numbers.indices.min(initial=1) == 0 for rows in shard.rows())


def sample_order(shard: Shard, as_number: bool = False) -> Sample | None:
    """A sample of the hold-out's order column, or with `as_number` of the first numeric one."""

    def sample(rows: Rows) -> Sample:
        order = np.asarray(rows.numbers[:, 0] if as_number else rows.order)
        present = ~np.isnan(order)
        keys = uniform_hash(np.asarray(rows.position)[present], 0)
        return Sample.of(ORDER_SAMPLE, order[present], keys)

    return fold(add, (sample(rows.labelled()) for rows in shard.rows()))
