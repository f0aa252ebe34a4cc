"""Matrix factorisation by alternating least squares (Zhou, Wilkinson, Schreiber and Pan, 2008)."""

import functools
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

import numpy as np

from mapfit.core.plain import plain
from mapfit.core.rounds import Round
from mapfit.driver.job import Job
from mapfit.learners.base import FitResult
from mapfit.learners.parameters import COUNT, FLAG, POSITIVE, Rule, estimator, seed
from mapfit.learners.recommenders.base import Recommender
from mapfit.mappers import ratings
from mapfit.models.linear import Linear
from mapfit.models.ratings import Factors, Ids
from mapfit.reducers import concatenate

BUCKET_ROWS = 1 << 23


@dataclass(frozen=True)
class Buckets:
    """Where `ratings.scatter` left the sorted ratings."""

    folder: str
    shards: list[int]
    count: int


@plain("als")
@dataclass
class AlsSolver:
    """Without `nonnegative`, the last column of each side holds its effects."""

    chunk: int
    sides: list[np.ndarray]
    mean: float
    alpha: float
    nonnegative: bool
    half_steps: int
    totals: list[np.ndarray] = field(default_factory=lambda: [np.zeros(0)] * 2)
    history: list[float] = field(default_factory=list)

    def read_from(self, buckets: Buckets) -> None:
        """The files are no part of the saved state, since a resumed job writes its own."""
        self._buckets = buckets

    @property
    def progress(self) -> str:
        return f"half-step {len(self.history) + 1} of {self.half_steps}"

    def ask(self) -> Round[Any] | None:
        if len(self.history) >= self.half_steps:
            return None
        buckets = self._buckets
        side = len(self.history) % 2
        fixed = self.sides[1 - side].copy()
        offsets = np.zeros(len(self.sides[1 - side]))
        if not self.nonnegative:
            offsets = self.mean + fixed[:, -1]
            fixed[:, -1] = 1.0
        uris = [f"{buckets.folder}/{self.chunk}-{side}-{{}}-{shard}" for shard in buckets.shards]
        rows = -(-len(self.sides[side]) // buckets.count)
        mapper = ratings.HalfStep(uris, rows, fixed, offsets, self.alpha, self.nonnegative)
        return Round(mapper, concatenate, tasks=buckets.count)

    def tell(self, buckets: list[tuple[np.ndarray, np.ndarray, float]]) -> None:
        side = len(self.history) % 2
        (solved, totals, errors) = zip(*buckets, strict=True)
        count, rank = self.sides[side].shape
        self.sides[side] = np.stack(solved, axis=1).reshape(-1, rank)[:count]
        self.totals[side] = np.stack(totals, axis=1).ravel()[:count]
        self.history.append(float(np.sqrt(max(sum(errors), 0) / self.totals[side].sum())))

    def predictor(self, ids: Ids) -> Factors:
        factors = self.sides if self.nonnegative else [side[:, :-1] for side in self.sides]
        means = np.array(
            [np.average(side, 0, totals) for side, totals in zip(factors, self.totals, strict=True)]
        )
        centred = [
            (side - mean) * (totals > 0)[:, None]
            for side, mean, totals in zip(factors, means, self.totals, strict=True)
        ]
        effects = np.append(centred[0] @ means[1], centred[1] @ means[0])
        effects += 0 if self.nonnegative else np.concatenate([side[:, -1] for side in self.sides])
        intercept = np.array([means[0] @ means[1] + self.mean * (not self.nonnegative)])
        return Factors(ids, Linear(effects[:, None], intercept), np.vstack(centred), means)


@estimator
class ALS(Recommender):
    """rating = mean + user effect + item effect + user factors . item factors.

    A round sends one side's factors, and gets back the other's. `objective_` is the RMSE in
    training. In files, the label is `rating` unless another is named.

    Parameters
    ----------
    rank : int
        The number of factors.
    alpha : float
        The L2 penalty, which is weighted by each user's and item's number of ratings.
    max_iter : int
        How often each side is solved.
    nonnegative : bool
        If true, the rating is only the product, of factors that are not negative.

    Attributes
    ----------
    user_factors_ : ndarray of shape (n_users, rank)
        In the order of `users_`. Only with one chunk.
    item_factors_ : ndarray of shape (n_items, rank)
        In the order of `items_`. Only with one chunk.

    Examples
    --------
    >>> X = [(user, item) for user in 'abcd' for item in 'xyz']
    >>> y = [5, 3, 1, 4, 3, 2, 5, 4, 1, 4, 2, 1]
    >>> model = mapfit.ALS(rank=1).fit(X, y)
    >>> model.recommend([('new', 'y')], n=1)['item'].to_pylist()
    ['x']
    """

    _rules: ClassVar[dict[str, Rule]] = {"rank": COUNT, "alpha": POSITIVE, "nonnegative": FLAG}
    rank: int = 10
    _: KW_ONLY
    alpha: float = 0.1
    max_iter: int = 10
    nonnegative: bool = False

    def _fit(self, job: Job) -> FitResult:
        ids = self._checked_ids(job)
        first = seed(self.random_state)
        folder = job.session.folder()
        # Every task writes to every bucket, so both are as few as the slots and the memory allow.
        needed = max(job.session.workers.slots, -(-job.profile.rows // BUCKET_ROWS))
        buckets = min(needed, len(job.shards))
        scatter = functools.partial(ratings.scatter, ids, self.n_chunks, first, buckets, folder)
        groups = [job.shards[start::buckets] for start in range(buckets)]
        sorting = Round(scatter, concatenate)
        shards = job.session.run(sorting, groups, "sorting by user and by item") or []
        rank = self.rank + (not self.nonnegative)
        start = np.random.default_rng(first).standard_normal((ids.items, rank)) / np.sqrt(rank)
        start = np.abs(start) if self.nonnegative else start * (np.arange(rank) < self.rank)
        mean = job.profile.totals.mean
        settings = (mean, float(self.alpha), bool(self.nonnegative), 2 * self.max_iter)
        fits = [
            AlsSolver(chunk, [np.zeros((ids.users, rank)), start], *settings)
            for chunk in range(self.n_chunks)
        ]
        for fit in fits:
            fit.read_from(Buckets(folder, shards, buckets))
        job.drive(fits)
        history = np.mean([fit.history for fit in fits], axis=0).tolist()
        predictor = self._combined(
            [fit.predictor(ids) for fit in fits], [fit.totals[0].sum() for fit in fits]
        )
        details = {"iterations": self.max_iter, "history": history}
        return FitResult(predictor, history[-1], None, details)

    def _factors(self, side: int) -> np.ndarray:
        if not isinstance(found := self._predictor, Factors):
            raise AttributeError("each chunk has factors of its own")
        return np.split(found.factors, [found.ids.users])[side] + found.means[side]

    @property
    def user_factors_(self) -> np.ndarray:
        return self._factors(0)

    @property
    def item_factors_(self) -> np.ndarray:
        return self._factors(1)
