"""Recommenders for tables of (user, item, rating).

With one chunk, the result does not depend on the shards. With more, the rows are split at random,
and the chunks' predictions are averaged (Yancey and Matloff, 2018).
"""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from scipy import sparse

from mapfit.core import threads
from mapfit.core.errors import InputError
from mapfit.core.plain import plain
from mapfit.core.rounds import Round, together
from mapfit.data.arrow_types import as_table
from mapfit.data.dataset import Dataset
from mapfit.data.rows import spelling
from mapfit.engines import EngineLike, Session, session
from mapfit.learners import inputs, recommending
from mapfit.learners.base import DataNeeds, Fitted, Regressor
from mapfit.learners.job import Job, job
from mapfit.learners.parameters import COUNT, FLAG, POSITIVE, Rule, estimator, seed
from mapfit.mappers import ratings
from mapfit.models.ensembles import Ensemble, Member, averaged
from mapfit.models.predictors import Linear, Predictor
from mapfit.models.ratings import Factors, Ids, Neighbours
from mapfit.reducers import concatenate
from mapfit.solvers import mixed

MOST_LEVELS = 12_000
BUCKET_ROWS = 1 << 23


def _ids(column: np.ndarray) -> pa.Array:
    """An array's column of users or items. None and NaN are missing."""
    if column.dtype != object:
        return pa.array(column)
    return pa.array([None if one is None or one != one else spelling(one) for one in column])


@dataclass(frozen=True)
class RatingNeeds(DataNeeds):
    ids: tuple[str, str]
    """The columns of the user and the item."""
    covariates: tuple[str, ...] | None
    """None if the estimator takes none."""

    def table(self, X: Any) -> Any:
        """An array becomes a table of the two columns."""
        if isinstance(X, Dataset) or inputs.is_spark_frame(X) or as_table(X) is not None:
            return X
        if hasattr(X, "iloc") and X.shape[1:] == (2,):
            return X.set_axis(list(self.ids), axis=1)
        X = X if isinstance(X, np.ndarray) else np.array(X, object)  # Floats would merge long ids.
        if X.ndim != 2 or X.shape[1] != 2:
            raise InputError("X must be a table, or an array of two columns: the user and the item")
        return pa.table([_ids(column) for column in X.T], names=list(self.ids))

    def dataset(self, live: Session, X: Any, y: Any = None, weight: Any = None) -> Dataset:
        return super().dataset(live, self.table(X), y, weight)

    @contextmanager
    def job(self, engine: EngineLike, X: Any, y: Any = None, weight: Any = None) -> Iterator[Job]:
        with session(engine) as live:
            data = self.dataset(live, X, y, weight)
            if self.covariates is None and set(data.features) - set(self.ids):
                raise InputError("this recommender takes no covariates: use MixedEffects")
            if data.through or data.text:
                raise InputError("a recommender takes no steps and no text")
            label = data.label or (None if data.memory and y is not None else "rating")
            others = () if self.covariates is None else (*self.covariates, *data.features)
            features = (*self.ids, *others)
            data = replace(data, label=label, features=features, ids=self.ids, scale="standard")
            with job(data, task=self.task, engine=live, n_shards=self.n_shards) as prepared:
                yield prepared


@estimator
class Recommender(Regressor):
    """`user` and `item` name columns, of any type. An array holds just those two. In files, the
    label is `rating` unless another is named. An unknown user or item gets a baseline."""

    _rules: ClassVar[dict[str, Rule]] = {"n_chunks": COUNT}
    _: KW_ONLY
    user: str = "user"
    item: str = "item"
    n_chunks: int = 1
    random_state: Any = None

    def recommend(self, X: Any, n: int = 10) -> pa.Table:
        """For each user in some ratings, the best `n` items that they have not rated there."""
        with session(self._engine_for(X)) as live:
            data = inputs.as_dataset(live, self.data_needs().table(X))
            return pa.concat_tables(recommending.top_items(live, self._model, data, n))

    def _scores(self, X: Any) -> np.ndarray:
        return super()._scores(self.data_needs().table(X))

    def data_needs(self) -> RatingNeeds:
        ids = (str(self.user), str(self.item))
        return RatingNeeds("regress", self.n_shards, "standard", True, ids, self._covariates())

    def _covariates(self) -> tuple[str, ...] | None:
        return None

    def _checked_ids(self, job: Job) -> Ids:
        if self.n_chunks > max(1, job.profile.rows // 50):
            raise InputError(f"{job.profile.rows} ratings are too few for {self.n_chunks} chunks")
        return Ids.of(job.encoding)

    def _combined(self, predictors: Sequence[Predictor], weights: Sequence[float]) -> Predictor:
        members = list(map(Member, predictors, weights))
        return Ensemble(members, "average") if len(members) > 1 else predictors[0]

    @property
    def users_(self) -> list[str]:
        return self._model.encoding.categories[0]

    @property
    def items_(self) -> list[str]:
        return self._model.encoding.categories[1]


@estimator
class MixedEffects(Recommender):
    """rating = mean + covariates + user effect + item effect + noise, by maximum likelihood.

    One round sums the sparse Gram matrix. `objective_` is the deviance.
    """

    _: KW_ONLY
    covariates: Sequence[str] = ()

    def _covariates(self) -> tuple[str, ...]:
        return (self.covariates,) if isinstance(self.covariates, str) else tuple(self.covariates)

    def _fit(self, job: Job) -> Fitted:
        ids, mean = self._checked_ids(job), job.profile.totals.mean
        if (dense := job.encoding.width - max(ids.users, ids.items)) > MOST_LEVELS:
            raise InputError(
                f"the fewer of users and items, with the covariates, may number {MOST_LEVELS:,},"
                f" not {dense:,}: use ALS"
            )
        order = 1 if ids.users >= ids.items else -1
        many, few = [ids.user_columns, ids.item_columns][::order]
        grams = job.run(
            functools.partial(ratings.grams, self.n_chunks, seed(self.random_state), mean)
        )
        with threads.blas(max(1, threads.budget() // len(grams))):
            fits = threads.spread(lambda gram: mixed.solve(gram[0], many, few, gram[1]), grams)
        members = [
            Member(Linear(fit.coef[:-1, None], fit.coef[-1:] + mean), rows)
            for fit, (_, rows) in zip(fits, grams, strict=True)
        ]
        *effects, noise = np.mean([fit.variances for fit in fits], axis=0).tolist()
        variances = dict(zip(("user", "item", "noise"), (*effects[::order], noise), strict=True))
        linear = averaged(members)
        assert isinstance(linear, Linear)
        deviance = sum(fit.deviance for fit in fits)
        return Fitted(replace(linear, errors=None), deviance, None, {"variances": variances})

    @property
    def variances_(self) -> dict[str, float]:
        return self._model.training["variances"]

    @property
    def coef_(self) -> np.ndarray:
        """In the order of `encoded_names_`, per unit of each raw number."""
        coef = self._predictor.coef[:, 0].copy()
        scale = np.asarray(self._model.encoding.scaling.scale)
        coef[: len(scale)] /= scale
        return coef


@plain("als")
@dataclass
class Alternation:
    """Without `nonnegative`, the last column of each side holds its effects."""

    chunk: int
    sides: list[np.ndarray]
    mean: float
    alpha: float
    nonnegative: bool
    half_steps: int
    totals: list[np.ndarray] = field(default_factory=lambda: [np.zeros(0)] * 2)
    history: list[float] = field(default_factory=list)

    @property
    def progress(self) -> str:
        return f"half-step {len(self.history) + 1} of {self.half_steps}"

    def ask(self) -> "Alternation | None":
        return self if len(self.history) < self.half_steps else None

    def round(self, folder: str, shards: list[int], buckets: int) -> Round[Any]:
        side = len(self.history) % 2
        fixed, offsets = self.sides[1 - side].copy(), np.zeros(len(self.sides[1 - side]))
        if not self.nonnegative:
            offsets, fixed[:, -1] = self.mean + fixed[:, -1], 1.0
        uris = [f"{folder}/{self.chunk}-{side}-{{}}-{shard}" for shard in shards]
        rows = -(-len(self.sides[side]) // buckets)
        return Round(
            ratings.HalfStep(uris, rows, fixed, offsets, self.alpha, self.nonnegative), concatenate
        )

    def tell(self, buckets: list[tuple[np.ndarray, np.ndarray, float]]) -> None:
        side, (solved, totals, errors) = len(self.history) % 2, zip(*buckets, strict=True)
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
    """rating = mean + user effect + item effect + user factors . item factors, by alternating least
    squares, with `alpha` weighted by each one's ratings (Zhou, Wilkinson, Schreiber and Pan, 2008).

    With `nonnegative`, the rating is only the product, of factors that are not negative. A round
    sends one side's factors, and gets back the other's. `objective_` is the RMSE in training.
    """

    _rules: ClassVar[dict[str, Rule]] = {"rank": COUNT, "alpha": POSITIVE, "nonnegative": FLAG}
    rank: int = 10
    _: KW_ONLY
    alpha: float = 0.1
    max_iter: int = 10
    nonnegative: bool = False

    def _fit(self, job: Job) -> Fitted:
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
            Alternation(chunk, [np.zeros((ids.users, rank)), start], *settings)
            for chunk in range(self.n_chunks)
        ]
        fits = job.drive(
            fits,
            lambda asking: together([fit.round(folder, shards, buckets) for fit in asking]),
            range(buckets),
        )
        history = np.mean([fit.history for fit in fits], axis=0).tolist()
        predictor = self._combined(
            [fit.predictor(ids) for fit in fits], [fit.totals[0].sum() for fit in fits]
        )
        details = {"iterations": self.max_iter, "history": history}
        return Fitted(predictor, history[-1], None, details)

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


@estimator
class NearestUsers(Recommender):
    """The `n_neighbors` most similar users who rated the item; see `models.ratings.Neighbours`.

    The model is the ratings themselves, gathered in one round. Repeated ratings are averaged.
    """

    _rules: ClassVar[dict[str, Rule]] = {"n_neighbors": COUNT}
    n_neighbors: int = 40

    def _fit(self, job: Job) -> Fitted:
        if job.is_weighted:
            raise InputError("NearestUsers takes no row weights")
        ids, tables = self._checked_ids(job), []
        mapper = functools.partial(ratings.triples, ids, self.n_chunks, seed(self.random_state))
        blocks = job.run(mapper, concatenate, "gathering the ratings")
        for parts in zip(*blocks, strict=True):
            users, items, values, ones = map(np.concatenate, zip(*parts, strict=True))
            sums, counts = (
                sparse.csr_matrix((data, (users, items)), (ids.users, ids.items))
                for data in (values, ones)
            )
            sums.data /= counts.data
            tables.append(sums)
        predictors = [Neighbours(ids, table, self.n_neighbors) for table in tables]
        return Fitted(self._combined(predictors, [table.nnz for table in tables]), 0.0)
