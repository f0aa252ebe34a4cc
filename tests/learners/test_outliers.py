"""Linear models on columns that hold placeholders or long tails."""

import tracemalloc
import warnings

import numpy as np
import pytest
from scipy import sparse, special
from sklearn import linear_model, svm
from sklearn.base import clone
from sklearn.metrics import log_loss

import mapfit
from mapfit.solvers.descent import LineSearch
from mapfit.solvers.glm import hessian
from mapfit.solvers.glm.standardisation import Standardisation

EXACT = {"solver": "newton-cholesky", "tol": 1e-10}
SAGA = {"solver": "saga", "tol": 1e-8, "max_iter": 5000}
PAIRS = {
    "svc": (mapfit.LinearSVC(), svm.LinearSVC(tol=1e-10)),
    "logistic": (mapfit.LogisticRegression(), linear_model.LogisticRegression(**EXACT)),
    "elastic net": (
        mapfit.LogisticRegression(0.1, l1_ratio=0.5),
        linear_model.LogisticRegression(C=0.1, l1_ratio=0.5, **SAGA),
    ),
    "softmax": (mapfit.LogisticRegression(), linear_model.LogisticRegression(**EXACT)),
    "poisson": (mapfit.PoissonRegressor(alpha=0), linear_model.PoissonRegressor(alpha=0, **EXACT)),
    "tweedie": (
        mapfit.TweedieRegressor(power=1.5, alpha=0),
        linear_model.TweedieRegressor(power=1.5, alpha=0, **EXACT),
    ),
}


def sample(kind, rows=1000):
    """A low value in the first column predicts the label 0."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 4)) * (rng.random((rows, 4)) < 0.8)
    score = X @ [1, 0.5, -0.7, 0]
    if kind == "softmax":
        scores = np.column_stack([-score, score, X[:, 3]])
        return X, np.argmax(scores + rng.gumbel(size=scores.shape), axis=1)
    if kind in ("poisson", "tweedie"):
        return X, rng.poisson(np.exp(score / 2))
    return X, (score + rng.logistic(size=rows) > 0) * 1


@pytest.mark.parametrize("kind", PAIRS)
@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
@pytest.mark.parametrize(
    ("cell", "count", "form", "shards"),
    [
        (-99_999_999, 1, np.asarray, 1),
        (-1e12, 3, sparse.csr_matrix, 3),
        (-1e18, 40, np.asarray, 2),
    ],
)
def test_placeholder_rows_without_loss_change_nothing(kind, solver, cell, count, form, shards):
    X, y = sample(kind)
    model, peer = map(clone, PAIRS[kind])
    peer.fit(X[count:], y[count:])
    X[:count, 0] = cell
    y[:count] = 0
    model.set_params(solver=solver, n_shards=shards).fit(form(X), y)
    assert model.converged_
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-4)
    np.testing.assert_allclose(model.intercept_, peer.intercept_, atol=1e-4)


@pytest.mark.parametrize("kind", PAIRS)
@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
@pytest.mark.parametrize("cell", [99_999_999, 1e12])
def test_a_placeholder_that_contradicts_its_column_holds_it_at_zero(kind, solver, cell):
    X, y = sample(kind)
    model, peer = map(clone, PAIRS[kind])
    peer.fit(X[1:, 1:], y[1:])
    X[0, 0] = cell
    y[0] = 0
    model.set_params(solver=solver).fit(X, y)
    assert model.converged_ and model.predict(X[:1]) == pytest.approx(0, abs=1e-3)
    np.testing.assert_allclose(model.coef_[..., 0], 0, atol=1e-6)
    np.testing.assert_allclose(model.coef_[..., 1:], peer.coef_, atol=1e-4)


@pytest.mark.parametrize("kind", ["svc", "logistic"])
def test_a_placeholder_among_many_rows_or_many_columns(kind):
    tall, y = sample(kind, rows=30_000)
    noise = sparse.random(2000, 5000, density=0.002, rng=0)
    for X in (tall, sparse.hstack([tall[:2000], noise], format="lil")):
        model, peer = map(clone, PAIRS[kind])
        if kind == "logistic":
            peer.set_params(solver="newton-cg")
        labels = y[: X.shape[0]]
        peer.fit(X[1:], labels[1:])
        X[0, 0] = 1e12 if labels[0] else -1e12
        assert model.set_params(n_shards=4).fit(X, labels).converged_
        np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-3)


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
@pytest.mark.parametrize("cell", [99_999_999, 1e15])
def test_a_row_of_placeholders_is_solved_or_reported(solver, cell):
    """The row holds the sum of the coefficients at zero, which rounding may not resolve."""
    X, y = sample("logistic")
    basis = np.linalg.svd(np.ones((1, 4))).Vh[1:]
    expected = clone(PAIRS["logistic"][1]).fit(X[1:] @ basis.T, y[1:]).coef_ @ basis
    X[0] = cell
    y[0] = 0
    with warnings.catch_warnings(action="ignore"):
        model = mapfit.LogisticRegression(solver=solver, max_iter=100).fit(X, y)
    assert model.converged_ or cell > 1e9
    assert not model.converged_ or np.allclose(model.coef_, expected, atol=1e-4)


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
@pytest.mark.parametrize("cell", [1e12, 1e20])
def test_the_lasso_is_not_fooled_by_a_row_of_placeholders(solver, cell):
    X, y = sample("poisson")
    X[0] = 1e4
    peer = linear_model.LassoLars(0.01).fit(X, y)
    X[0] = cell
    with warnings.catch_warnings(action="ignore"):
        model = mapfit.Lasso(0.01, solver=solver, max_iter=50).fit(X, y)
    assert not model.converged_ or np.allclose(model.coef_, peer.coef_, atol=1e-3)


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
def test_a_row_of_placeholders_ties_the_coefficients_of_an_elastic_net(solver):
    X, y = sample("logistic")
    X[0] = 1e5
    y[0] = 0
    expected = clone(PAIRS["elastic net"][0]).fit(X, y).coef_
    X[0] = 99_999_999
    model = clone(PAIRS["elastic net"][0]).set_params(solver=solver, max_iter=200).fit(X, y)
    assert model.converged_ and model.coef_.sum() == pytest.approx(0, abs=1e-6)
    np.testing.assert_allclose(model.coef_, expected, atol=1e-3)


@pytest.mark.parametrize("start", [30.0, 113.0, 1e4])
def test_the_line_search_finds_an_abrupt_rise_in_few_trials(start):
    """The objective falls gently until an outlier's logistic loss sets in."""
    line = LineSearch(np.ones(1), -1.0, 1.0, 0.9, 0.0, -1.0, is_stiff=True)
    for _ in range(25):
        score = 1e8 * line.step - start
        value = 1000 - line.step + np.logaddexp(0, score)
        if line.accepts(1000, value, 1e8 * special.expit(score) - 1):
            break
    assert -21 < score < 0 and line.trials < 25


@pytest.mark.filterwarnings("ignore:.*[Ll]ine [Ss]earch")
def test_softmax_on_long_tailed_columns_takes_few_steps():
    rng = np.random.default_rng(1)
    y = np.repeat(np.arange(5), [300, 200, 20, 5, 2])
    skewed = rng.lognormal(np.array([6, 1, 11, 8, 0])[y], 1.2)
    X = np.column_stack([skewed, rng.lognormal(4, 1.5, len(y))])
    X -= X.mean(axis=0)
    model = mapfit.LogisticRegression().fit(X, y)
    peer = linear_model.LogisticRegression(solver="newton-cg", max_iter=1000).fit(X, y)
    least = log_loss(y, peer.predict_proba(X), normalize=False) + (peer.coef_**2).sum() / 2
    assert model.converged_ and model.n_rounds_ < 40
    assert model.objective_ <= least * (1 + 1e-8)


@pytest.mark.parametrize("classes", [3, 12])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_the_softmax_hessian_matches_a_naive_loop(classes, form, monkeypatch):
    monkeypatch.setattr(hessian, "BATCH_CELLS", 100)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 2))
    scores = rng.normal(size=(50, classes))
    weight = rng.random(50)
    frame = Standardisation(np.array([0.5, -1]), np.array([2, 3.0]), np.array([True, False]))
    design = np.column_stack([(X - frame.centre) / frame.scale, np.ones(50)])
    expected = sum(
        w * np.kron(np.outer(z, z), np.diag(p) - np.outer(p, p))
        for z, p, w in zip(design, special.softmax(scores, axis=1), weight, strict=True)
    )
    grams = hessian.softmax_grams(frame, form(X), scores, weight)
    np.testing.assert_allclose(hessian.assemble(grams, classes), expected, atol=1e-12)


def test_many_classes_need_memory_only_for_the_hessian_and_the_scores():
    y = np.arange(1500) % 300
    X = (y / 100 + np.random.default_rng(0).normal(size=len(y)))[:, None]
    tracemalloc.start()
    try:
        model = mapfit.LogisticRegression(n_shards=1).fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100e6
    residual = model.predict_proba(X) - np.eye(300)[y]
    np.testing.assert_allclose(residual.T @ X, -model.coef_, atol=1e-6)
