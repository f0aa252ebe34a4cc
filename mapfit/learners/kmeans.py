"""k-means.

    minimise  sum_i weight_i * |x_i - its nearest centre|^2

The start is k-means|| (Bahmani, Moseley, Vattani, Kumar and Vassilvitskii, 2012): a few rounds draw
distant rows as candidates, which the driver clusters. Then each round sends the centres, and gets
back each cluster's sum and weight. All random choices go by a row's position, not by its shard.
"""

import functools
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClusterMixin, TransformerMixin

from mapfit.core import threads
from mapfit.core.block import Block, dense, join
from mapfit.core.errors import InputError
from mapfit.core.plain import plain
from mapfit.core.rounds import Round, fold
from mapfit.driver.job import Job
from mapfit.learners.base import FitResult, Predicting
from mapfit.learners.parameters import COUNT, Rule, estimator, number, one_of, seed
from mapfit.mappers import kmeans
from mapfit.models.kmeans import Centroids
from mapfit.reducers import add
from mapfit.solvers.lloyd import Centres, kmeans_plusplus

DRAWS = 2
SAMPLE_PER_CLUSTER = 400
TRIALS = 4
"""Seedings that the driver tries for each start, since they cost no round."""


@plain("lloyd")
@dataclass
class Lloyd:
    centres: np.ndarray
    mean: np.ndarray
    enough: float
    """It stops when the centres' squared moves sum to no more than this."""
    max_iter: int
    history: list[float] = field(default_factory=list)
    """The inertia after each step, less the rows' scatter about `mean`, which never changes."""
    status: str = "running"
    empty: list[int] = field(default_factory=list)

    @property
    def progress(self) -> str:
        return f"step {len(self.history) + 1}"

    def ask(self) -> Round[Any] | None:
        if self.status != "running":
            return None
        if self.empty:
            return Round(
                functools.partial(
                    kmeans.candidates, self.centres, len(self.empty), len(self.history)
                ),
                add,
            )
        return Round(functools.partial(kmeans.sums, self.centres), add)

    def tell(self, result: Any) -> None:
        if self.empty:  # Move each centre that has no rows to a distant row, if there is one.
            self.centres[self.empty[: len(result.rows)]] = dense(result.rows.X)
            self.empty = []
            self.status = "running" if len(result.rows) else "converged"
            return
        weights = result[1][:, None]
        before = self.centres
        self.centres = np.where(weights > 0, result[0] / np.where(weights > 0, weights, 1), before)
        self.history.append(-float(np.sum(weights * (self.centres - self.mean) ** 2)))
        self.empty = np.flatnonzero(weights == 0).tolist()
        if np.sum((self.centres - before) ** 2) <= self.enough and not self.empty:
            self.status = "converged"
        elif len(self.history) >= self.max_iter:
            self.status = "max_iter"

    def on(self, rows: Block) -> "Lloyd":
        """Run on rows that the driver holds."""
        while self.status == "running" and not self.empty:
            self.tell(fold(add, map(Centres(self.centres).sums, rows.tiles())))
        return self


def _ranked(runs: list[Lloyd]) -> list[Lloyd]:
    """Best first. Runs that differ only by rounding, which depends on the shards, keep their order.

    They have found the same clusters, but numbered them differently.
    """
    best = min(run.history[-1] for run in runs)
    return sorted(runs, key=lambda run: round(1 - run.history[-1] / best, 9) if best else 0.0)


@estimator
class KMeans(ClusterMixin, TransformerMixin, Predicting):
    """k-means clustering.

    Parameters
    ----------
    n_clusters : int
        The number of centres.
    init : "k-means||" or array of shape (n_clusters, n_features)
        The start. k-means|| is the parallel form of scikit-learn's k-means++.
    n_init : int or "auto"
        How many starts, of which the best is kept. They share their rounds. "auto" is one.
    max_iter : int
        The most steps.
    tol : float
        It stops when the centres' squared moves sum to this share of the mean variance.
    random_state : int or RandomState
        Seeds the starts. None means 0.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centres.
    inertia_ : float
        The weighted sum of the rows' squared distances from their centres.
    labels_ : ndarray of shape (n_samples,)
        Each training row's cluster. Only for data in memory.

    Examples
    --------
    >>> model = mapfit.KMeans(2).fit([[0], [1], [10], [11]])
    >>> sorted(model.cluster_centers_.ravel().tolist())
    [0.5, 10.5]
    """

    _task = "unsupervised"
    _table_scale = "standard"
    _rules: ClassVar[dict[str, Rule]] = {
        "n_clusters": COUNT,
        "n_init": COUNT | one_of("auto"),
        "init": one_of("k-means||")
        | Rule("an array of centres", lambda value: np.ndim(value) == 2),
        "tol": number(0),
    }
    n_clusters: int = 8
    _: KW_ONLY
    init: Any = "k-means||"
    n_init: int | str = "auto"
    max_iter: int = 300
    tol: float = 1e-4
    random_state: Any = None

    def _fit(self, job: Job) -> FitResult:
        features = job.profile.features
        rows = job.profile.totals.rows
        if rows < self.n_clusters:
            raise InputError(f"n_samples={rows} should be >= n_clusters={self.n_clusters}")
        enough = self.tol * float(features.variance.mean())
        starts = [
            Lloyd(centres, features.mean, enough, self.max_iter)
            for centres in self._starts(job, enough)
        ]
        best = _ranked(job.drive(starts))[0]
        mapper = functools.partial(kmeans.outcome, best.centres, job.is_in_memory)
        inertia, labels = job.run(mapper, name="labelling")
        self.__dict__.pop("labels_", None)
        if labels:
            self.labels_ = np.concatenate(list(labels.values()))
        history = [value - best.history[-1] + float(inertia) for value in best.history]
        trouble = "it reached max_iter" if best.status == "max_iter" else None
        details = {"iterations": len(best.history), "history": history}
        return FitResult(Centroids(best.centres, features.mean), float(inertia), trouble, details)

    def _starts(self, job: Job, enough: float) -> list[np.ndarray]:
        count = self.n_clusters
        first = seed(self.random_state)
        if not isinstance(self.init, str):
            if np.shape(self.init) != (count, job.encoding.width):
                raise InputError(
                    f"init must have the shape {count, job.encoding.width}, not"
                    f" {np.shape(self.init)}"
                )
            return [np.array(self.init, float)]
        rows = self._summary(job, first)

        def trial(number: int) -> Lloyd:
            return Lloyd(
                kmeans_plusplus(rows, count, np.random.default_rng([first, number])),
                job.profile.features.mean,
                enough,
                100,
            ).on(rows)

        starts = 1 if isinstance(self.n_init, str) else self.n_init
        with threads.blas(1):
            trials = threads.parallel_map(trial, range(starts * TRIALS))
        return [one.centres for one in _ranked(trials)[:starts]]

    def _summary(self, job: Job, first: int) -> Block:
        """A few weighted rows that stand for all: k-means||'s candidates, which reach the small and
        distant clusters, and a uniform sample, which gives the large ones their shape."""
        count = self.n_clusters
        rows = job.sample(
            min(SAMPLE_PER_CLUSTER * count, max(job.profile.rows // 16, 2_000, 10 * count)), first
        )
        if len(rows) == job.profile.rows:
            return rows
        drawn = rows[:1]
        for draw in range(1, DRAWS + 1):
            mapper = functools.partial(kmeans.candidates, dense(drawn.X), count, first + draw)
            drawn = join([drawn, job.run(mapper, name="drawing candidates").rows])
        centres = np.array(dense(drawn.X), float)
        weights = job.run(functools.partial(kmeans.sums, centres), name="weighing candidates")[1]
        # A candidate's weight is shared with the sampled rows that are nearest to it.
        both = join([drawn, rows])
        owners = Centres(centres).labels(both.X)
        shares = np.bincount(owners, both.weight, len(centres))
        return replace(
            both, weight=both.weight * (weights / np.where(shares > 0, shares, 1))[owners]
        )

    def transform(self, X: Any) -> np.ndarray:
        """The distance of each row of `X` from each centre."""
        return np.sqrt(self._scores(X))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit to `X` with its `sample_weight`, and return each row's cluster. `y` is ignored."""
        self.fit(X, y, sample_weight)
        return self.labels_ if hasattr(self, "labels_") else self.predict(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of `X`, weighted by `sample_weight`. `y` is ignored."""
        return -float(
            np.sum(self._scores(X).min(axis=1) * (1 if sample_weight is None else sample_weight))
        )

    @property
    def cluster_centers_(self) -> np.ndarray:
        return self._predictor.centres

    @property
    def inertia_(self) -> float:
        return self.objective_
