from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets, linear_model

import mapfit
from tests import samples


def exact_solution(X, y):
    """The normal equations, solved in rational arithmetic."""
    A = np.vectorize(Fraction)(np.column_stack([np.ones(len(X)), X, y]))
    system = A[:, :-1].T @ A
    for i in range(len(system)):
        system[i] /= system[i, i]
        for j in set(range(len(system))) - {i}:
            system[j] -= system[j, i] * system[i]
    return system[:, -1].astype(float)


@pytest.mark.parametrize("solver", ["auto", "qr", "newton", "lbfgs", "cg", "gd"])
@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_matches_scikit_learn(solver, intercept):
    X, y = datasets.load_diabetes(return_X_y=True)
    weight = np.random.default_rng(0).random(len(y))
    model = mapfit.Ridge(0.1, fit_intercept=intercept, solver=solver, tol=1e-9, n_shards=3).fit(
        X, y, weight
    )
    peer = linear_model.Ridge(0.1, fit_intercept=intercept).fit(X, y, weight)
    np.testing.assert_allclose(
        [*model.coef_, model.intercept_], [*peer.coef_, peer.intercept_], atol=1e-3
    )
    minimum = weight @ (y - peer.predict(X)) ** 2 + 0.1 * peer.coef_ @ peer.coef_
    assert model.objective_ == pytest.approx(minimum, rel=1e-10)


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize(("start", "degree", "digits"), [(0, 5, 8), (0, 9, 6), (1950, 3, 6)])
def test_ill_conditioned_polynomials_keep_their_digits(start, degree, digits, shards):
    X = (start + np.arange(21.0))[:, None] ** np.arange(1, degree + 1)
    y = np.random.default_rng(0).integers(-1000, 1000, 21).astype(float)
    model = mapfit.LinearRegression(n_shards=shards).fit(X, y)
    np.testing.assert_allclose(
        [model.intercept_, *model.coef_], exact_solution(X, y), rtol=10.0**-digits
    )
    assert model.n_rounds_ == 2


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("rows", [4, 100])
def test_redundant_columns_give_the_shortest_solution(intercept, rows):
    X, y = samples.numbers(rows)
    X = np.column_stack([X, X[:, 0], np.zeros(rows), np.full(rows, 0.1)])
    model = mapfit.LinearRegression(fit_intercept=intercept, n_shards=3).fit(X, y)
    peer = linear_model.LinearRegression(fit_intercept=intercept).fit(X, y)
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-8)


def test_wide_sparse_data():
    random = np.random.default_rng(0)
    X = sparse.random(300, 20_000, 0.002, "csr", random_state=0)
    y = random.normal(size=300)
    model, peer = mapfit.Ridge(tol=1e-9).fit(X, y), linear_model.Ridge(tol=1e-12).fit(X, y)
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-6)
