"""Linear models on one machine, from memory, beside the fastest of scikit-learn, LIBLINEAR and
glum."""

import os
import time
import warnings
from typing import Any

import numpy as np
from glum import GeneralizedLinearRegressor
from scipy import sparse
from sklearn import linear_model, svm
from sklearn.base import clone

import mapfit
from experiments import inputs
from experiments.objectives import objective
from experiments.timing import Side, race
from experiments.timing import race_header as header

__all__ = ["ALL", "header"]
TOLERANCES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8)
SAME = 1e-6
"""A peer has the same answer when its objective is within this share of mapfit's."""


def compare(
    work: str,
    ours: Any,
    X: Any,
    y: np.ndarray,
    peers: dict[str, Any],
    tolerances: tuple[float, ...] = TOLERANCES,
) -> None:
    """Each peer gets the loosest tolerance at which it has the same answer, and the fastest
    races."""

    def measure(model: Any) -> float:
        return objective(ours, X, y, model.coef_, model.intercept_)

    goal, best = measure(ours.fit(X, y)) * (1 + SAME), (True, np.inf, "", None)
    for name, peer in peers.items() if os.environ.get("PEERS") != "no" else ():
        for tol in tolerances:
            trial = clone(peer).set_params(**{"gradient_tol" if name == "glum" else "tol": tol})
            began = time.perf_counter()
            with warnings.catch_warnings(action="ignore"):
                trial.fit(X, y)
            seconds, is_short = time.perf_counter() - began, measure(trial) > goal
            if not is_short or tol == tolerances[-1]:
                best = min(best, (is_short, seconds, name, trial))
            if not is_short or (not best[0] and seconds > best[1]):
                break

    def side(name: str, estimator: Any) -> Side:
        return Side(name, lambda: estimator.fit(X, y), lambda model: f"{measure(model):.8g}")

    race(work, side("mapfit", ours), side(*best[2:]))


def family(data: str, X: Any, score: np.ndarray) -> None:
    random, rows = np.random.default_rng(2), len(score)
    flips, noisy = inputs.coin_flips(score), score + random.standard_normal(rows)
    counts, amounts = random.poisson(np.exp(score / 3)), random.gamma(2, np.exp(score / 3))
    is_narrow, weak = X.shape[1] < 2_000, 1 / rows
    strong = np.abs(X.T @ (noisy - noisy.mean())).max() / rows / 100

    def theirs(make: Any, *solvers: str, **parameters: Any) -> dict[str, Any]:
        usable = [solver for solver in solvers if is_narrow or "cholesky" not in solver]
        return {
            f"scikit-learn {solver}": make(solver=solver, max_iter=10_000, **parameters)
            for solver in usable
        }

    def glum(name: str, alpha: float, ratio: float = 0) -> dict[str, Any]:
        link = "log" if name == "gamma" else "auto"
        peer = GeneralizedLinearRegressor(family=name, link=link, alpha=alpha, l1_ratio=ratio)
        return {"glum": peer} if is_narrow else {}

    def liblinear(**parameters: Any) -> dict[str, Any]:
        return {
            "LIBLINEAR": linear_model.LogisticRegression(
                solver="liblinear", intercept_scaling=100, max_iter=1000, **parameters
            )
        }

    def descent(ratio: float) -> dict[str, Any]:
        return {
            "scikit-learn": linear_model.ElasticNet(
                strong, l1_ratio=ratio, precompute=not sparse.issparse(X), max_iter=10_000
            )
        }

    newtons, logistic = ("newton-cholesky", "lbfgs"), linear_model.LogisticRegression
    C = 100 / np.abs(X.T @ (flips - flips.mean())).max()
    for work, ours, y, peers in (
        (
            "Logistic",
            mapfit.LogisticRegression(),
            flips,
            glum("binomial", weak) | theirs(logistic, *newtons, "newton-cg") | liblinear(),
        ),
        (
            "L1 logistic",
            mapfit.LogisticRegression(C, l1_ratio=1),
            flips,
            glum("binomial", weak / C, 1) | liblinear(C=C, l1_ratio=1),
        ),
        (
            "LinearSVC",
            mapfit.LinearSVC(),
            flips,
            {
                f"LIBLINEAR {form}": svm.LinearSVC(dual=form == "dual")
                for form in ("primal", "dual")[: 2 - is_narrow]
            },
        ),
        (
            "Ridge",
            mapfit.Ridge(),
            noisy,
            theirs(
                linear_model.Ridge,
                *(("sparse_cg", "lsqr") if sparse.issparse(X) else ("cholesky",)),
            )
            | glum("normal", weak),
        ),
        ("Lasso", mapfit.Lasso(strong), noisy, descent(1) | glum("normal", strong, 1)),
        (
            "Elastic net",
            mapfit.ElasticNet(strong),
            noisy,
            descent(0.5) | glum("normal", strong, 0.5),
        ),
        (
            "Poisson",
            mapfit.PoissonRegressor(alpha=weak),
            counts,
            glum("poisson", weak) | theirs(linear_model.PoissonRegressor, *newtons, alpha=weak),
        ),
        (
            "Gamma",
            mapfit.GammaRegressor(alpha=weak),
            amounts,
            glum("gamma", weak) | theirs(linear_model.GammaRegressor, *newtons, alpha=weak),
        ),
    ):
        compare(f"{work}, {data}", ours, X, y, peers)


def dense() -> None:
    family("dense 200,000 x 60", *inputs.correlated(200_000, 60, seed=5))


def one_hot() -> None:
    X, delay = inputs.one_hot_flights()
    family("one-hot flights", X, np.clip(delay / 15 - 1, -6, 6))


def text() -> None:
    family("text 100,000 x 100,000", *inputs.documents(100_000, 100_000))


def logistic() -> None:
    X, score = inputs.correlated(2_000_000, 100)
    peers = {
        f"scikit-learn {solver}": linear_model.LogisticRegression(solver=solver, max_iter=1000)
        for solver in ("newton-cholesky", "lbfgs")
    }
    compare(
        "Logistic, 2M x 100",
        mapfit.LogisticRegression(),
        X,
        inputs.coin_flips(score),
        peers,
        TOLERANCES[1:],
    )


def softmax() -> None:
    ours, peer = mapfit.LogisticRegression(), linear_model.LogisticRegression(solver="newton-cg")
    compare(
        "Softmax, MNIST", ours, *inputs.mnist(), {"scikit-learn newton-cg": peer}, TOLERANCES[3:]
    )
    print(f"\nSoftmax on MNIST took {ours.n_rounds_} rounds.")


ALL = [logistic, dense, one_hot, text, softmax]
