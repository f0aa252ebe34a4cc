"""Regression for counts and positive amounts, with the mean exp(x' w + b).

    minimise  weighted mean of deviance(y_i, mean_i) / 2
              + alpha * (l1_ratio * |w|_1 + (1 - l1_ratio) * |w|^2 / 2)

See `mapfit.learners.linear.glm` for its rounds. The result is exact, however the rows are split.
"""

from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np

from mapfit.core.errors import InputError
from mapfit.driver.job import Job
from mapfit.driver.profile import Totals
from mapfit.learners.base import Regressor
from mapfit.learners.linear import glm
from mapfit.learners.parameters import Rule, estimator, number, one_of
from mapfit.solvers.glm.losses import Squared, Tweedie


@estimator
class _Deviance(Regressor, glm.Glm):
    """A model of the Tweedie family.

    Parameters
    ----------
    alpha : float
        The strength of the penalty.
    l1_ratio : float
        The share of the penalty that is L1, from 0 to 1.
    """

    _: KW_ONLY
    alpha: float = 1.0
    l1_ratio: float = 0.0

    @property
    def _family(self) -> Tweedie | Squared:
        raise NotImplementedError

    def _problems(self, job: Job, totals: Totals) -> list[glm.GlmProblem]:
        loss = self._family
        start = totals.mean
        if isinstance(loss, Tweedie):
            assert job.profile.target is not None
            lowest = job.profile.target.low[0]
            name = type(self).__name__
            if (loss.power >= 1 and lowest < 0) or (loss.power >= 2 and lowest <= 0):
                wanted = "positive" if loss.power >= 2 else "zero or more"
                raise InputError(
                    f"{name} needs labels that are {wanted}, and the lowest is {lowest:g}"
                )
            if start <= 0:
                raise InputError(f"{name} needs labels whose mean is positive")
            start = float(np.log(start))
        return [
            glm.GlmProblem(
                loss, self.alpha * totals.weight, self.l1_ratio, 1 / totals.weight, start
            )
        ]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The share of the deviance that is explained on `X` and `y`, weighted by
        `sample_weight`.

        On a data set `X` it is R squared.
        """
        from sklearn.metrics import d2_tweedie_score

        if y is None:
            return super().score(X)
        power = getattr(self._family, "power", 0)
        return float(d2_tweedie_score(y, self.predict(X), sample_weight=sample_weight, power=power))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = isinstance(self._family, Tweedie)
        return tags


@estimator
class PoissonRegressor(_Deviance):
    """Regression for counts, with a log link.

    Examples
    --------
    >>> model = mapfit.PoissonRegressor(alpha=0).fit([[0], [1], [2]], [1, 2, 4])
    >>> model.predict([[3]]).round(1).tolist()
    [8.0]
    """

    _family = Tweedie(1)


@estimator
class GammaRegressor(_Deviance):
    """Regression for positive amounts, with a log link.

    Examples
    --------
    >>> model = mapfit.GammaRegressor(alpha=0).fit([[0], [1], [2]], [1, 2, 4])
    >>> model.predict([[3]]).round(1).tolist()
    [8.0]
    """

    _family = Tweedie(2)


@estimator
class TweedieRegressor(_Deviance):
    """Regression in which the variance grows as a power of the mean.

    Parameters
    ----------
    power : float
        0 is normal, 1 Poisson and 2 gamma. Between 1 and 2, labels may be zero. None lies between 0
        and 1.
    link : {"auto", "identity", "log"}
        "auto" is the log for a positive power. The identity needs a power of 0.

    Examples
    --------
    >>> model = mapfit.TweedieRegressor(power=1.5, alpha=0).fit([[0], [1], [2]], [1, 2, 4])
    >>> model.predict([[3]]).round(1).tolist()
    [8.0]
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "power": number(most=0) | number(1),
        "link": one_of("auto", "identity", "log"),
    }
    _: KW_ONLY
    power: float = 0.0
    link: str = "auto"

    def check_parameters(self) -> None:
        super().check_parameters()
        if isinstance(self._family, Squared) and self.power != 0:
            raise InputError("the identity link is supported only with power=0: use link='log'")

    @property
    def _family(self) -> Tweedie | Squared:
        is_log = self.link == "log" or (self.link == "auto" and self.power > 0)
        return Tweedie(self.power) if is_log else Squared()
