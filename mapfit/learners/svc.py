"""Support vector classification, one against one, as in LIBSVM. For each pair of classes:

    minimise  alpha' Q alpha / 2 - sum(alpha)   with  y' alpha = 0,  0 <= alpha_i <= C * weight_i

where Q_ij = y_i y_j K(x_i, x_j). See `mapfit.learners.cascade` for its rounds.
"""

import warnings
from typing import Any

import numpy as np

from mapfit.core.block import Matrix
from mapfit.core.errors import FitWarning, InputError, require
from mapfit.engines import EngineLike
from mapfit.learners.base import Classifier, Fitted
from mapfit.learners.cascade import Cascade
from mapfit.learners.job import Job
from mapfit.models.predictors import SupportVectors
from mapfit.solvers.svm.kernels import KERNELS, Kernel, Space
from mapfit.solvers.svm.pairs import Trainer, signs

GATHER_BYTES = 1 << 30
"""By default, rows that take less than this are solved in one piece, which is faster."""


class CascadeSVC(Classifier):
    """`tol` bounds the KKT gap, as LIBSVM's -e does, and is checked in float64.

    `solver="libsvm"` puts LIBSVM itself in place of the block solver, and `scheme="harp"` runs
    Harp's loop. `max_rounds` bounds the merged solves, or Harp's rounds. `max_iter` bounds the SMO
    steps of each solve; -1 means LIBSVM's own bound. `objective_` is the sum over all pairs.
    """

    _table_scale = "standard"

    def __init__(
        self,
        C: float = 1.0,
        *,
        kernel: str = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        class_weight: dict[Any, float] | str | None = None,
        decision_function_shape: str = "ovr",
        solver: str = "block",
        scheme: str = "cascade",
        max_rounds: int = 50,
        max_iter: int = -1,
        engine: EngineLike = None,
        n_shards: int | None = None,
    ) -> None:
        self.C, self.kernel, self.degree, self.gamma, self.coef0 = C, kernel, degree, gamma, coef0
        self.tol, self.class_weight = tol, class_weight
        self.decision_function_shape = decision_function_shape
        self.solver, self.scheme, self.max_rounds, self.max_iter = (
            solver,
            scheme,
            max_rounds,
            max_iter,
        )
        self.engine, self.n_shards = engine, n_shards

    def check_parameters(self) -> None:
        super().check_parameters()
        self._require_number("C", above=0)
        self._require_choice("kernel", KERNELS)
        self._require_number("degree", least=0, whole=True)
        if isinstance(self.gamma, str):
            self._require_choice("gamma", ("scale", "auto"))
        else:
            self._require_number("gamma", above=0)
        self._require_number("coef0")
        self._require_number("tol", above=0)
        self._require_choice("decision_function_shape", ("ovr", "ovo"))
        self._require_choice("solver", ("block", "libsvm"))
        self._require_choice("scheme", ("cascade", "harp"))
        self._require_number("max_rounds", least=1, whole=True)
        if self.max_iter != -1:
            self._require_number("max_iter", least=1, whole=True)
        if self.solver == "libsvm":
            require("libsvm", "libsvm")
            if self.max_iter != -1:
                raise InputError("solver='libsvm' takes no max_iter: use solver='block'")

    def _fit(self, job: Job) -> Fitted:
        if self.solver == "libsvm" and job.is_weighted:
            raise InputError(
                "solver='libsvm' takes no row weights: use class_weight, or solver='block'"
            )
        kernel = Kernel(self.kernel, self._gamma(job), float(self.coef0), int(self.degree))
        steps = None if self.max_iter == -1 else int(self.max_iter)
        trainer = Trainer(
            kernel, self.C * self._class_factors(job), float(self.tol), steps, self.solver
        )
        is_small = (
            self.n_shards is None and self.scheme == "cascade" and job.profile.size <= GATHER_BYTES
        )
        stage = (
            "gather"
            if is_small or len(job.shards) == 1
            else "train"
            if job.profile.is_mixed
            else "lend"
        )
        (cascade,) = job.drive([Cascade(trainer, self.scheme, self.max_rounds, stage)])

        pool, machines = cascade.pool, cascade.machines
        assert pool is not None and machines is not None
        if not (np.isfinite(machines.objective).all() and np.isfinite(machines.bias).all()):
            raise InputError(
                "the kernel's values overflow: scale the features, or lower gamma or degree"
            )
        chosen = np.flatnonzero(machines.is_support)
        chosen = chosen[np.lexsort((pool.position[chosen], pool.y[chosen]))]
        support = pool[chosen]
        beta = machines.alpha[chosen] * signs(support.y, len(trainer.C))
        predictor = SupportVectors(
            kernel, support.X.astype(np.float64), support.y, beta, machines.bias, support.position
        )
        _warn_if_memorised(predictor, job.profile.rows)
        details = {
            "solver": self.solver,
            "gamma": kernel.gamma,
            "support_vectors": len(support),
            "gap": machines.gap,
            "merged_solves": cascade.solves,
            "steps": machines.steps.tolist(),
            "history": cascade.history,
        }
        return Fitted(predictor, float(machines.objective.sum()), self._trouble(cascade), details)

    def _gamma(self, job: Job) -> float:
        if not isinstance(self.gamma, str):
            return float(self.gamma)
        profile = job.profile
        variance = profile.variance.mean() + profile.mean.var() if self.gamma == "scale" else 1.0
        return float(1 / (job.encoding.width * variance)) if variance > 0 else 1.0

    def _trouble(self, cascade: Cascade) -> str | None:
        assert cascade.machines is not None
        gap = cascade.machines.gap
        # LIBSVM stops by a gap that it computes from float32 kernel values.
        if gap <= self.tol * (2 if self.solver == "libsvm" or self.scheme == "harp" else 1):
            return None
        if self.scheme == "harp":
            remedy = "Raise max_rounds, or use scheme='cascade'"
        elif cascade.solves >= self.max_rounds:
            remedy = "Raise max_rounds"
        else:
            remedy = "Scale the features (--scale standard), lower C, or raise max_iter"
        return f"the KKT gap is {gap:.3g}, above tol={self.tol:g}. {remedy}"

    def decision_function(self, X: Any) -> np.ndarray:
        scores, svm = self._scores(X), self._svm
        if svm.n_classes == 2:
            return scores[:, 0]
        if self.decision_function_shape == "ovo":
            return scores
        # As in scikit-learn: the votes, plus a confidence too small to overturn one.
        confidence = scores @ svm.ballot
        return np.asarray(svm.votes(scores) + confidence / (3 * (np.abs(confidence) + 1)))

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
        """The largest KKT gap of any pair, over all rows."""
        return float(self._model.training["gap"])

    @property
    def history_(self) -> list[dict[str, Any]]:
        """After each round: the support vectors, the rows that the driver held, and the gap."""
        return list(self._model.training["history"])

    @property
    def n_iter_(self) -> np.ndarray:
        """Each pair's SMO steps in the last solve."""
        return np.array(self._model.training["steps"])


def _warn_if_memorised(svm: SupportVectors, rows: int) -> None:
    """Name the cause when an RBF kernel is so narrow that no row resembles any other."""
    count = len(svm.labels)
    if svm.kernel.name != "rbf" or rows < 50 or count < 0.95 * rows:
        return
    probes = np.arange(0, count, max(1, count // 64))
    likeness = Space(svm.kernel, svm.vectors).times(probes, np.arange(count), np.ones(count)) - 1
    if np.median(likeness) < 0.01:
        warnings.warn(
            f"{count:,} of {rows:,} rows are support vectors, because gamma={svm.kernel.gamma:g}"
            " is so large for"
            " these features that no row resembles another. The model will do little better than a"
            " constant guess: scale the features (--scale maxabs or standard), or use"
            " gamma='scale'",
            FitWarning,
            stacklevel=4,
        )
