"""A linear model with crossed random effects for users and items (Bates et al., 2015)."""

import functools
from collections.abc import Sequence
from dataclasses import KW_ONLY, replace

import numpy as np

from mapfit.core import threads
from mapfit.core.errors import InputError
from mapfit.driver.job import Job
from mapfit.learners.base import FitResult
from mapfit.learners.parameters import estimator, seed
from mapfit.learners.recommenders.base import Recommender
from mapfit.mappers import ratings
from mapfit.models.ensembles import Member, averaged
from mapfit.models.linear import Linear
from mapfit.solvers import mixed_effects

MOST_LEVELS = 12_000


@estimator
class MixedEffects(Recommender):
    """rating = mean + covariates + user effect + item effect + noise, by maximum likelihood.

    One round sums the sparse Gram matrix, and `objective_` is the deviance. In files, the label is
    `rating` unless another is named.

    Parameters
    ----------
    covariates : sequence of str
        Further columns, with fixed effects.

    Attributes
    ----------
    variances_ : dict
        Those of the "user" effects, the "item" effects and the "noise".
    coef_ : ndarray
        In the order of `encoded_names_`, per unit of each raw number.

    Examples
    --------
    >>> X = [(user, item) for user in 'abcd' for item in 'xyz']
    >>> y = [5, 3, 1, 4, 3, 2, 5, 4, 1, 4, 2, 1]
    >>> model = mapfit.MixedEffects().fit(X, y)
    >>> model.recommend([('new', 'y')], n=1)['item'].to_pylist()
    ['x']
    """

    _: KW_ONLY
    covariates: Sequence[str] = ()

    def _covariates(self) -> tuple[str, ...]:
        return (self.covariates,) if isinstance(self.covariates, str) else tuple(self.covariates)

    def _fit(self, job: Job) -> FitResult:
        ids = self._checked_ids(job)
        mean = job.profile.totals.mean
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
            fits = threads.parallel_map(
                lambda gram: mixed_effects.solve(gram[0], many, few, gram[1]), grams
            )
        members = [
            Member(Linear(fit.coef[:-1, None], fit.coef[-1:] + mean), rows)
            for fit, (_, rows) in zip(fits, grams, strict=True)
        ]
        *effects, noise = np.mean([fit.variances for fit in fits], axis=0).tolist()
        variances = dict(zip(("user", "item", "noise"), (*effects[::order], noise), strict=True))
        linear = averaged(members)
        assert isinstance(linear, Linear)
        deviance = sum(fit.deviance for fit in fits)
        return FitResult(replace(linear, errors=None), deviance, None, {"variances": variances})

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
