"""Support vector machines, with LIBSVM's problems. For each pair of classes:

    minimise  alpha' Q alpha / 2 - sum(alpha)   with  y' alpha = 0,  0 <= alpha_i <= C * weight_i

where Q_ij = y_i y_j K(x_i, x_j). For regression:

    minimise  beta' K beta / 2 - y' beta + epsilon |beta|_1
    with      sum(beta) = 0,  |beta_i| <= C * weight_i

See `mapfit.learners.svm.cascade` for their rounds.
"""

import functools
import warnings
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.metaestimators import available_if

from mapfit.core.block import Block, Matrix, join
from mapfit.core.errors import FitWarning, InputError, require
from mapfit.driver.job import Job
from mapfit.driver.profile import Totals
from mapfit.learners.base import Estimator, FitResult, Probabilistic, Regressor, WeightedClassifier
from mapfit.learners.batched_fit import BatchedFit
from mapfit.learners.parameters import (
    COUNT,
    FLAG,
    NONE,
    POSITIVE,
    Rule,
    estimator,
    number,
    one_of,
    seed,
)
from mapfit.learners.svm import calibration, path
from mapfit.learners.svm.cascade import Cascade
from mapfit.mappers.svm import training_rows
from mapfit.models.svm import SupportVectors
from mapfit.reducers import concatenate
from mapfit.solvers.svm.kernels import KERNELS, Kernel, KernelMatrix
from mapfit.solvers.svm.pairs import PairTrainer
from mapfit.solvers.svm.svr import SVRTrainer
from mapfit.solvers.svm.trainer import Trainer

GATHER_BYTES = 1 << 30
"""By default, rows that take less than this are solved in one piece, which is faster."""


@estimator
class BaseSVM(Estimator):
    """A kernel machine, trained by a cascade.

    Parameters
    ----------
    C : float
        The weight of the loss against the margin.
    kernel : {"rbf", "linear", "poly", "sigmoid"}
        The kernel, as in LIBSVM.
    degree : int
        Of the polynomial kernel.
    gamma : float, "scale" or "auto"
        The kernel's coefficient. "auto" is 1 / n_features, and "scale" divides that by the variance
        of all values.
    coef0 : float
        The constant in the polynomial and sigmoid kernels.
    tol : float
        The largest KKT gap, as LIBSVM's -e. It is checked in float64.
    scheme : {"cascade", "harp"}
        Solve the shards' support vectors on the driver, or run Harp's loop.
    max_rounds : int
        The most merged solves, or Harp's rounds.
    max_iter : int
        The most SMO steps of each solve. -1 is LIBSVM's own bound.
    kernel_budget : float
        A product of more kernel values than this runs on the engine. With None, it depends on what
        a round costs.

    Attributes
    ----------
    support_ : ndarray of shape (n_vectors,)
        The support vectors' positions in the input.
    support_vectors_ : ndarray or sparse matrix
        Their features.
    n_support_ : ndarray of shape (n_classes,)
        How many each class has.
    dual_coef_ : ndarray of shape (n_classes - 1, n_vectors)
        Their signed multipliers.
    intercept_ : ndarray of shape (n_pairs,)
        Each machine's bias.
    coef_ : ndarray of shape (n_pairs, n_features)
        The weights. Only for a linear kernel.
    gamma_ : float
        The gamma that was used.
    gap_ : float
        The largest KKT gap of any machine, over all rows.
    history_ : list of dict
        After each round: the support vectors, the rows that the driver held, and the gap.
    """

    _table_scale = "standard"
    _rules: ClassVar[dict[str, Rule]] = {
        "kernel": one_of(*KERNELS),
        "degree": number(0, whole=True),
        "gamma": POSITIVE | one_of("scale", "auto"),
        "coef0": number(),
        "scheme": one_of("cascade", "harp"),
        "max_rounds": COUNT,
        "max_iter": COUNT | one_of(-1),
        "kernel_budget": POSITIVE | NONE,
    }
    C: float = 1.0
    _: KW_ONLY
    kernel: str = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    scheme: str = "cascade"
    max_rounds: int = 50
    max_iter: int = -1
    kernel_budget: float | None = None

    def _trainer(self, job: Job, totals: Totals) -> Trainer:
        raise NotImplementedError

    def _settings(self, job: Job) -> dict[str, Any]:
        kernel = Kernel(self.kernel, self._gamma(job), float(self.coef0), int(self.degree))
        max_steps = None if self.max_iter == -1 else int(self.max_iter)
        return {"kernel": kernel, "tol": float(self.tol), "max_steps": max_steps}

    def _sigmoids(self, job: Job, cascade: Cascade) -> np.ndarray | None:
        return None

    def batched_fit(self, job: Job, across_folds: bool = False) -> BatchedFit | None:
        """Machines that are solved in one piece share a round, and start from each other."""
        if across_folds and (self.gamma == "scale" or job.encoding.categories):
            return None  # Gamma, or the number of columns, would depend on the test rows.
        is_batchable = self._solver == "block" and not getattr(self, "probability", False)
        return path.fit_paths if is_batchable and self._can_gather(job) else None

    @property
    def _solver(self) -> str:
        return getattr(self, "solver", "block")

    def _can_gather(self, job: Job) -> bool:
        return self.scheme == "cascade" and job.profile.size <= GATHER_BYTES

    def _fit(self, job: Job) -> FitResult:
        trainer = self._trainer(job, job.profile.totals)
        stage = "train" if job.profile.is_mixed else "sample"
        all_rows = None
        if len(job.shards) == 1 or (self.n_shards is None and self._can_gather(job)):
            stage = "solve"
            all_rows = _gather(job, trainer)
        cascade = Cascade(trainer, self.scheme, self.max_rounds, stage)
        with job.keeping_checkpoints():
            job.drive([cascade.on(job, self.kernel_budget, all_rows)])
            fitted = self._assemble(job, cascade)
        _warn_if_memorised(fitted.predictor, job.profile.rows)
        return fitted

    def _assemble(self, job: Job, cascade: Cascade) -> FitResult:
        """The model of a cascade that has ended."""
        solution = cascade.solution
        assert solution is not None
        if not (np.isfinite(solution.objective).all() and np.isfinite(solution.bias).all()):
            raise InputError(
                "the kernel's values overflow: scale the features, or lower gamma or degree"
            )
        kernel = cascade.trainer.kernel
        sigmoids = self._sigmoids(job, cascade)
        support, beta = cascade.support
        labels = None if job.encoding.classes is None else support.y
        vectors = support.X.astype(np.float64)
        predictor = SupportVectors(
            kernel, vectors, labels, beta, solution.bias, support.position, sigmoids
        )
        details = {
            "solver": self._solver,
            "gamma": kernel.gamma,
            "support_vectors": len(support),
            "gap": solution.gap,
            "merged_solves": cascade.solves,
            "steps": solution.steps.tolist(),
            "history": cascade.history,
        }
        return FitResult(
            predictor, float(solution.objective.sum()), self._trouble(cascade), details
        )

    def _gamma(self, job: Job) -> float:
        if not isinstance(self.gamma, str):
            return float(self.gamma)
        features = job.profile.features
        variance = features.variance.mean() + features.mean.var() if self.gamma == "scale" else 1.0
        return float(1 / (job.encoding.width * variance)) if variance > 0 else 1.0

    def _trouble(self, cascade: Cascade) -> str | None:
        assert cascade.solution is not None
        gap = cascade.solution.gap
        # LIBSVM stops by a gap that it computes from float32 kernel values.
        if gap <= self.tol * (2 if self._solver == "libsvm" or self.scheme == "harp" else 1):
            return None
        if self.scheme == "harp":
            remedy = "Raise max_rounds, or use scheme='cascade'"
        elif cascade.solves >= self.max_rounds:
            remedy = "Raise max_rounds"
        else:
            remedy = "Scale the features (--scale standard), lower C, or raise max_iter"
        return f"the KKT gap is {gap:.3g}, above tol={self.tol:g}. {remedy}"

    @property
    def _svm(self) -> SupportVectors:
        assert isinstance(self._model.predictor, SupportVectors)
        return self._model.predictor

    @property
    def support_(self) -> np.ndarray:
        return self._svm.position

    @property
    def support_vectors_(self) -> Matrix:
        return self._svm.vectors

    @property
    def n_support_(self) -> np.ndarray:
        if self._svm.labels is None:
            return np.array([len(self._svm.beta)])
        return np.bincount(self._svm.labels, minlength=self._svm.n_classes)

    @property
    def dual_coef_(self) -> np.ndarray:
        return self._svm.beta.T * self._svm.orientation

    @property
    def intercept_(self) -> np.ndarray:
        return self._svm.bias * self._svm.orientation

    @property
    def coef_(self) -> np.ndarray:
        if self._svm.kernel.name != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        return self._svm.as_linear.coef.T

    @property
    def gamma_(self) -> float:
        return self._svm.kernel.gamma

    @property
    def gap_(self) -> float:
        """The largest KKT gap of any machine, over all rows."""
        return float(self._model.training["gap"])

    @property
    def history_(self) -> list[dict[str, Any]]:
        """After each round: the support vectors, the rows that the driver held, and the gap."""
        return list(self._model.training["history"])

    @property
    def n_iter_(self) -> np.ndarray:
        """Each machine's SMO steps in the last solve."""
        return np.array(self._model.training["steps"])


@estimator
class CascadeSVC(Probabilistic, WeightedClassifier, BaseSVM):
    """A support vector classifier, in place of scikit-learn's `SVC`.

    It trains one machine for each pair of classes, and `objective_` is their sum.

    Parameters
    ----------
    probability : bool
        Whether to calibrate probabilities, by five-fold cross-validation.
    random_state : int or RandomState
        Seeds those folds. None means 0.
    decision_function_shape : {"ovr", "ovo"}
        A decision value for each class, or for each pair.
    solver : {"block", "libsvm"}
        mapfit's own solver, or LIBSVM, which needs the `libsvm` extra.

    Examples
    --------
    >>> X, y = [[0], [1], [4], [5]], ["low", "low", "high", "high"]
    >>> mapfit.CascadeSVC().fit(X, y).predict([[0.5], [4.5]]).tolist()
    ['low', 'high']
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "decision_function_shape": one_of("ovr", "ovo"),
        "solver": one_of("block", "libsvm"),
        "probability": FLAG,
    }
    _: KW_ONLY
    probability: bool = False
    random_state: Any = None
    decision_function_shape: str = "ovr"
    solver: str = "block"

    def check_parameters(self) -> None:
        super().check_parameters()
        if self.solver == "libsvm":
            require("libsvm", "libsvm")
            if self.max_iter != -1:
                raise InputError("solver='libsvm' takes no max_iter: use solver='block'")

    def _trainer(self, job: Job, totals: Totals) -> Trainer:
        if self.solver == "libsvm" and job.is_weighted:
            raise InputError(
                "solver='libsvm' takes no row weights: use class_weight, or solver='block'"
            )
        C = self.C * self._class_factors(job, totals)
        return PairTrainer(C=C, solver=self.solver, **self._settings(job))

    def _sigmoids(self, job: Job, cascade: Cascade) -> np.ndarray | None:
        if not self.probability:
            return None
        return calibration.sigmoids(job, cascade, seed(self.random_state))

    predict_proba = available_if(lambda self: self.probability)(Probabilistic.predict_proba)
    predict_log_proba = available_if(lambda self: self.probability)(Probabilistic.predict_log_proba)

    def decision_function(self, X: Any) -> np.ndarray:
        """The decision values of the rows `X`. For two classes, a positive one means the second."""
        scores = self._scores(X)
        svm = self._svm
        if svm.n_classes == 2:
            return scores[:, 0]
        if self.decision_function_shape == "ovo":
            return scores
        # As in scikit-learn: the votes, plus a confidence too small to overturn one.
        confidence = scores @ svm.pair_signs
        return np.asarray(svm.votes(scores) + confidence / (3 * (np.abs(confidence) + 1)))


@estimator
class CascadeSVR(Regressor, BaseSVM):
    """Support vector regression, in place of scikit-learn's `SVR`.

    Parameters
    ----------
    epsilon : float
        Errors of up to this cost nothing.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 5, 7]
    >>> mapfit.CascadeSVR(10, kernel="linear").fit(X, y).predict([[4]]).round(0).tolist()
    [9.0]
    """

    _rules: ClassVar[dict[str, Rule]] = {"epsilon": number(0)}
    _: KW_ONLY
    epsilon: float = 0.1

    def _trainer(self, job: Job, totals: Totals) -> Trainer:
        C = np.array([float(self.C)])
        return SVRTrainer(C=C, epsilon=float(self.epsilon), **self._settings(job))


def _gather(job: Job, trainer: Trainer) -> Block:
    blocks = job.run(functools.partial(training_rows, trainer), concatenate, "gathering the rows")
    return join(blocks)


def _warn_if_memorised(svm: Any, rows: int) -> None:
    """Name the cause when an RBF kernel is so narrow that no row resembles any other."""
    count = len(svm.beta)
    if svm.kernel.name != "rbf" or rows < 50 or count < 0.95 * rows:
        return
    probes = np.arange(0, count, max(1, count // 64))
    matrix = KernelMatrix(svm.kernel, svm.vectors)
    similarity = matrix.product(probes, np.arange(count), np.ones(count)) - 1
    if np.median(similarity) < 0.01:
        warnings.warn(
            f"{count:,} of {rows:,} rows are support vectors, because gamma={svm.kernel.gamma:g}"
            " is so large for these features that no row resembles another. The model will do"
            " little better than a constant guess: scale the features (--scale maxabs or"
            " standard), or use gamma='scale'",
            FitWarning,
            stacklevel=4,
        )
