"""Predictors of ratings. Their features are covariates, then one-hot users, then one-hot items."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from mapfit.core.block import Matrix
from mapfit.core.jit import compiled
from mapfit.core.plain import plain
from mapfit.core.threads import budget, parallel_map
from mapfit.data.encoding import Encoding
from mapfit.models.base import Predictor
from mapfit.models.ensembles import Ensemble
from mapfit.models.linear import Linear
from mapfit.models.onnx.features import Features
from mapfit.models.onnx.graph import ExportError


@plain("ids")
@dataclass(frozen=True)
class Ids:
    """Where users and items lie among the features."""

    start: int
    users: int
    items: int

    @classmethod
    def of(cls, encoding: Encoding) -> "Ids":
        users, items = map(len, encoding.categories[:2])
        return cls(len(encoding.mean), users, items)

    @property
    def user_columns(self) -> slice:
        return slice(self.start, self.start + self.users)

    @property
    def item_columns(self) -> slice:
        return slice(self.start + self.users, self.start + self.users + self.items)

    def numbers(self, X: Matrix) -> tuple[np.ndarray, np.ndarray]:
        """Each row's user and item, or -1 for one that training did not see."""
        marks = np.zeros((X.shape[1], 2))
        marks[self.user_columns, 0] = np.arange(1, self.users + 1)
        marks[self.item_columns, 1] = np.arange(1, self.items + 1)
        users, items = (X @ marks).T.astype(np.int32) - 1
        return users, items


@plain("factors")
@dataclass(frozen=True)
class Factors(Predictor):
    """The linear effects, plus the dot product of the user's and the item's factors.

    Factors are stored minus their mean, so an unknown user or item counts as an average one.
    """

    ids: Ids
    effects: Linear
    factors: np.ndarray
    """(users + items, rank)"""
    means: np.ndarray
    """(2, rank)"""

    def sides(self) -> list[np.ndarray]:
        """Two matrices, which turn the features into the user's factors and the item's."""
        is_user = (np.arange(len(self.factors)) < self.ids.users)[:, None]
        return [self.factors * is_user, self.factors * ~is_user]

    def scores(self, X: Matrix, excess: np.ndarray | None = None) -> Matrix:
        users, items = self.ids.numbers(X)
        products = np.einsum("ij,ij->i", self.factors[users], self.factors[self.ids.users + items])
        return self.effects.scores(X) + (products * (users >= 0) * (items >= 0))[:, None]

    def graph_scores(self, features: Features) -> str:
        graph = features.graph
        products = graph.ReduceSum(graph.Mul(*map(features.times, self.sides())), [1])
        return graph.Add(self.effects.graph_scores(features), products)


@plain("neighbours")
@dataclass(frozen=True)
class Neighbours(Predictor):
    """The user's mean, plus the similarity-weighted deviation of the k most similar users who rated
    the item. Similarity is 1 / (1 + the mean squared difference on shared items)."""

    ids: Ids
    ratings: sparse.csr_matrix
    k: int

    @cached_property
    def _tables(self) -> tuple[sparse.csc_matrix, np.ndarray, np.ndarray]:
        """The ratings by item, the users' means and the items'. Index -1 is the overall mean."""
        by_item = self.ratings.tocsc()
        overall = self.ratings.data.mean()

        def means(table: Matrix, axis: int) -> np.ndarray:
            counts = np.diff(table.indptr)
            own = np.ravel(table.sum(axis)) / np.maximum(counts, 1)
            return np.append(np.where(counts, own, overall), overall)

        return by_item, means(self.ratings, 1), means(by_item, 0)

    def scores(self, X: Matrix, excess: np.ndarray | None = None) -> Matrix:
        return self.of_pairs(*self.ids.numbers(X))[:, None]

    def graph_scores(self, features: Features) -> str:
        raise ExportError("it predicts from the users' own ratings, which are not for phones")

    def of_pairs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        by_item, user_means, item_means = self._tables
        is_known = np.append(np.diff(self.ratings.indptr) > 0, False)[users]
        out = np.where(is_known, user_means[users], item_means[items])
        pending = np.flatnonzero(is_known & (items >= 0))
        tables = [(table.indptr, table.indices, table.data) for table in (self.ratings, by_item)]
        parts = np.array_split(pending[np.argsort(users[pending], kind="stable")], 4 * budget())
        parallel_map(
            lambda part: _add_neighbours(*tables, user_means, self.k, users, items, part, out),
            parts,
        )
        return np.clip(out, self.ratings.data.min(), self.ratings.data.max())


def every_item(predictor: Predictor | None, ids: Ids, X: Matrix) -> np.ndarray:
    """(rows, items): the rating of each item, for rows that name none."""
    users = ids.numbers(X)[0]
    match predictor:
        case Ensemble():
            pairs = zip(predictor.shares, predictor.members, strict=True)
            return np.sum(
                [share * every_item(member.predictor, ids, X) for share, member in pairs], axis=0
            )
        case Factors(factors=factors):
            user_factors = factors[users] * (users >= 0)[:, None]
            return every_item(predictor.effects, ids, X) + user_factors @ factors[ids.users :].T
        case Neighbours():
            items = np.tile(np.arange(ids.items, dtype=np.int32), len(users))
            return predictor.of_pairs(np.repeat(users, ids.items), items).reshape(len(users), -1)
        case Linear():
            return predictor.scores(X) + predictor.coef[ids.item_columns, 0]
    raise TypeError(predictor)


Table = tuple[np.ndarray, np.ndarray, np.ndarray]


@compiled
def _add_neighbours(
    by_user: Table,
    by_item: Table,
    means: np.ndarray,
    k: int,
    users: np.ndarray,
    items: np.ndarray,
    pending: np.ndarray,
    out: np.ndarray,
) -> None:
    """The `pending` rows are sorted by user, so each user's similarities are computed once."""
    starts, raters, ratings = by_item
    shared, squares = np.zeros(len(means)), np.zeros(len(means))
    last_user = -1
    best, deviations = np.empty(k + 1), np.empty(k + 1)
    for row in pending:
        user = users[row]
        if user != last_user:
            last_user = user
            shared[:], squares[:] = 0, 0
            for own in range(by_user[0][user], by_user[0][user + 1]):
                item, rating = by_user[1][own], by_user[2][own]
                for at in range(np.uint64(starts[item]), np.uint64(starts[item + 1])):
                    shared[np.uint32(raters[at])] += 1
                    squares[np.uint32(raters[at])] += (ratings[at] - rating) ** 2
        best[:], deviations[:] = 0, 0
        for at in range(starts[items[row]], starts[items[row] + 1]):
            other = raters[at]
            similarity = shared[other] / max(shared[other] + squares[other], 1.0)
            place = k
            while place > 0 and best[place - 1] < similarity and other != user:
                best[place], deviations[place] = best[place - 1], deviations[place - 1]
                place -= 1
            best[place], deviations[place] = similarity, ratings[at] - means[other]
        if best[0] > 0:
            out[row] += (best[:k] * deviations[:k]).sum() / best[:k].sum()
