"""Fitted steps that can precede any learner. Scalers need only the survey round, and are exact."""

from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import TransformerMixin

from mapfit.core.block import dense
from mapfit.data.dataset import Dataset
from mapfit.data.steps import Binarising, Binning, Scaling, Step
from mapfit.driver.job import Job
from mapfit.learners.base import Estimator, FitResult
from mapfit.learners.parameters import FLAG, Rule, estimator, number, one_of, seed
from mapfit.models.transformation import Transformation

QUANTILE_ROWS = 200_000
QUANTILE_CELLS = 1 << 26


class Transformer(TransformerMixin, Estimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Arrays are transformed at once. A data set stays lazy, and is transformed as it is read."""

    _task = "unsupervised"

    def _step(self, job: Job) -> Step:
        raise NotImplementedError

    def _fit(self, job: Job) -> FitResult:
        return FitResult(Transformation(self._step(job)), 0.0)

    def fit(self, X: Any, y: Any = None) -> Self:  # type: ignore[override]
        """Fit to the rows `X`. `y` is ignored, and so are row weights."""
        return super().fit(X)

    def transform(self, X: Any) -> Any:
        """The new features of `X`. A data set stays lazy, and is transformed as it is read."""
        if not isinstance(X, Dataset):
            return self._scores(X)
        own = self._model.as_encoding
        return replace(X, through=X.through.before(own) if X.through else own)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The new features' names. `input_features` names the columns of an array."""
        has_own_names = input_features is None or self._model.encoding.schema.is_named
        names = self.encoded_names_ if has_own_names else list(input_features)
        return np.array(self._predictor.step.names(names), object)


@estimator
class StandardScaler(Transformer):
    """Scales each feature to a mean of 0 and a variance of 1.

    Parameters
    ----------
    with_mean : bool
        Whether to subtract the mean, which makes sparse data dense.
    with_std : bool
        Whether to divide by the standard deviation.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,) or None
        What is subtracted.
    scale_ : ndarray of shape (n_features,) or None
        What is divided by.

    Examples
    --------
    >>> mapfit.StandardScaler().fit_transform([[0], [4]]).ravel().tolist()
    [-1.0, 1.0]
    """

    _rules: ClassVar[dict[str, Rule]] = {"with_mean": FLAG, "with_std": FLAG}
    _: KW_ONLY
    with_mean: bool = True
    with_std: bool = True

    def _step(self, job: Job) -> Step:
        scaling = job.profile.features.scaling(
            "standard", job.encoding.is_sparse and self.with_mean
        )
        return Scaling(
            scaling.offset if self.with_mean else None, scaling.scale if self.with_std else None
        )

    @property
    def mean_(self) -> np.ndarray | None:
        offset = self._predictor.step.offset
        return np.zeros(self._model.encoding.width) if offset is None and self.with_mean else offset

    @property
    def scale_(self) -> np.ndarray | None:
        return self._predictor.step.scale


@estimator
class MinMaxScaler(Transformer):
    """Scales each feature to the range from 0 to 1.

    Examples
    --------
    >>> mapfit.MinMaxScaler().fit_transform([[0], [1], [4]]).ravel().tolist()
    [0.0, 0.25, 1.0]
    """

    def _step(self, job: Job) -> Step:
        return job.profile.features.scaling("minmax", job.encoding.is_sparse)


@estimator
class MaxAbsScaler(Transformer):
    """Divides each feature by its largest magnitude, which keeps sparse data sparse.

    Examples
    --------
    >>> mapfit.MaxAbsScaler().fit_transform([[-4], [2]]).ravel().tolist()
    [-1.0, 0.5]
    """

    def _step(self, job: Job) -> Step:
        return job.profile.features.scaling("maxabs", job.encoding.is_sparse)


@estimator
class Binarizer(Transformer):
    """Makes each feature 0 or 1.

    Parameters
    ----------
    threshold : float
        Values above this become 1.

    Examples
    --------
    >>> mapfit.Binarizer(threshold=1).fit_transform([[0], [1], [4]]).ravel().tolist()
    [0.0, 0.0, 1.0]
    """

    _rules: ClassVar[dict[str, Rule]] = {"threshold": number()}
    _: KW_ONLY
    threshold: float = 0.0

    def _step(self, job: Job) -> Step:
        return Binarising(float(self.threshold))


@estimator
class KBinsDiscretizer(Transformer):
    """Cuts each feature into bins.

    Equal cuts merge, and a feature of two values, such as a one-hot column, keeps both.

    Parameters
    ----------
    n_bins : int
        The most bins for a feature.
    encode : {"onehot", "ordinal"}
        A sparse column for each bin, or the bin's number.
    strategy : {"quantile", "uniform"}
        Bins of equal counts, by a sample of about 200,000 rows, or of equal widths.
    random_state : int or RandomState
        Seeds that sample. None means 0.

    Attributes
    ----------
    bin_edges_ : list of ndarray
        For each feature, its lowest value, the cuts, and its highest.
    n_bins_ : ndarray of shape (n_features,)
        Each feature's number of bins.

    Examples
    --------
    >>> mapfit.KBinsDiscretizer(2, encode="ordinal").fit_transform([[0], [4]]).ravel().tolist()
    [0.0, 1.0]
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "n_bins": number(2, most=10_000, whole=True),
        "encode": one_of("onehot", "ordinal"),
        "strategy": one_of("quantile", "uniform"),
    }
    n_bins: int = 5
    _: KW_ONLY
    encode: str = "onehot"
    strategy: str = "quantile"
    random_state: Any = None

    def _step(self, job: Job) -> Step:
        features = job.profile.features
        levels = np.linspace(0, 100, self.n_bins + 1)
        edges = np.linspace(features.low, features.high, self.n_bins + 1)
        if self.strategy == "quantile":
            count = min(QUANTILE_ROWS, QUANTILE_CELLS // job.encoding.width)
            rows = job.sample(count, seed(self.random_state))
            edges[1:-1] = np.percentile(
                dense(rows.X), levels[1:-1], axis=0, method="averaged_inverted_cdf"
            )

        def distinct(cuts: np.ndarray) -> np.ndarray:
            unique = np.unique(cuts)
            return unique if len(unique) > 2 else np.linspace(cuts[0], cuts[-1], len(unique) + 1)

        return Binning([distinct(cuts) for cuts in edges.T], self.encode == "onehot")

    @property
    def bin_edges_(self) -> list[np.ndarray]:
        return self._predictor.step.edges

    @property
    def n_bins_(self) -> np.ndarray:
        return self._predictor.step.sizes
