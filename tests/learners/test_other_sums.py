"""k-means, PCA, naive Bayes, networks and fitted steps."""

import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn import cluster, datasets, decomposition, naive_bayes, neural_network, preprocessing
from sklearn.pipeline import make_pipeline

import mapfit
from mapfit.core.block import Block, dense
from mapfit.solvers.glm.losses import Softmax
from mapfit.solvers.network import ACTIVATIONS, Layout
from tests import samples

DIGITS = datasets.load_digits(return_X_y=True)
FORMS = [np.asarray, sparse.csr_matrix]


@pytest.mark.parametrize("form", FORMS)
def test_lloyds_steps_are_scikit_learns(form):
    X, weight = datasets.load_wine().data, 1 + np.arange(178) % 3
    model = mapfit.KMeans(4, init=X[:4], tol=0, n_shards=3).fit(form(X), None, weight)
    peer = cluster.KMeans(4, init=X[:4], tol=0).fit(X, None, weight)
    np.testing.assert_allclose(model.cluster_centers_, peer.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, peer.labels_)
    assert model.inertia_ == pytest.approx(peer.inertia_)


def test_k_means_is_as_good_over_several_seeds():
    ours, theirs = (
        [make(10, random_state=seed).fit(DIGITS[0]).inertia_ for seed in range(5)]
        for make in (mapfit.KMeans, cluster.KMeans)
    )
    assert np.mean(ours) <= np.mean(theirs)


def test_k_means_finds_a_tiny_distant_cluster_whatever_the_shards():
    X, y = datasets.make_blobs(
        [15_000, 15_000, 3], centers=[[0, 0], [20, 0], [900, 900]], shuffle=False, random_state=0
    )
    one, many = (mapfit.KMeans(3, n_shards=shards).fit(X + 1e9) for shards in (1, 7))
    np.testing.assert_array_equal(one.labels_, many.labels_)
    assert sorted(np.bincount(one.labels_)) == sorted(np.bincount(y))


@pytest.mark.parametrize(("blobs", "count", "starts"), [(1, 40, 1), (5, 5, 1), (5, 5, 4)])
def test_k_means_finds_the_same_centres_in_the_same_order_on_any_shards(blobs, count, starts):
    X, _ = datasets.make_blobs(12_000, 8, centers=blobs, random_state=0)
    first, *others = (
        mapfit.KMeans(count, n_init=starts, tol=1e-2, n_shards=shards).fit(X).cluster_centers_
        for shards in (1, 2, 5, 16)
    )
    for centres in others:
        np.testing.assert_allclose(centres, first, atol=1e-9)


def test_k_means_with_empty_clusters_and_too_few_points():
    X = np.repeat([[0.0], [1.0], [5.0]], 4, axis=0)
    assert mapfit.KMeans(3, init=[[0], [0], [99]]).fit(X).inertia_ == 0
    assert mapfit.KMeans(5).fit(X).inertia_ == 0


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("parameters", [{"n_components": 5, "whiten": True}, {"n_components": 0.8}])
@pytest.mark.parametrize("offset", [0, 1e7])
def test_pca_matches_scikit_learn(form, parameters, offset):
    X = DIGITS[0] + offset * (np.arange(64) == 20)
    model, peer = (
        mapfit.PCA(n_shards=3, **parameters).fit(form(X)),
        decomposition.PCA(svd_solver="full", **parameters).fit(X),
    )
    for name in ("components_", "explained_variance_ratio_", "singular_values_"):
        np.testing.assert_allclose(getattr(model, name), getattr(peer, name), atol=1e-7)
    np.testing.assert_allclose(
        model.inverse_transform(model.transform(form(X))),
        peer.inverse_transform(peer.transform(X)),
        atol=1e-5,
    )


@pytest.mark.parametrize("rows", [8, 400])
def test_pca_of_wide_data(rows):
    X = sparse.random(rows, 5000, 0.01, "csr", random_state=0)
    model, peer = (
        mapfit.PCA(4, tol=1e-8, n_shards=2).fit(X),
        decomposition.PCA(4, svd_solver="full").fit(X.toarray()),
    )
    assert model.converged_
    np.testing.assert_allclose(model.components_, peer.components_, atol=1e-6)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["GaussianNB", "MultinomialNB"])
def test_naive_bayes_matches_scikit_learn(name, form):
    X, y = DIGITS
    weight = None if name == "GaussianNB" else np.arange(len(y)) % 3
    model, peer = (
        getattr(mapfit, name)(n_shards=3).fit(form(X), y, weight),
        getattr(naive_bayes, name)().fit(X, y, weight),
    )
    np.testing.assert_allclose(model.predict_proba(form(X)), peer.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_back_propagation_gives_the_gradient(activation):
    X, y = samples.classes(20, 3, 3)
    rows, layout = Block(X, y, np.arange(20.0), np.arange(20)), Layout([3, 4, 2, 3], activation)
    weights = layout.initial(np.random.default_rng(0))
    expected = optimize.approx_fprime(
        weights, lambda at: layout.sums(at, Softmax(3), rows)[0], 1e-7
    )
    np.testing.assert_allclose(layout.sums(weights, Softmax(3), rows)[1], expected, atol=1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("name", "load"),
    [("MLPClassifier", datasets.load_wine), ("MLPRegressor", datasets.load_diabetes)],
)
def test_networks_reach_as_good_a_loss(name, load):
    X, y = load(return_X_y=True)
    X, shared = (
        preprocessing.scale(X),
        {"hidden_layer_sizes": (8,), "alpha": 3.0, "solver": "lbfgs", "tol": 1e-6},
    )
    ours, theirs = (
        [getattr(module, name)(random_state=seed, **shared).fit(X, y) for seed in range(3)]
        for module in (mapfit, neural_network)
    )
    assert np.mean([model.loss_ for model in ours]) <= 1.02 * np.mean(
        [model.loss_ for model in theirs]
    )
    twin = theirs[0]
    twin.coefs_, twin.intercepts_ = ours[0].coefs_, ours[0].intercepts_
    np.testing.assert_allclose(ours[0].predict(X), twin.predict(X))


STEPS = [
    ("StandardScaler", {}),
    ("StandardScaler", {"with_mean": False}),
    ("MinMaxScaler", {}),
    ("MaxAbsScaler", {}),
    ("Binarizer", {"threshold": 2.5}),
    ("KBinsDiscretizer", {"n_bins": 4}),
    ("KBinsDiscretizer", {"strategy": "uniform", "encode": "ordinal"}),
]


@pytest.mark.parametrize(("name", "parameters"), STEPS, ids=str)
def test_steps_match_scikit_learn(name, parameters):
    X = datasets.load_wine().data
    ours, theirs = (
        getattr(mapfit, name)(n_shards=3, **parameters),
        getattr(preprocessing, name)(**parameters),
    )
    np.testing.assert_allclose(
        dense(ours.fit_transform(X)), dense(theirs.fit_transform(X)), atol=1e-12
    )


def test_a_pipeline_on_files_is_the_one_on_arrays_and_saves_as_one_model(tmp_path):
    X, y = samples.classes(count=3)
    data = mapfit.read(samples.write(tmp_path / "data.csv", X, y))
    on_files, on_arrays = (
        make_pipeline(
            mapfit.StandardScaler(),
            mapfit.PCA(3),
            mapfit.KBinsDiscretizer(),
            mapfit.LogisticRegression(),
        )
        for _ in range(2)
    )
    expected = on_arrays.fit(X, y).predict_proba(X)
    np.testing.assert_allclose(on_files.fit(data).predict_proba(data), expected, atol=1e-8)
    assert on_files.score(data) == on_arrays.score(X, y)
    for pipeline, rows in ((on_files, data), (on_arrays, X)):
        np.testing.assert_allclose(
            mapfit.load(mapfit.save(pipeline, tmp_path / "m")).predict_proba(rows),
            expected,
            atol=1e-8,
        )


def test_a_label_that_a_step_took_for_a_feature_is_refused(tmp_path):
    (tmp_path / "data.csv").write_text("x,y\n1,2\n2,5\n")
    with pytest.raises(mapfit.InputError, match="before the first step"):
        make_pipeline(mapfit.MinMaxScaler(), mapfit.Ridge()).fit(mapfit.read(tmp_path / "data.csv"))


def test_unsupervised_learners_on_the_command_line(cli):
    frame = samples.table()
    frame.to_csv("data.csv", index=False)
    for learner, header in (
        ("kmeans -p n_clusters=2", "prediction"),
        ("pca -p n_components=2", "pca0,pca1"),
    ):
        trained = cli("train", *learner.split(), "data.csv", "--model", "m", "--json").json
        assert cli("evaluate", "m", "data.csv", "--json").json["distortion"] == pytest.approx(
            trained["objective"] / 300
        )
        assert cli("predict", "m", "data.csv").out.splitlines()[0] == header
        assert "converged" in cli("show", "m").out


def test_a_hold_out_does_not_take_the_rows_that_a_learner_samples():
    frame = samples.table(5000)
    with mapfit.job(mapfit.read(frame, label="spent").split(0.5)[0]) as job:
        assert 400 < len(job.sample(500)) < 600
