import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.svm import SVC, SVR

import mapfit
from mapfit.learners.svm import cascade
from tests import samples


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "sigmoid"])
@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("shards", [1, 3])
def test_decision_values_are_libsvms(kernel, count, shards):
    X, y = samples.classes(500, count=count)
    weight = np.random.default_rng(0).integers(1, 4, len(y)).astype(float)
    shared = {
        "kernel": kernel,
        "gamma": 0.02 if kernel == "sigmoid" else "scale",
        "coef0": -0.3 if kernel == "sigmoid" else 1,
        "tol": 1e-6,
        "class_weight": {1: 2.0},
        "decision_function_shape": "ovo",
    }
    model = mapfit.CascadeSVC(2.0, n_shards=shards, **shared).fit(X, y, weight)
    peer = SVC(C=2.0, **shared).fit(X, y, weight)
    assert model.converged_
    np.testing.assert_allclose(model.decision_function(X), peer.decision_function(X), atol=2e-3)
    np.testing.assert_allclose(model.intercept_, peer.intercept_, atol=2e-3)


@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_matrix])
def test_digits_give_libsvms_support_vectors(form):
    X, y = datasets.load_digits(return_X_y=True)
    model, peer = mapfit.CascadeSVC(tol=1e-6).fit(form(X), y), SVC(tol=1e-6).fit(X, y)
    np.testing.assert_array_equal(model.support_, peer.support_)
    np.testing.assert_allclose(model.dual_coef_, peer.dual_coef_, atol=1e-3)
    np.testing.assert_allclose(model.decision_function(X), peer.decision_function(X), atol=1e-4)


def test_more_rows_than_a_working_set():
    X, y = samples.classes(7000, width=4)
    one, four = (mapfit.CascadeSVC(n_shards=shards).fit(X, y) for shards in (1, 4))
    assert samples.kkt_gap(one, X, y) <= 1e-3 and samples.kkt_gap(four, X, y) <= 1e-3
    assert four.objective_ == pytest.approx(one.objective_, rel=1e-6)
    assert len(four.history_) <= 10 and four.history_[-1]["support_vectors"] == len(four.support_)
    assert four.gap_ == pytest.approx(samples.kkt_gap(four, X, y), abs=1e-9)


@pytest.mark.parametrize(("rows", "shards", "count"), [(900, 4, 2), (900, 5, 3), (10, 25, 2)])
def test_shards_of_one_class_or_of_no_rows(rows, shards, count, monkeypatch):
    monkeypatch.setattr(cascade, "FEWEST_VIOLATORS", 20)
    X, y = samples.classes(rows, count=count, seed=2)
    X, y = X[np.argsort(y)], np.sort(y)
    model = mapfit.CascadeSVC(tol=1e-5, n_shards=shards).fit(X, y)
    np.testing.assert_allclose(
        model.decision_function(X), SVC(tol=1e-5).fit(X, y).decision_function(X), atol=1e-3
    )


def test_duplicate_rows_with_opposite_labels_each_count():
    X, y = samples.classes(100)
    X, y = np.tile(X, (3, 1)), np.concatenate([y, y, 1 - y])
    model = mapfit.CascadeSVC(tol=1e-6, n_shards=3).fit(X, y)
    np.testing.assert_allclose(
        model.decision_function(X), SVC(tol=1e-6).fit(X, y).decision_function(X), atol=1e-4
    )


def test_a_class_without_weight_is_never_predicted():
    X, y = samples.classes(count=3)
    model = mapfit.CascadeSVC(gamma=0.1, n_shards=2).fit(X, y, y != 0)
    assert model.classes_.tolist() == [0, 1, 2]
    assert np.mean(model.predict(X) == SVC(gamma=0.1).fit(X[y != 0], y[y != 0]).predict(X)) > 0.995


HARD = {
    "raw units": ([1, 1e4, 1e3, 30, 1, 1], 0, {"gamma": 0.125}),
    "timestamps": ([3, 1, 1, 1, 1, 1], [1.7e9, 0, 0, 0, 0, 0], {"gamma": 0.1}),
    "spread timestamps": ([1e7, 1, 1, 1, 1, 1], [1.7e9, 0, 0, 0, 0, 0], {"gamma": 0.1}),
    "pixels": (70, 128, {"gamma": 1e-4, "C": 10}),
    "huge gamma": (0.01, 5, {"gamma": 1e4}),
    "huge C, tiny gamma": (1, 0, {"gamma": 1e-6, "C": 1e5}),
    "linear, large C": (1, 0, {"kernel": "linear", "C": 1e3}),
}


@pytest.mark.parametrize("case", HARD)
@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.filterwarnings("ignore::mapfit.FitWarning")
def test_the_gap_holds_in_float64(case, shards):
    scale, offset, parameters = HARD[case]
    X, y = samples.classes(600)
    X = X * scale + offset
    model = mapfit.CascadeSVC(n_shards=shards, **parameters).fit(X, y)
    assert model.converged_ and samples.kkt_gap(model, X, y) <= 2e-3


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_linear_kernel_on_raw_units_ends_and_tells_the_truth():
    X, y = samples.classes(300)
    X = X * [1, 1e4, 1e3, 30, 1, 1]
    model = mapfit.CascadeSVC(kernel="linear").fit(X, y)
    assert model.converged_ == (samples.kkt_gap(model, X, y) <= 1.01e-3)


def test_stopping_early_is_reported():
    with pytest.warns(ConvergenceWarning, match="gap"):
        assert not mapfit.CascadeSVC(max_iter=5).fit(*samples.classes()).converged_


def test_a_kernel_that_only_memorises_names_its_gamma():
    X, y = datasets.load_digits(return_X_y=True)
    with pytest.warns(mapfit.FitWarning, match=r"gamma=0\.02 is so large"):
        mapfit.CascadeSVC(gamma=0.02).fit(X[:400] * 16, y[:400])


@pytest.mark.parametrize(
    ("solver", "scheme"), [("libsvm", "cascade"), ("libsvm", "harp"), ("block", "harp")]
)
def test_libsvm_and_harp_report_their_true_gap(solver, scheme):
    X, y = samples.classes(600)
    model = mapfit.CascadeSVC(solver=solver, scheme=scheme, n_shards=3, max_rounds=12).fit(X, y)
    assert model.gap_ == pytest.approx(samples.kkt_gap(model, X, y), abs=1e-8)
    np.testing.assert_allclose(
        model.decision_function(X), SVC().fit(X, y).decision_function(X), atol=0.01
    )


def test_harp_cut_short_is_not_called_converged():
    X, y = samples.classes(600, noise=0.2)
    with pytest.warns(ConvergenceWarning, match="max_rounds"):
        model = mapfit.CascadeSVC(100, scheme="harp", n_shards=6, max_rounds=1).fit(X, y)
    assert model.gap_ == pytest.approx(samples.kkt_gap(model, X, y), abs=1e-8)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("shards", [1, 4])
def test_regression_matches_libsvm(kernel, shards):
    X, y = datasets.load_diabetes(return_X_y=True)
    shared, weight = (
        {"C": 50, "epsilon": 20, "kernel": kernel, "tol": 1e-5},
        1.0 + np.arange(442) % 3,
    )
    model, peer = (
        mapfit.CascadeSVR(n_shards=shards, **shared).fit(X, y, weight),
        SVR(**shared).fit(X, y, weight),
    )
    assert model.converged_
    np.testing.assert_allclose(model.predict(X), peer.predict(X), atol=2e-3)
    np.testing.assert_array_equal(model.support_, peer.support_)


@pytest.mark.parametrize("shards", [1, 3])
def test_a_tube_that_holds_every_row_gives_a_constant(shards):
    X, y = samples.numbers()
    model = mapfit.CascadeSVR(epsilon=100, n_shards=shards).fit(X, y)
    np.testing.assert_allclose(model.predict(X), (y.min() + y.max()) / 2)


@pytest.mark.filterwarnings("ignore::mapfit.FitWarning")
def test_regression_in_raw_units():
    X, y = samples.numbers(3000)
    X, y = X * [1, 1e4, 1e3, 30, 1, 1], y * 1e5
    model = mapfit.CascadeSVR(1e3, gamma=0.125).fit(X, y)
    inside = np.abs(model.dual_coef_[0]) < 1e3
    assert (
        model.converged_
        and np.abs(model.predict(X) - y)[model.support_[inside]].max(initial=0) < 0.102
    )


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_probabilities_are_as_good_as_libsvms_whatever_the_shards(count):
    X, y = samples.classes(3000, count=count)
    one, three = (
        mapfit.CascadeSVC(probability=True, n_shards=shards)
        .fit(X[:900], y[:900])
        .predict_proba(X[900:])
        for shards in (1, 3)
    )
    theirs = SVC(probability=True, random_state=0).fit(X[:900], y[:900]).predict_proba(X[900:])
    assert log_loss(y[900:], one) <= 1.02 * log_loss(y[900:], theirs)
    np.testing.assert_allclose(one, three, atol=3e-3)


@pytest.mark.parametrize("seed", range(6))
def test_probabilities_from_very_few_rows_keep_the_order(seed):
    X, y = np.random.default_rng(seed).normal(size=(6, 2)), np.array([0, 1] * 3)
    model = mapfit.CascadeSVC(probability=True).fit(X, y)
    assert (np.diff(model.predict_proba(X)[np.argsort(model.decision_function(X)), 1]) >= 0).all()


def test_kernel_products_past_the_budget_run_as_rounds_and_change_nothing():
    X, y = samples.classes(3000)
    with mapfit.session() as live:
        shared = mapfit.CascadeSVC(kernel_budget=1e5, engine=live).fit(X, y)
    assert "kernel products" in {record.name for record in live.rounds}
    np.testing.assert_array_equal(shared.dual_coef_, mapfit.CascadeSVC().fit(X, y).dual_coef_)


def test_a_tolerance_beyond_float32_is_reached_in_few_steps():
    model = mapfit.CascadeSVR(3, gamma=0.1, tol=1e-8).fit(*samples.numbers())
    assert model.gap_ <= 1e-8 and model.n_iter_[0] < 100_000
