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
    """The user's mean, plus how the most similar users who rated the item differ from theirs.

    Similarity is 1 / (1 + the mean squared difference on shared items). The model is the ratings
    themselves, with repeated ones averaged. In files, the label is `rating` unless another is
    named.

    Parameters
    ----------
    n_neighbors : int
        How many similar users count.

    Examples
    --------
    >>> X = [(user, item) for user in 'abcd' for item in 'xyz']
    >>> y = [5, 3, 1, 4, 3, 2, 5, 4, 1, 4, 2, 1]
    >>> model = mapfit.NearestUsers().fit(X, y)
    >>> model.recommend([('new', 'y')], n=1)['item'].to_pylist()
    ['x']
    """

    _rules: ClassVar[dict[str, Rule]] = {"n_neighbors": COUNT}
    n_neighbors: int = 40

    def _fit(self, job: Job) -> FitResult:
        if job.is_weighted:
            raise InputError("NearestUsers takes no row weights")
        ids = self._checked_ids(job)
        tables = []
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
