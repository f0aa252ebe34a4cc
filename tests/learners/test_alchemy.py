import itertools
import os
import time

import joblib
import numpy as np
import pytest
from scipy import special, stats
from sklearn import datasets, ensemble, linear_model, neural_network, svm, tree
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

import mapfit
from mapfit.driver.job import job
from mapfit.models.trees import Trees
from tests import samples


class Witness(RegressorMixin, BaseEstimator):
    """Remembers what it was fitted to, where and when."""

    def fit(self, X, y):
        self.rows_, self.device_, self.began_ = (
            X[:, 0],
            os.environ.get("CUDA_VISIBLE_DEVICES"),
            time.time(),
        )
        time.sleep(0.02)
        self.ended_ = time.time()
        return self

    def predict(self, X):
        return np.full(len(X), self.rows_.mean())


def witnesses(model):
    return [member.predictor.estimator for member in model.model_.predictor.members]


def chunks_of(X, y, count, **options):
    with job(X, y, task="classify", **options) as prepared:
        return [
            chunk.rows() for chunk in mapfit.AlchemyClassifier(n_chunks=count)._chunks(prepared)
        ]


def test_chunks_of_sorted_rows_are_stratified_random_and_the_same_everywhere(engine):
    X, y = np.arange(1000.0)[:, None], np.repeat([0, 1, 2], [900, 92, 8])
    chunks = chunks_of(X, y, 4, engine=engine, n_shards=7)
    assert [np.bincount(chunk.y).tolist() for chunk in chunks] == [[225, 23, 2]] * 4
    assert sorted(np.concatenate([chunk.position for chunk in chunks])) == list(range(1000))
    assert all(len(set(chunk.position % 4)) == 4 for chunk in chunks)
    assert [chunk.position.tolist() for chunk in chunks] == [
        chunk.position.tolist() for chunk in chunks_of(X, y, 4)
    ]


@pytest.mark.parametrize("combine", ["soft", "hard"])
def test_votes_are_those_of_a_plain_loop_and_survive_the_store(combine, tmp_path):
    X, y = samples.classes(count=3)
    y[0], member = 3, make_pipeline(PCA(4), linear_model.LogisticRegression())
    model, expected = (
        mapfit.AlchemyClassifier(member, n_chunks=3, combine=combine).fit(X, y),
        np.zeros((400, 4)),
    )
    for chunk in chunks_of(X, y, 3):
        member.fit(chunk.X, chunk.y)
        given = (
            member.predict_proba(X)
            if combine == "soft"
            else member.predict(X)[:, None] == member.classes_
        )
        expected[:, member.classes_] += len(chunk) / 400 * given
    np.testing.assert_allclose(model._scores(X), expected, atol=1e-12)
    loaded = mapfit.load(mapfit.save(model, tmp_path / "m"))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    assert hasattr(loaded, "predict_proba") == (combine == "soft")


def test_a_chunk_of_one_class_votes_for_it():
    X, y = np.arange(12.0)[:, None], np.array([0] * 11 + [1])
    proba = (
        mapfit.AlchemyClassifier(tree.DecisionTreeClassifier(), n_chunks=3)
        .fit(X, y)
        .predict_proba(X)
    )
    assert proba[-1, 1] == pytest.approx(1 / 3, abs=0.1) and proba[0].tolist() == pytest.approx(
        [1, 0]
    )


@pytest.mark.parametrize(
    "member",
    [linear_model.LogisticRegression(C=1e-3), mapfit.LinearSVC(1e-4), linear_model.Ridge(5000)],
    ids=str,
)
def test_averaged_penalties_are_rescaled_to_the_chunk(member):
    X, y = samples.classes(8000)
    make = (
        mapfit.AlchemyRegressor
        if isinstance(member, linear_model.Ridge)
        else mapfit.AlchemyClassifier
    )
    model = make(member, n_chunks=8, combine="parameters").fit(X, y)
    np.testing.assert_allclose(
        model.coef_, member.fit(X, y).coef_, atol=0.02 * np.abs(member.coef_).max()
    )


def test_the_averaged_estimator_is_efficient_and_its_intervals_cover():
    random, truth, full, averaged, covered = (
        np.random.default_rng(0),
        np.array([1.0, -0.5, 0.0]),
        [],
        [],
        [],
    )
    member = linear_model.LogisticRegression(C=1e6, solver="newton-cholesky")
    for _ in range(150):
        X = random.normal(size=(4000, 3))
        y = random.random(4000) < special.expit(X @ truth)
        model = mapfit.AlchemyClassifier(member, n_chunks=4, combine="parameters", n_shards=1).fit(
            X, y
        )
        averaged.append(model.coef_[0])
        full.append(member.fit(X, y).coef_[0])
        covered += list(
            np.abs(model.coef_[0] - truth) < stats.t.ppf(0.975, 3) * model.standard_errors_[0, :3]
        )
    np.testing.assert_allclose(np.var(averaged, axis=0), np.var(full, axis=0), rtol=0.1)
    assert 0.92 < np.mean(covered) < 0.98


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_networks_are_averaged_from_a_common_start():
    X, y = datasets.make_circles(2000, noise=0.1, factor=0.4, random_state=0)
    member = neural_network.MLPClassifier((12,), learning_rate_init=0.03, max_iter=40)
    assert (
        mapfit.AlchemyClassifier(member, n_chunks=3, combine="parameters").fit(X, y).score(X, y)
        > 0.98
    )


@pytest.mark.parametrize(
    ("estimator", "complaint"),
    [
        (mapfit.AlchemyClassifier(svm.SVC(), combine="parameters"), "not known to be sound"),
        (
            mapfit.AlchemyClassifier(make_pipeline(PCA(), svm.LinearSVC()), combine="parameters"),
            "not known to be sound",
        ),
        (mapfit.AlchemyClassifier(svm.LinearSVC(), combine="soft"), "needs probabilities"),
        (mapfit.AlchemyClassifier(svm.SVR()), "must be a classifier"),
        (mapfit.AlchemyClassifier("os.system"), "not the class of an estimator"),
        (mapfit.AlchemyClassifier(svm.SVC(C=-1)), "refused a chunk"),
        (mapfit.AlchemyClassifier(svm.SVC(), n_chunks=2, memory_mb=0.001), "use more chunks"),
    ],
)
def test_unsound_requests_are_refused(estimator, complaint):
    with pytest.raises(mapfit.InputError, match=complaint):
        estimator.fit(*samples.classes())


def overlap(fits):
    ordered = sorted(fits, key=lambda fit: fit.began_)
    return any(a.ended_ > b.began_ for a, b in itertools.pairwise(ordered))


def test_by_default_there_are_only_as_many_chunks_as_the_memory_needs():
    X, y = samples.numbers(4096, 8)
    assert mapfit.AlchemyRegressor(Witness()).fit(X, y).n_chunks_ == 1
    capped = mapfit.AlchemyRegressor(Witness(), memory_mb=0.25).fit(X, y)
    assert capped.n_chunks_ == 3 and not overlap(witnesses(capped))


def test_each_chunk_has_a_device_to_itself():
    fits = witnesses(
        mapfit.AlchemyRegressor(Witness(), n_chunks=2, devices=[7]).fit(*samples.numbers())
    )
    assert [fit.device_ for fit in fits] == ["7", "7"] and not overlap(fits)


def test_shuffled_shards_are_used_where_they_lie(cli):
    samples.table().to_csv("data.csv", index=False)
    cli("shard", "data.csv", "--output", "parts", "--shards", 3)
    for data, is_scattered in (("data.csv", True), ("parts", False)):
        with mapfit.session() as live:
            model = mapfit.AlchemyRegressor(linear_model.Ridge(), n_chunks=3, engine=live).fit(
                mapfit.read(data, label="spent")
            )
        assert ("scattering" in [record.name for record in live.rounds]) == is_scattered
        assert len(model.model_.predictor.members) == 3


def test_only_trusted_types_are_loaded(tmp_path, monkeypatch):
    X, y = samples.numbers()
    with pytest.warns(mapfit.FitWarning, match="no ONNX graph"):
        name = mapfit.save(mapfit.AlchemyRegressor(Witness()).fit(X, y), tmp_path / "m")
    with pytest.raises(
        mapfit.InputError, match=r"MAPFIT_TRUST=tests\.learners\.test_alchemy\.Witness"
    ):
        mapfit.load(name)
    monkeypatch.setenv("MAPFIT_TRUST", "tests.learners.test_alchemy.Witness")
    assert mapfit.load(name).predict(X[:1]) == pytest.approx(X[:, 0].mean())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "member",
    [
        ensemble.HistGradientBoostingClassifier(max_iter=3),
        ensemble.GradientBoostingClassifier(n_estimators=3),
        neural_network.MLPClassifier(3, max_iter=3),
    ],
    ids=lambda one: type(one).__name__,
)
def test_scikit_learns_own_types_are_trusted(member, tmp_path):
    X, y = samples.classes()
    model = mapfit.AlchemyClassifier(member).fit(X, y)
    np.testing.assert_array_equal(
        mapfit.load(mapfit.save(model, tmp_path / "m")).predict_proba(X), model.predict_proba(X)
    )


def test_flat_trees_predict_as_scikit_learns():
    X, y = datasets.load_wine(return_X_y=True)
    peer = ensemble.RandomForestClassifier(9, max_depth=4, random_state=0).fit(X[::2], y[::2])
    flat = Trees.joined([Trees.of(one.tree_, np.arange(3), 3) for one in peer.estimators_])
    np.testing.assert_allclose(flat.scores(X), peer.predict_proba(X), atol=1e-6)


def test_a_forest_that_fits_splits_its_trees_and_loses_nothing():
    X, y = datasets.load_digits(return_X_y=True)
    one, two = (
        mapfit.RandomForestClassifier(60, engine=mapfit.LocalEngine(n_jobs=jobs)).fit(
            X[::2], y[::2]
        )
        for jobs in (1, 2)
    )
    np.testing.assert_array_equal(one.predict_proba(X), two.predict_proba(X))
    peer = ensemble.RandomForestClassifier(60, random_state=0).fit(X[::2], y[::2])
    assert two.score(X[1::2], y[1::2]) >= peer.score(X[1::2], y[1::2]) - 0.01


def test_worker_processes_leave_joblib_usable():
    mapfit.AlchemyRegressor(Witness(), n_chunks=2).fit(*samples.numbers())
    assert joblib.Parallel(2)(joblib.delayed(abs)(n) for n in (-1, -2)) == [1, 2]


class GlobalDraw(RegressorMixin, BaseEstimator):
    """Predicts a number from NumPy's global generator."""

    def fit(self, X, y):
        self.value_ = np.random.random()  # noqa: NPY002
        return self

    def predict(self, X):
        return np.full(len(X), self.value_)


@pytest.mark.parametrize(
    "member",
    [
        svm.LinearSVR(max_iter=200),
        linear_model.RANSACRegressor(svm.LinearSVR(max_iter=200), min_samples=0.9, max_trials=2),
        GlobalDraw(),
    ],
    ids=lambda member: type(member).__name__,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_members_with_a_global_generator_fit_the_same_on_any_threads(member):
    X, y = datasets.make_regression(8000, 20, noise=50, random_state=0)
    y /= y.std()
    serial, parallel = (
        mapfit.AlchemyRegressor(member, n_chunks=4, engine=mapfit.LocalEngine(n_jobs=jobs))
        .fit(X, y)
        .predict(X)
        for jobs in (1, 2)
    )
    np.testing.assert_array_equal(serial, parallel)
