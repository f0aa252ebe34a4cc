"""Kernel machines, beside LIBSVM on all cores and oneDAL in float32."""

import functools
from importlib.util import find_spec
from typing import Any

import numpy as np
from libsvm.svmutil import svm_train
from scipy import sparse

import mapfit
from experiments import inputs
from experiments.timing import Side, race
from experiments.timing import race_header as header
from mapfit.core.block import dense

__all__ = ["ALL", "header"]


def _vectors(count: int) -> str:
    return f"{count:,} vectors"


def _classify(
    work: str, X: Any, y: np.ndarray, test: tuple[Any, np.ndarray], C: float, gamma: float
) -> None:
    def judge(model: Any, form: Any = np.asarray) -> str:
        accuracy = np.mean(model.predict(form(dense(test[0]))) == test[1])
        return f"accuracy {accuracy:.4f}, {_vectors(len(model.support_))}"

    csr, rough = sparse.csr_matrix(X), np.float32(dense(X))
    peers = [
        Side(
            "LIBSVM",
            lambda: svm_train(y, csr, f"-q -c {C} -g {gamma} -m 8000"),
            lambda model: _vectors(model.l),
        )
    ]
    if find_spec("sklearnex"):
        from sklearnex.svm import SVC

        peer = SVC(C=C, gamma=gamma, cache_size=8000)
        peers.append(
            Side("oneDAL", lambda: peer.fit(rough, y), functools.partial(judge, form=np.float32))
        )
    race(work, Side("mapfit", lambda: mapfit.CascadeSVC(C, gamma=gamma).fit(X, y), judge), *peers)


def a9a() -> None:
    _classify("RBF SVC, a9a", *inputs.libsvm("a9a"), inputs.libsvm("a9a.t", 123), 1, 0.05)


def mnist() -> None:
    _classify("RBF SVC, MNIST", *inputs.mnist(), inputs.mnist("mnist.t"), 10, 0.02)


def waves() -> None:
    _classify("RBF SVC, 50,000 wave rows", *inputs.waves(50_000), inputs.waves(10_000, 1), 10, 2)


ALL = [a9a, mnist, waves]
