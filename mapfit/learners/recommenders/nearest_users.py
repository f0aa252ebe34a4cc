"""User-based collaborative filtering."""

import functools
from typing import ClassVar

import numpy as np
from scipy import sparse

from mapfit.core.errors import InputError
from mapfit.driver.job import Job
from mapfit.learners.base import FitResult
from mapfit.learners.parameters import COUNT, Rule, estimator, seed
from mapfit.learners.recommenders.base import Recommender
from mapfit.mappers import ratings
from mapfit.models.ratings import Neighbours
from mapfit.reducers import concatenate


@estimator
class NearestUsers(Recommender):
    """The `n_neighbors` most similar users who rated the item; see `models.ratings.Neighbours`.

    The model is the ratings themselves, gathered in one round. Repeated ratings are averaged.
    """

    _rules: ClassVar[dict[str, Rule]] = {"n_neighbors": COUNT}
    n_neighbors: int = 40

    def _fit(self, job: Job) -> FitResult:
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
        return FitResult(self._combined(predictors, [table.nnz for table in tables]), 0.0)
