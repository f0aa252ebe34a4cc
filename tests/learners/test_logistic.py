import numpy as np
import pytest
from scipy import sparse, special
from sklearn import datasets, linear_model
from sklearn.exceptions import ConvergenceWarning

import mapfit
from tests import samples


def reference(X, y, weight=None, **parameters):
    peer = linear_model.LogisticRegression(
        solver="newton-cg", tol=1e-11, max_iter=2000, **parameters
    )
    return peer.fit(X, y, weight)


def objective(model, X, y):
    own = model.predict_proba(X)[np.arange(len(y)), np.searchsorted(model.classes_, y)]
    return -model.C * np.log(own).sum() + (model.coef_**2).sum() / 2


@pytest.mark.parametrize("solver", ["auto", "newton", "lbfgs", "cg", "gd"])
@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_every_solver_reaches_scikit_learns_optimum(solver, count, form):
    X, y = samples.classes(count=count, width=12)
    X[np.abs(X) < 1.3] = 0
    weight = np.random.default_rng(1).random(len(y))
    shared = {"C": 0.7, "class_weight": {0: 2.0}}
    model = mapfit.LogisticRegression(solver=solver, tol=1e-8, n_shards=3, **shared).fit(
        form(X), y, weight
    )
    peer = reference(X, y, weight, **shared)
    assert model.converged_
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize(
    "load", [datasets.load_breast_cancer, datasets.load_wine, datasets.load_digits]
)
@pytest.mark.filterwarnings("ignore:.*[Ll]ine [Ss]earch")
def test_real_data_in_raw_units(load):
    X, y = load(return_X_y=True)
    model = mapfit.LogisticRegression().fit(X, y)
    assert model.converged_
    assert model.objective_ == pytest.approx(objective(model, X, y), rel=1e-9)
    assert model.objective_ <= objective(reference(X, y), X, y) * (1 + 1e-9)


def test_many_rows_take_few_rounds():
    X, y = samples.classes(rows=60_000, width=10)
    model = mapfit.LogisticRegression(n_shards=4).fit(X, y)
    assert model.n_rounds_ <= 7
    np.testing.assert_allclose(model.coef_, reference(X, y).coef_, atol=1e-6)


@pytest.mark.parametrize(
    "names", [(-1, 1), (0, 1), (1, 2), (1.0, 2.0), ("ham", "spam"), (False, True)]
)
def test_labels_are_the_users_own_and_row_order_does_not_matter(names):
    X, y = samples.classes()
    labels = np.array(names)[y]
    model = mapfit.LogisticRegression().fit(X[::-1], labels[::-1])
    np.testing.assert_allclose(model.coef_, reference(X, y).coef_, atol=1e-7)
    np.testing.assert_array_equal(model.predict(X), np.array(names)[reference(X, y).predict(X)])


@pytest.mark.parametrize(("rows", "shards"), [(6000, 4), (12, 30)])
def test_shards_of_one_class_or_of_no_rows(rows, shards):
    X, y = samples.classes(rows, count=3, seed=2)
    order = np.argsort(y)
    model = mapfit.LogisticRegression(n_shards=shards).fit(X[order], y[order])
    np.testing.assert_allclose(model.coef_, reference(X, y).coef_, atol=1e-6)


def test_a_class_without_weight_keeps_its_column():
    X, y = samples.classes(count=3)
    proba = mapfit.LogisticRegression().fit(X, y, y != 1).predict_proba(X)
    assert proba[:, 1].max() < 1e-9
    # With two classes left, softmax's penalty is that of a binary model at twice C.
    np.testing.assert_allclose(
        proba[:, [0, 2]], reference(X[y != 1], y[y != 1], C=2).predict_proba(X), atol=1e-5
    )


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_a_tiny_spread_on_a_large_offset(form):
    random = np.random.default_rng(0)
    flag, others = (
        random.integers(2, size=500),
        random.normal(size=(500, 9)) * (random.random((500, 9)) < 0.1),
    )
    y = random.random(500) < special.expit(3 * flag - 1.5)
    model = mapfit.LogisticRegression(C=1e4).fit(
        form(np.column_stack([1000 + flag / 10, others])), y
    )
    np.testing.assert_allclose(
        model.coef_, reference(np.column_stack([flag / 10, others]), y, C=1e4).coef_, rtol=1e-4
    )


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("C", [1.0, np.inf])
def test_zero_constant_and_duplicated_columns(intercept, C):
    X, y = samples.classes()
    padded = np.column_stack([X, X[:, 0], np.zeros(len(X)), np.full(len(X), 7.0)])
    model = mapfit.LogisticRegression(C, fit_intercept=intercept).fit(padded, y)
    peer = reference(padded, y, C=C, fit_intercept=intercept)
    assert model.converged_ and np.isfinite(model.coef_).all()
    np.testing.assert_allclose(model.predict_proba(padded), peer.predict_proba(padded), atol=1e-5)


def test_separable_classes_converge_with_a_penalty_and_say_so_without():
    X, y = samples.classes(noise=0)
    assert mapfit.LogisticRegression(C=1e6).fit(X, y).converged_
    with pytest.warns(ConvergenceWarning, match="separable"):
        model = mapfit.LogisticRegression(C=np.inf).fit(X, y)
    assert not model.converged_ and model.score(X, y) == 1


def test_rare_one_hot_columns():
    random = np.random.default_rng(0)
    X = sparse.csr_matrix(random.random((5000, 80)) < np.geomspace(0.3, 2e-4, 80), dtype=float)
    y = random.random(5000) < special.expit(X @ random.normal(0, 4, 80) - 4)
    model = mapfit.LogisticRegression(C=100, n_shards=3).fit(X, y)
    assert model.converged_
    assert model.objective_ == pytest.approx(objective(reference(X, y, C=100), X, y), rel=1e-9)


def test_duplicate_rows_each_count():
    X, y = np.ones((4, 1)), np.array([1, 1, 1, 0])
    assert mapfit.LogisticRegression(n_shards=4).fit(X, y).predict_proba(X)[0, 1] == pytest.approx(
        0.75
    )


def test_running_out_of_iterations_is_reported():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert (
            not mapfit.LogisticRegression(solver="gd", max_iter=2)
            .fit(*samples.classes())
            .converged_
        )
