"""mapfit's answers on public data, beside certified values and single-machine solvers."""

import re
import warnings
from typing import Any

import numpy as np
import statsmodels.api as sm
from sklearn import decomposition, linear_model, naive_bayes, svm
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import scale

import mapfit
from experiments import inputs
from experiments.objectives import objective
from experiments.timing import header, row


def nist() -> None:
    header("NIST set", "Correct digits, 1 shard", "3 shards", "Of the standard errors")
    for name in ("Norris", "NoInt1", "Longley", "Wampler1", "Wampler3"):
        text = inputs.path(f"nist/{name}.dat").read_text()
        certified, errors = np.array(re.findall(r"(?m)^\s+B\d+\s+(\S+)\s+(\S+)", text), float).T
        table = np.loadtxt(text.rpartition("Data:")[2].splitlines()[1:])
        X = table[:, 1:] ** np.arange(1, 6) if name.startswith("Wampler") else table[:, 1:]
        fits = [
            mapfit.LinearRegression(fit_intercept=name != "NoInt1", n_shards=shards).fit(
                X, table[:, 0]
            )
            for shards in (1, 3)
        ]
        found = [np.append(fit.intercept_, fit.coef_)[-len(certified) :] for fit in fits]
        spread = (
            _digits(np.roll(fits[1].standard_errors_, 1)[-len(errors) :], errors)
            if errors.all()
            else ""
        )
        row(name, *(_digits(values, certified) for values in found), spread)


def _digits(found: np.ndarray, certified: np.ndarray) -> str:
    return f"{-np.log10(max(np.abs(found / certified - 1).max(), 1e-15)):.1f}"


def a9a() -> None:
    header("a9a", "Shards", "Objective", "Accuracy on a9a.t", "Rounds", "Merged solves")
    train, test = (mapfit.read(inputs.path(f"libsvm/{name}.gz")) for name in ("a9a", "a9a.t"))
    for name, estimator in (
        ("Logistic, C=1", mapfit.LogisticRegression()),
        ("SVC, C=1, gamma=0.05", mapfit.CascadeSVC(gamma=0.05)),
    ):
        for shards in (1, 4):
            model = estimator.set_params(n_shards=shards).fit(train)
            row(
                name,
                shards,
                f"{model.objective_:.4f}",
                f"{model.score(test):.4f}",
                model.n_rounds_,
                model.model_.training.get("merged_solves", ""),
            )
    X, y = inputs.libsvm("a9a")
    peer = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y)
    row(
        "scikit-learn's logistic",
        "",
        f"{objective(mapfit.LogisticRegression(), X, y, peer.coef_, peer.intercept_):.4f}",
        "",
        "",
        "",
    )


def peers() -> None:
    header("Learner", "Data", "Peer", "Largest difference, over the range")
    abalone, rings = inputs.libsvm("abalone")
    abalone, (mushrooms, edible), (w8a, spam) = (
        abalone.toarray(),
        inputs.libsvm("mushrooms"),
        inputs.libsvm("w8a"),
    )
    splice, junction = inputs.libsvm("splice")
    exact = {"solver": "newton-cholesky", "tol": 1e-12}
    cases: list[tuple[Any, str, Any, Any, Any, str]] = [
        (
            mapfit.Lasso(0.01),
            "abalone",
            abalone,
            rings,
            linear_model.Lasso(0.01, tol=1e-12, max_iter=10**5),
            "predict",
        ),
        (
            mapfit.PoissonRegressor(alpha=1e-3),
            "abalone",
            abalone,
            rings,
            linear_model.PoissonRegressor(alpha=1e-3, **exact),
            "predict",
        ),
        (
            mapfit.TweedieRegressor(power=1.5),
            "abalone",
            abalone,
            rings,
            linear_model.TweedieRegressor(power=1.5, **exact),
            "predict",
        ),
        (
            mapfit.LogisticRegression(),
            "mushrooms",
            mushrooms,
            edible,
            linear_model.LogisticRegression(**exact),
            "decision_function",
        ),
        (mapfit.LinearSVC(), "w8a", w8a, spam, svm.LinearSVC(tol=1e-9), "decision_function"),
        (mapfit.CascadeSVC(), "splice", splice.toarray(), junction, svm.SVC(), "decision_function"),
        (mapfit.CascadeSVR(10), "abalone", scale(abalone), rings, svm.SVR(C=10), "predict"),
        (
            mapfit.GaussianNB(),
            "splice",
            splice.toarray(),
            junction,
            naive_bayes.GaussianNB(),
            "predict_proba",
        ),
        (
            mapfit.PCA(5),
            "splice",
            splice.toarray(),
            junction,
            decomposition.PCA(5, svd_solver="full"),
            "transform",
        ),
    ]
    for ours, name, X, y, peer, method in cases:
        found, wanted = (
            getattr(side.fit(X, y), method)(X) for side in (ours.set_params(n_shards=3), peer)
        )
        row(
            type(ours).__name__,
            name,
            "scikit-learn",
            f"{np.abs(found - wanted).max() / np.ptp(wanted):.0e}",
        )
    gamma = sm.GLM(
        rings, sm.add_constant(abalone, prepend=False), sm.families.Gamma(sm.families.links.Log())
    ).fit(tol=1e-13)
    errors = mapfit.GammaRegressor(alpha=0, n_shards=3).fit(abalone, rings).standard_errors_
    row(
        "GammaRegressor's errors",
        "abalone",
        "statsmodels",
        f"{np.abs(errors - gamma.bse).max() / np.ptp(gamma.bse):.0e}",
    )
    labels, texts = zip(*inputs.messages(), strict=True)
    data = inputs.message_counts()
    counts = CountVectorizer().fit_transform(texts)
    difference = mapfit.MultinomialNB(n_shards=3).fit(data).predict_proba(
        data
    ) - naive_bayes.MultinomialNB().fit(counts, labels).predict_proba(counts)
    row("MultinomialNB", "SMS", "scikit-learn", f"{np.abs(difference).max():.0e}")


def hard_kernels() -> None:
    header("Unscaled data", "Parameters", "Converged", "Gap in float64")
    guide, houses, pixels = (
        inputs.libsvm("svmguide1"),
        inputs.libsvm("cadata"),
        inputs.libsvm("mnist.t"),
    )
    for name, (X, y), estimator in (
        ("svmguide1", guide, mapfit.CascadeSVC(gamma=0.25)),
        ("svmguide1", guide, mapfit.CascadeSVC(1e5, gamma=1e-6)),
        ("svmguide1", guide, mapfit.CascadeSVC(kernel="linear")),
        ("cadata", houses, mapfit.CascadeSVR(gamma=0.125)),
        ("mnist.t", pixels, mapfit.CascadeSVC(10, gamma=3e-7)),
    ):
        with warnings.catch_warnings(action="ignore"):
            estimator.fit(X, y)
        row(name, f"`{estimator}`", estimator.converged_, f"{estimator.gap_:.1e}")


if __name__ == "__main__":
    for table in (nist, a9a, peers, hard_kernels):
        table()
