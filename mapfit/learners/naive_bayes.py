"""Naive Bayes. One round gets each class's weight and sums, so the result is exact."""

import functools
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np

from mapfit.core.errors import InputError
from mapfit.driver.job import Job
from mapfit.learners.base import Classifier, FitResult, Probabilistic
from mapfit.learners.parameters import FLAG, NONE, POSITIVE, Rule, estimator, list_of, number
from mapfit.mappers import sums
from mapfit.models.naive_bayes import Gaussians, Multinomials

PRIOR = list_of(number(0)) | NONE


def _prior(given: Any, totals: np.ndarray) -> np.ndarray:
    prior = totals / totals.sum() if given is None else np.asarray(given, float)
    if len(prior) != len(totals) or not np.isclose(prior.sum(), 1):
        raise InputError(
            f"the priors must be {len(totals)} numbers, one for each class, that sum to 1"
        )
    return prior


class _Bayes(Probabilistic, Classifier):
    """Naive Bayes.

    Attributes
    ----------
    class_count_ : ndarray of shape (n_classes,)
        The weight of each class's rows.
    """

    def predict_joint_log_proba(self, X: Any) -> np.ndarray:
        """log P(x, class) for each row of `X` and each class."""
        return self._scores(X)

    @property
    def class_count_(self) -> np.ndarray:
        return self._predictor.totals


@estimator
class GaussianNB(_Bayes):
    """Naive Bayes with normal features.

    Parameters
    ----------
    priors : array of shape (n_classes,)
        The classes' probabilities. None takes them from the rows.
    var_smoothing : float
        This share of the largest variance of any feature is added to every variance.

    Attributes
    ----------
    theta_ : ndarray of shape (n_classes, n_features)
        The means.
    var_ : ndarray of shape (n_classes, n_features)
        The variances.
    class_prior_ : ndarray of shape (n_classes,)
        The classes' probabilities.

    Examples
    --------
    >>> X, y = [[0], [1], [4], [5]], ["low", "low", "high", "high"]
    >>> mapfit.GaussianNB().fit(X, y).predict([[0.5], [4.5]]).tolist()
    ['low', 'high']
    """

    _rules: ClassVar[dict[str, Rule]] = {"priors": PRIOR, "var_smoothing": number(0)}
    _: KW_ONLY
    priors: Any = None
    var_smoothing: float = 1e-9

    def _fit(self, job: Job) -> FitResult:
        features = job.profile.features
        totals = job.profile.totals.classes
        pivot = features.mean * (not job.encoding.is_sparse)
        first, second = job.run(
            functools.partial(sums.class_moments, len(totals), pivot), name="summing each class"
        )
        weight = np.where(totals > 0, totals, 1.0)[:, None]
        mean = first / weight
        scatter = np.maximum(second - first**2 / weight, 0)
        overall = (second.sum(axis=0) - first.sum(axis=0) ** 2 / totals.sum()) / totals.sum()
        variance = scatter / weight + max(self.var_smoothing * (overall.max() or 1.0), 1e-150)
        likelihood = np.sum(scatter / variance + totals[:, None] * np.log(2 * np.pi * variance)) / 2
        return FitResult(
            Gaussians(totals, _prior(self.priors, totals), mean + pivot, variance), likelihood
        )

    @property
    def theta_(self) -> np.ndarray:
        return self._predictor.mean

    @property
    def var_(self) -> np.ndarray:
        return self._predictor.variance

    @property
    def class_prior_(self) -> np.ndarray:
        return self._predictor.prior


@estimator
class MultinomialNB(_Bayes):
    """Naive Bayes for counts, such as those of words.

    Parameters
    ----------
    alpha : float
        What is added to each count.
    fit_prior : bool
        Whether the classes' probabilities come from the rows. Otherwise they are equal.
    class_prior : array of shape (n_classes,)
        If given, the classes' probabilities.

    Attributes
    ----------
    feature_count_ : ndarray of shape (n_classes, n_features)
        The weighted counts.
    feature_log_prob_ : ndarray of shape (n_classes, n_features)
        log P(feature given class).
    class_log_prior_ : ndarray of shape (n_classes,)
        log P(class).

    Examples
    --------
    >>> model = mapfit.MultinomialNB().fit([[3, 0], [0, 2]], ["ham", "spam"])
    >>> model.predict([[0, 1]]).tolist()
    ['spam']
    """

    _needs_moments = False
    _rules: ClassVar[dict[str, Rule]] = {"alpha": POSITIVE, "fit_prior": FLAG, "class_prior": PRIOR}
    _: KW_ONLY
    alpha: float = 1.0
    fit_prior: bool = True
    class_prior: Any = None

    def _fit(self, job: Job) -> FitResult:
        totals = job.profile.totals.classes
        if job.profile.features.low.min() < 0:
            raise InputError("Negative values in data passed to MultinomialNB: use GaussianNB")
        counts = job.run(functools.partial(sums.class_sums, len(totals)), name="summing each class")
        prior = _prior(self.class_prior, totals if self.fit_prior else np.ones(len(totals)))
        predictor = Multinomials(totals, prior, counts, float(self.alpha))
        return FitResult(predictor, -float(np.vdot(counts, predictor.as_linear.coef.T)))

    @property
    def feature_count_(self) -> np.ndarray:
        return self._predictor.counts

    @property
    def feature_log_prob_(self) -> np.ndarray:
        return self._predictor.as_linear.coef.T

    @property
    def class_log_prior_(self) -> np.ndarray:
        return self._predictor.as_linear.intercept

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = tags.classifier_tags.poor_score = True
        return tags
