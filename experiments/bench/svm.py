"""Kernel machines, beside LIBSVM on all cores and oneDAL in float32."""

import functools
from importlib.util import find_spec
from typing import Any

import numpy as np
from libsvm.svmutil import svm_train
from scipy import sparse
from sklearn.preprocessing import scale

import mapfit
from experiments import inputs
from experiments.timing import Side, race
from experiments.timing import race_header as header
from mapfit.core.block import dense

__all__ = ["ALL", "header"]


def _vectors(count: int) -> str:
    return f"{count:,} vectors"


def _classify(
    work: str,
    X: Any,
    y: np.ndarray,
    test: tuple[Any, np.ndarray],
    C: float,
    gamma: float,
    predicting: bool = False,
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
    ours = mapfit.CascadeSVC(C, gamma=gamma)
    race(work, Side("mapfit", lambda: ours.fit(X, y), judge), *peers)
    if predicting and find_spec("sklearnex"):

        def accuracy(labels: np.ndarray) -> str:
            return f"accuracy {np.mean(labels == test[1]):.4f}"

        rough = np.float32(test[0])
        race(
            "Its prediction of mnist.t",
            Side("mapfit", lambda: ours.predict(test[0]), accuracy),
            Side("oneDAL", lambda: peer.predict(rough), accuracy),
        )


def a9a() -> None:
    _classify("RBF SVC, a9a", *inputs.libsvm("a9a"), inputs.libsvm("a9a.t", 123), 1, 0.05)


def mnist() -> None:
    _classify("RBF SVC, MNIST", *inputs.mnist(), inputs.mnist("mnist.t"), 10, 0.02, predicting=True)


def waves() -> None:
    _classify("RBF SVC, 50,000 wave rows", *inputs.waves(50_000), inputs.waves(10_000, 1), 10, 2)


def cover_type() -> None:
    X, y = inputs.cover_type()
    _classify("RBF SVC, cover type", X, y, (X[::20], y[::20]), 10, 1)


def w8a() -> None:
    X, y = inputs.libsvm("w8a")
    _classify("RBF SVC, w8a", X, y, (X[::10], y[::10]), 10, 0.05)


def cadata() -> None:
    X, y = inputs.libsvm("cadata")
    X, y = scale(X.toarray()), scale(y)

    def judge(model: Any) -> str:
        return f"R² {model.score(X[::10], y[::10]):.4f}, {_vectors(len(model.support_))}"

    csr = sparse.csr_matrix(X)
    peers = [
        Side(
            "LIBSVM",
            lambda: svm_train(y, csr, "-q -s 3 -c 10 -g 0.5 -m 8000"),
            lambda model: _vectors(model.l),
        )
    ]
    if find_spec("sklearnex"):
        from sklearnex.svm import SVR

        peer = SVR(C=10, gamma=0.5, cache_size=8000)
        peers.append(Side("oneDAL", lambda: peer.fit(np.float32(X), np.float32(y)), judge))
    race(
        "RBF SVR, cadata",
        Side("mapfit", lambda: mapfit.CascadeSVR(10, gamma=0.5).fit(X, y), judge),
        *peers,
    )


ALL = [a9a, mnist, waves, cover_type, w8a, cadata]
