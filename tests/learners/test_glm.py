"""L1 penalties, the Tweedie family, LinearSVC and standard errors."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, sparse
from sklearn import datasets, linear_model, svm

import mapfit
from mapfit.solvers.glm import losses
from tests import samples

DIABETES = datasets.load_diabetes(return_X_y=True, scaled=False)


@pytest.mark.parametrize(
    "loss",
    [
        losses.Squared(),
        losses.Logistic(),
        losses.Softmax(3),
        losses.SquaredHinge(1),
        *map(losses.Tweedie, (1, 1.5, 2, 3)),
    ],
    ids=str,
)
def test_slopes_are_the_derivatives_and_stay_finite(loss):
    y, scores = np.array([1]), np.array([[0.3, -0.8, 1.1][: loss.outputs]])
    slopes = optimize.approx_fprime(scores[0], lambda at: loss.values(at[None], y)[0][0], 1e-7)
    np.testing.assert_allclose(loss.values(scores, y)[1][0], slopes, atol=1e-5)
    for extreme in (-1e4, 1e4):
        assert all(
            np.isfinite(part).all()
            for part in (*loss.values(scores * extreme, y), loss.curvature(scores * extreme, y))
        )


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
@pytest.mark.parametrize("ratio", [1.0, 0.5])
@pytest.mark.parametrize("intercept", [True, False])
def test_the_elastic_net_matches_scikit_learn(solver, ratio, intercept):
    weight, shared = (
        np.arange(442) % 3,
        {"alpha": 8.0, "l1_ratio": ratio, "fit_intercept": intercept},
    )
    model = mapfit.ElasticNet(solver=solver, tol=1e-8, n_shards=3, **shared).fit(*DIABETES, weight)
    peer = linear_model.ElasticNet(tol=1e-14, max_iter=100_000, **shared).fit(*DIABETES, weight)
    assert model.converged_ and np.array_equal(model.coef_ == 0, peer.coef_ == 0)
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-4)


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
@pytest.mark.parametrize(("count", "ratio"), [(2, 1.0), (3, 1.0), (3, 0.5)])
def test_logistic_with_l1_matches_saga(solver, count, ratio):
    X, y = samples.classes(count=count, width=12)
    model = mapfit.LogisticRegression(0.05, l1_ratio=ratio, solver=solver, tol=1e-8).fit(X, y)
    peer = linear_model.LogisticRegression(
        C=0.05, l1_ratio=ratio, solver="saga", tol=1e-12, max_iter=10_000
    ).fit(X, y)
    assert model.converged_ and (model.coef_ == 0).any()
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-5)


def test_a_million_columns_stay_sparse():
    random = np.random.default_rng(0)
    places = np.minimum(random.zipf(1.2, (2000, 20)), 10**6) - 1
    X = sparse.csr_matrix(
        (
            np.ones(places.size),
            np.int32(places.ravel()),
            np.arange(0, places.size + 1, 20, dtype=np.int32),
        )
    )
    X.sum_duplicates()
    y = X[:, :30] @ random.normal(size=30) + random.normal(size=2000)
    model = mapfit.Lasso(0.002, tol=1e-8).fit(X, y)
    used = np.unique(places)
    peer = linear_model.Lasso(0.002, tol=1e-12, max_iter=100_000).fit(X[:, used], y)
    assert model.coef_.shape == (10**6,)
    np.testing.assert_allclose(model.predict(X), peer.predict(X[:, used]), atol=1e-4)


@pytest.mark.parametrize("power", [0, 1, 1.5, 2, 3])
@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
def test_the_tweedie_family_in_raw_units(power, solver):
    X, y = DIABETES
    y = y * (y > 50) if power < 2 else y
    model = mapfit.TweedieRegressor(
        power=power, alpha=0.01, solver=solver, tol=1e-9, n_shards=2
    ).fit(X, y)
    peer = linear_model.TweedieRegressor(
        power=power, alpha=0.01, solver="newton-cholesky", tol=1e-13
    ).fit(X, y)
    assert model.converged_
    np.testing.assert_allclose(model.predict(X), peer.predict(X), rtol=1e-6)
    assert model.score(X, y) == pytest.approx(peer.score(X, y))


def test_huge_counts_and_many_rows():
    random = np.random.default_rng(0)
    X = random.exponential(size=(20_000, 3)) * [1, 1e4, 1e-3]
    y = random.poisson(np.exp(5 + X @ [1, -1e-4, 300]))
    model = mapfit.PoissonRegressor(alpha=0, n_shards=3).fit(X, y)
    assert model.converged_
    np.testing.assert_allclose(
        model.coef_,
        sm.GLM(y, sm.add_constant(X), sm.families.Poisson()).fit().params[1:],
        rtol=1e-7,
    )


def test_poisson_with_l1_meets_its_optimality_conditions():
    X, y = samples.numbers(width=10)
    y = np.random.default_rng(0).poisson(np.exp(y / 6))
    model = mapfit.PoissonRegressor(alpha=0.2, l1_ratio=1, tol=1e-8).fit(X, y)
    slope, used = X.T @ (model.predict(X) - y) / len(y), model.coef_ != 0
    assert 0 < used.sum() < 10 and np.abs(slope[~used]).max() <= 0.2
    np.testing.assert_allclose(slope[used], -0.2 * np.sign(model.coef_[used]), atol=1e-7)


@pytest.mark.parametrize(
    ("estimator", "low"), [(mapfit.PoissonRegressor(), -1), (mapfit.GammaRegressor(), 0)]
)
def test_labels_outside_the_family_are_refused(estimator, low):
    with pytest.raises(mapfit.InputError, match=f"the lowest is {low}"):
        estimator.fit([[1], [2], [3]], [2, low, 5])


@pytest.mark.parametrize("penalty", ["l2", "l1"])
@pytest.mark.parametrize("count", [2, 3])
def test_linear_svc_matches_liblinear(penalty, count):
    X, y = samples.classes(count=count)
    shared = {"C": 0.1, "penalty": penalty, "class_weight": {0: 2.0}, "intercept_scaling": 2.0}
    model, peer = (
        mapfit.LinearSVC(tol=1e-8, **shared).fit(X + 1, y),
        svm.LinearSVC(tol=1e-9, max_iter=100_000, **shared).fit(X + 1, y),
    )
    np.testing.assert_allclose(model.decision_function(X), peer.decision_function(X), atol=1e-4)


@pytest.mark.parametrize(
    ("estimator", "family"),
    [
        (mapfit.LinearRegression(), sm.families.Gaussian()),
        (mapfit.LinearRegression(solver="newton"), sm.families.Gaussian()),
        (mapfit.LinearRegression(fit_intercept=False), sm.families.Gaussian()),
        (mapfit.PoissonRegressor(alpha=0), sm.families.Poisson()),
        (mapfit.GammaRegressor(alpha=0), sm.families.Gamma(sm.families.links.Log())),
        (mapfit.LogisticRegression(np.inf), sm.families.Binomial()),
    ],
    ids=lambda value: str(value).partition(" object")[0],
)
def test_standard_errors_match_statsmodels(estimator, family):
    (X, y), weight = DIABETES, 1 + np.arange(442) % 3
    y = y > 140 if isinstance(family, sm.families.Binomial) else y
    design = sm.add_constant(X, prepend=False) if estimator.fit_intercept else X
    is_dispersed = isinstance(family, sm.families.Gaussian | sm.families.Gamma)
    peer = sm.GLM(y, design, family, var_weights=weight).fit(tol=1e-13, use_t=is_dispersed)
    model = estimator.set_params(n_shards=3).fit(X, y, weight)
    np.testing.assert_allclose(
        model.standard_errors_.ravel()[: design.shape[1]], peer.bse, rtol=1e-5
    )
    np.testing.assert_allclose(model.p_values_.ravel()[: design.shape[1]], peer.pvalues, atol=1e-5)


@pytest.mark.parametrize(
    ("learner", "family"),
    [("linear", sm.families.Gaussian()), ("poisson -p alpha=0", sm.families.Poisson())],
)
def test_categories_are_tested_against_their_average(learner, family, cli):
    frame = samples.table()
    frame.to_csv("data.csv", index=False)
    cli(
        "train",
        *learner.split(),
        "data.csv",
        "--label",
        "spent",
        "--features",
        "age,city",
        "--model",
        "m",
    )
    peer = sm.GLM.from_formula("spent ~ age + C(city, Sum)", frame, family=family).fit(tol=1e-13)
    table = {
        line.split()[0]: line.split()[1:]
        for line in cli("show", "m").out.split("\n\n")[1].splitlines()
    }
    for ours, theirs in {
        "(intercept)": "Intercept",
        "age": "age",
        "city=Oslo": "C(city, Sum)[S.Oslo]",
    }.items():
        assert list(map(float, table[ours][:2])) == pytest.approx(
            [peer.params[theirs], peer.bse[theirs]], rel=1e-4
        )


def test_softmax_errors_match_the_contrasts_of_statsmodels():
    X, y = samples.classes(count=3, width=2)
    model, peer = (
        mapfit.LogisticRegression(np.inf).fit(X, y),
        sm.MNLogit(y, sm.add_constant(X, prepend=False)).fit(disp=0),
    )
    to_centred = np.kron((np.eye(3) - 1 / 3)[:, 1:], np.eye(3))
    expected = np.sqrt(np.diag(to_centred @ peer.cov_params() @ to_centred.T))
    np.testing.assert_allclose(model.standard_errors_.ravel(), expected, rtol=1e-5)
    assert not hasattr(mapfit.LogisticRegression().fit(X, y), "standard_errors_")
