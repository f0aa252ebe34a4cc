import logging
import os
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn import linear_model, model_selection, naive_bayes, svm, tree
from sklearn.base import BaseEstimator, TransformerMixin, clone, is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import mapfit
from mapfit.engines import Session
from mapfit.models.linear import Linear
from mapfit.solvers.glm.solver import GlmSolver
from mapfit.solvers.svm.precomputed_kernel import PrecomputedKernel
from tests import samples

LOGISTIC = linear_model.LogisticRegression(solver="newton-cg", tol=1e-10)
BINARY, THREE, NUMBERS = samples.classes(), samples.classes(count=3), samples.numbers()
PENALTIES = {"C": [0.001, 0.1, 10], "fit_intercept": [True, False]}


def assert_same(ours, theirs, atol=1e-6):
    keys = [key for key in theirs.cv_results_ if key.startswith("split")]
    np.testing.assert_allclose(
        [ours.cv_results_[key] for key in keys],
        [theirs.cv_results_[key] for key in keys],
        atol=atol,
    )
    assert (
        ours.best_index_ == theirs.best_index_
        and ours.cv_results_.keys()
        >= theirs.cv_results_.keys()
        - {key for key in theirs.cv_results_ if key.startswith("param_")}
    )


CASES = {
    "auc": (mapfit.LogisticRegression(), LOGISTIC, PENALTIES, BINARY, {"scoring": "roc_auc"}),
    "softmax": (
        mapfit.LogisticRegression(),
        LOGISTIC,
        PENALTIES | {"class_weight": ["balanced"]},
        THREE,
        {"scoring": "neg_log_loss"},
    ),
    "ridge": (
        mapfit.Ridge(),
        linear_model.Ridge(),
        {"alpha": [0.1, 100], "fit_intercept": [True, False]},
        NUMBERS,
        {},
    ),
    "lasso": (
        mapfit.Lasso(),
        linear_model.Lasso(tol=1e-12),
        {"alpha": [0.01, 0.3]},
        NUMBERS,
        {"scoring": "neg_mean_squared_error", "cv": model_selection.TimeSeriesSplit(3)},
    ),
    "poisson": (
        mapfit.PoissonRegressor(),
        linear_model.PoissonRegressor(tol=1e-10),
        {"alpha": [0.01, 1]},
        (NUMBERS[0], NUMBERS[1] ** 2),
        {},
    ),
    "svc": (
        mapfit.CascadeSVC(tol=1e-6),
        svm.SVC(tol=1e-6),
        {"C": [10, 0.1, 1], "gamma": [0.05, "scale"]},
        THREE,
        {},
    ),
    "svr": (
        mapfit.CascadeSVR(tol=1e-7),
        svm.SVR(tol=1e-7),
        {"C": [0.3, 3], "gamma": [0.1]},
        NUMBERS,
        {"cv": model_selection.ShuffleSplit(3, random_state=0)},
    ),
    "bayes": (
        mapfit.GaussianNB(),
        naive_bayes.GaussianNB(),
        {"var_smoothing": [1e-9, 3]},
        THREE,
        {"scoring": ["accuracy", "neg_log_loss"], "refit": "neg_log_loss"},
    ),
    "another scorer": (
        mapfit.LogisticRegression(),
        LOGISTIC,
        PENALTIES,
        THREE,
        {"scoring": "balanced_accuracy"},
    ),
    "another estimator": (tree.DecisionTreeClassifier(random_state=0),) * 2
    + ({"max_depth": [1, 4]}, THREE, {}),
}


@pytest.mark.parametrize("case", CASES)
def test_scores_and_winner_are_scikit_learns(case):
    ours, theirs, grid, (X, y), options = CASES[case]
    found, peer = (
        mapfit.GridSearchCV(ours, grid, **options).fit(X, y),
        model_selection.GridSearchCV(theirs, grid, **options).fit(X, y),
    )
    assert_same(found, peer, 1e-5)
    assert found.best_params_ == peer.best_params_ and found.score(X, y) == pytest.approx(
        peer.score(X, y), abs=1e-5
    )


@pytest.mark.parametrize("engine", ["spark", "mrjob"], indirect=True)
@pytest.mark.parametrize("case", ["auc", "ridge", "svr", "another estimator"])
def test_every_engine_gives_the_same_scores(case, engine):
    estimator, _, grid, (X, y), options = CASES[case]
    assert_same(
        *(
            mapfit.GridSearchCV(estimator, grid, engine=one, **options).fit(X, y)
            for one in (engine, "local")
        )
    )


def test_sixty_fits_take_at_most_twenty_rounds_and_least_squares_one_pass():
    X, y = samples.classes(30_000, 10)
    grid = {"C": np.geomspace(1e-4, 10, 6), "fit_intercept": [True, False]}
    assert (
        mapfit.GridSearchCV(mapfit.LogisticRegression(), grid, scoring="roc_auc")
        .fit(X, y)
        .n_rounds_
        <= 20
    )
    assert (
        mapfit.GridSearchCV(mapfit.Ridge(), {"alpha": np.geomspace(0.1, 100, 9)})
        .fit(X, y)
        .n_rounds_
        == 3
    )


def test_random_search_with_groups_weights_and_word_labels():
    (X, y), groups, weight = BINARY, np.arange(400) // 7, 1 + np.arange(400) % 3
    options = {
        "n_iter": 4,
        "random_state": 3,
        "cv": model_selection.GroupKFold(3),
        "scoring": "neg_log_loss",
    }
    ours, theirs = (
        module.RandomizedSearchCV(
            estimator, {"C": stats.loguniform(1e-3, 1), "class_weight": [{"b": 2}]}, **options
        ).fit(X, np.array(["a", "b"])[y], groups=groups, sample_weight=weight)
        for module, estimator in (
            (mapfit, mapfit.LogisticRegression()),
            (model_selection, LOGISTIC),
        )
    )
    assert_same(ours, theirs)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


class Spy(TransformerMixin, BaseEstimator):
    def __init__(self, log=None, power=1):
        self.log, self.power = log, power

    def fit(self, X, y=None):
        with open(self.log, "a") as log:
            print(self.power, len(X), file=log)
        return self

    def transform(self, X):
        return X**self.power


@pytest.mark.parametrize("last", [mapfit.LogisticRegression(), LOGISTIC], ids=["ours", "theirs"])
def test_each_prefix_is_fitted_once_a_fold_on_training_rows(last, tmp_path):
    grid = {
        "spy__power": [1, 3],
        "standardscaler__with_std": [True, False],
        "logisticregression__C": [0.01, 1],
    }
    ours, theirs = (
        module.GridSearchCV(
            make_pipeline(Spy(tmp_path / name), StandardScaler(copy=False), estimator),
            grid,
            cv=4,
            scoring="neg_log_loss",
        ).fit(*BINARY)
        for module, name, estimator in (
            (mapfit, "ours", last),
            (model_selection, "theirs", LOGISTIC),
        )
    )
    assert_same(ours, theirs)
    assert (
        sorted((tmp_path / "ours").read_text().splitlines()[:-1]) == ["1 300"] * 4 + ["3 300"] * 4
    )


def test_prefixes_of_another_librarys_pipeline_are_shared_on_a_data_set(engine, tmp_path):
    (X, y), fold, weight = THREE, np.arange(400) % 2, 1.0 + np.arange(400) % 3
    frame = pd.DataFrame(X).add_prefix("x").assign(label=y, fold=fold, weight=weight)
    frame.to_csv(file := tmp_path / "data.csv", index=False)
    pipeline = make_pipeline(Spy(tmp_path / "log"), LOGISTIC)
    grid = {"spy__power": [1, 3], "logisticregression__C": [0.01, 1]}
    options = {"cv": mapfit.Folds(given="fold"), "refit": False, "engine": engine}
    ours = mapfit.GridSearchCV(pipeline, grid, **options)
    ours.fit(mapfit.read(file, ignore="fold", weight="weight"))
    assert sorted((tmp_path / "log").read_text().splitlines()) == ["1 200"] * 2 + ["3 200"] * 2
    for parameters, score in zip(
        ours.cv_results_["params"], ours.cv_results_["split0_test_score"], strict=True
    ):
        peer = clone(pipeline).set_params(**parameters)
        peer.fit(X[1::2], y[1::2], logisticregression__sample_weight=weight[1::2])
        assert score == pytest.approx(peer.score(X[::2], y[::2], weight[::2]))


@pytest.mark.parametrize("kind", ["SVC", "SVR"])
def test_machines_on_wide_rows_share_one_table_for_each_kernel(kind, monkeypatch):
    X, y = samples.classes(300, 100, 3) if kind == "SVC" else samples.numbers(300, 100)
    tables, real = [], PrecomputedKernel.__init__
    monkeypatch.setattr(
        PrecomputedKernel, "__init__", lambda *given: tables.append(1) or real(*given)
    )
    grid = {"C": [0.5, 5], "gamma": [0.002, 0.01]}
    ours = mapfit.GridSearchCV(getattr(mapfit, f"Cascade{kind}")(tol=1e-5), grid).fit(X, y)
    theirs = model_selection.GridSearchCV(getattr(svm, kind)(tol=1e-5), grid).fit(X, y)
    assert_same(ours, theirs, 1e-4)
    assert len(tables) == 2


@pytest.mark.parametrize("vectorizer", [CountVectorizer, TfidfVectorizer])
def test_a_text_pipeline_counts_words_once_a_fold(vectorizer, monkeypatch):
    frame = samples.messages()
    grid = {"words__max_features": [2, 40, None], "words__min_df": [1, 0.1]}
    grid |= {"words__max_df": [1.0, 120]}
    if vectorizer is TfidfVectorizer:
        grid["words__sublinear_tf"] = [False, True]

    def search(module, bayes):
        pipeline = Pipeline([("words", vectorizer(ngram_range=(1, 2))), ("bayes", bayes)])
        options = {"scoring": "neg_log_loss", "cv": 2, "refit": False, "n_jobs": 1}
        return module.GridSearchCV(pipeline, grid, **options).fit(frame["message"], frame["label"])

    theirs = search(model_selection, naive_bayes.MultinomialNB())
    counts = []
    real = CountVectorizer.fit_transform
    monkeypatch.setattr(
        CountVectorizer, "fit_transform", lambda *given: counts.append(1) or real(*given)
    )
    assert_same(search(mapfit, mapfit.MultinomialNB()), theirs)
    assert len(counts) == 2


def test_the_encoding_never_sees_a_folds_test_rows(tmp_path):
    X, y = BINARY[0] + 4 * (np.arange(400) % 4 == 0)[:, None], BINARY[1]
    X[::9, 0], fold = np.nan, np.arange(400) % 4
    pd.DataFrame(X).add_prefix("x").assign(label=y, fold=fold).to_csv(
        tmp_path / "data.csv", index=False
    )
    data = mapfit.read(tmp_path / "data.csv", ignore="fold")
    pipeline = make_pipeline(mapfit.StandardScaler(), mapfit.LogisticRegression(n_shards=3))
    grid, peer = (
        {"logisticregression__C": [0.01, 1]},
        make_pipeline(SimpleImputer(), StandardScaler(), LOGISTIC),
    )
    theirs = model_selection.GridSearchCV(
        peer, grid, cv=model_selection.PredefinedSplit(fold), scoring="neg_log_loss"
    ).fit(X, y)
    options = {"cv": mapfit.Folds(given="fold"), "scoring": "neg_log_loss"}
    assert_same(mapfit.GridSearchCV(pipeline, grid, **options).fit(data), theirs)
    assert_same(
        mapfit.GridSearchCV(
            pipeline[-1], {"C": [0.01, 1], "data__scale": ["standard"]}, **options
        ).fit(data),
        theirs,
    )
    assert_same(mapfit.GridSearchCV(peer[1:], grid, **options).fit(data), theirs)


def test_vocabularies_come_from_each_folds_training_rows():
    frame = samples.messages().assign(fold=np.arange(400) % 3)
    options = {"scoring": "neg_log_loss"}
    ours = mapfit.GridSearchCV(
        mapfit.LogisticRegression(),
        {"data__vocabulary": [3, 500]},
        cv=mapfit.Folds(given="fold"),
        **options,
    )
    theirs = model_selection.GridSearchCV(
        make_pipeline(TfidfVectorizer(), LOGISTIC),
        {"tfidfvectorizer__max_features": [3, 500]},
        cv=model_selection.PredefinedSplit(frame["fold"]),
        **options,
    )
    assert_same(
        ours.fit(mapfit.read(frame, text="message", ignore="fold")),
        theirs.fit(frame["message"], frame["label"]),
    )


@pytest.mark.parametrize(
    "estimator",
    [
        mapfit.LogisticRegression(),
        mapfit.LogisticRegression(1e-4, solver="lbfgs", tol=0.08),
        mapfit.LinearRegression(solver="lbfgs"),
        mapfit.Ridge(1e-14, solver="lbfgs"),
    ],
    ids=str,
)
def test_warm_starts_leak_nothing_about_test_rows(estimator):
    """The labels are noise, which a fit to all of these wide rows learns by heart."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(120, 200)), rng.integers(2, size=120)
    scoring, bound = ("roc_auc", 0.7) if is_classifier(estimator) else ("r2", 0)
    search = mapfit.GridSearchCV(estimator, {}, cv=3, scoring=scoring, refit=False)
    assert search.fit(X, y).best_score_ < bound


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("C", [1, np.inf])
def test_a_column_that_only_test_rows_fill_has_no_weight(C, form):
    """Each group has a column of its own. However little its weight, AUC would see it."""
    groups = np.arange(120) // 4
    y = (groups % 2) ^ (np.arange(120) % 4 == 0)  # Three of a group's four labels agree.
    folds = model_selection.PredefinedSplit(groups // 10)
    search = mapfit.GridSearchCV(mapfit.LogisticRegression(C), {}, cv=folds, scoring="roc_auc")
    assert search.fit(form(np.eye(30)[groups]), y).best_score_ == 0.5


def drawn(folds, data, **options):
    with mapfit.job(data, task="classify", **options) as job:
        cells, splits = folds.draw(job, data)
        return cells.of(np.arange(300)), splits


def test_folds_of_files_are_the_same_everywhere_and_of_the_kind_asked(engine, tmp_path):
    frame = (
        samples.table()
        .sort_values("bought")
        .assign(day=pd.date_range("2024-01-01", periods=300)[::-1])
    )
    frame.to_csv(tmp_path / "data.csv", index=False)
    data = mapfit.read(tmp_path / "data.csv", label="bought")
    kinds = [
        mapfit.Folds(3),
        mapfit.Folds(3, stratified=False),
        mapfit.Folds(3, group="age"),
        mapfit.Folds(3, time="day"),
    ]
    found = [drawn(folds, data, engine=engine, n_shards=4) for folds in kinds]
    for folds, (cells, splits) in zip(kinds, found, strict=True):
        np.testing.assert_array_equal(cells, drawn(folds, data)[0])
        assert all(not set(split.train) & set(split.test) for split in splits)
    assert (
        np.ptp(pd.crosstab(frame["bought"].to_numpy(), found[0][0]).to_numpy(), axis=1).max() <= 1
    )
    assert frame.assign(cell=found[2][0]).groupby("age")["cell"].nunique().max() == 1
    assert found[3][0].tolist() == np.repeat([3, 2, 1, 0], 75).tolist() and found[3][1][
        1
    ].train == (0, 1)


@pytest.mark.parametrize(
    ("estimator", "grid"),
    [
        (mapfit.LogisticRegression(), {"C": [-1, 1]}),
        (mapfit.LogisticRegression(l1_ratio=1), {"solver": ["gd", "auto"]}),
        (svm.SVC(), {"C": [-1, 1]}),
    ],
)
def test_a_failing_candidate_ranks_last_with_its_error(estimator, grid):
    with pytest.warns(FitFailedWarning, match="1 of 2"):
        found = mapfit.GridSearchCV(estimator, grid).fit(*BINARY)
    assert (
        found.cv_results_["rank_test_score"].tolist() == [2, 1]
        and found.cv_results_["error"][1] is None
    )
    assert next(iter(grid)) in found.cv_results_["error"][0]


def test_a_score_of_nan_never_wins():
    def scorer(estimator, X, y):
        return np.nan if estimator.C == 1 else -5.0

    with pytest.warns(FitFailedWarning, match="not defined"):
        assert (
            mapfit.GridSearchCV(svm.SVC(), {"C": [1, 2]}, scoring=scorer).fit(*BINARY).best_index_
            == 1
        )
    with pytest.raises(mapfit.InputError, match="every candidate failed"):
        mapfit.GridSearchCV(svm.SVC(), {"C": [1]}, scoring=scorer).fit(*BINARY)


@pytest.mark.parametrize("as_data_set", [False, True])
@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss"])
def test_a_candidate_that_fails_while_scoring_ranks_last(engine, scoring, as_data_set):
    search = mapfit.GridSearchCV(
        mapfit.KNeighborsClassifier(), {"n_neighbors": [390, 5]}, scoring=scoring, cv=2
    )
    with pytest.warns(FitFailedWarning, match="1 of 2.*n_neighbors"):
        search.set_params(engine=engine).fit(*([data_set(*BINARY)] if as_data_set else BINARY))
    assert search.cv_results_["rank_test_score"].tolist() == [2, 1]


@pytest.mark.parametrize("where", ["fitting", "scoring"])
def test_a_failure_in_a_round_that_folds_share_spares_the_others(where, monkeypatch):
    owner, name = (GlmSolver, "tell") if where == "fitting" else (Linear, "scores")
    real = getattr(owner, name)

    def failing(self, *given):
        if self.objective.penalty > 100 if where == "fitting" else np.abs(self.coef).max() < 0.01:
            raise RuntimeError("out of order")
        return real(self, *given)

    expected = model_selection.cross_val_score(LOGISTIC, *BINARY).mean()
    monkeypatch.setattr(owner, name, failing)
    with pytest.warns(FitFailedWarning, match="1 of 2.*out of order"):
        search = mapfit.GridSearchCV(mapfit.LogisticRegression(), {"C": [1e-6, 1]}).fit(*BINARY)
    assert search.best_index_ == 1
    assert search.best_score_ == pytest.approx(expected)


def data_set(X, y):
    frame = pd.DataFrame(X).add_prefix("x").assign(label=y, fold=np.arange(len(y)) % 2)
    return mapfit.read(frame, ignore="fold")


def test_each_candidate_gets_its_own_columns():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(600, 3)), columns=["x", "noise", "rating"])
    table = table.assign(user=rng.integers(20, size=600), item=rng.integers(9, size=600))
    table = table.assign(rating=table.rating + 3 * table.x, fold=np.arange(600) % 2)
    grid = {"covariates": ["absent", "noise", "x"]}
    search = mapfit.GridSearchCV(mapfit.MixedEffects(), grid, cv=mapfit.Folds(given="fold"))
    with pytest.warns(FitFailedWarning, match="1 of 3.*absent"):
        scores = search.fit(mapfit.read(table)).cv_results_["split0_test_score"]
    for name, score in zip(["noise", "x"], scores[1:], strict=True):
        alone = mapfit.MixedEffects(covariates=name).fit(mapfit.read(table[1::2]))
        assert score == pytest.approx(alone.score(mapfit.read(table[::2])))


def test_each_candidate_gets_its_own_scaling():
    X, y = BINARY[0] * np.geomspace(1, 1e3, BINARY[0].shape[1]), BINARY[1]
    learners = [mapfit.LogisticRegression(1e-3), mapfit.CascadeSVC(gamma=0.1)]
    search = mapfit.GridSearchCV(
        Pipeline([("last", learners[0])]), {"last": learners}, cv=mapfit.Folds(given="fold")
    )
    scores = search.fit(data_set(X, y)).cv_results_["split0_test_score"]
    train, test = data_set(X[1::2], y[1::2]), data_set(X[::2], y[::2])
    assert scores == pytest.approx([one.fit(train).score(test) for one in learners])


@dataclass(eq=False, repr=False)
class Thresholded(mapfit.LogisticRegression):
    cut: float = 0.5

    def predict(self, X):
        return self.classes_[(self.predict_proba(X)[:, 1] > self.cut).astype(int)]


class Squaring(mapfit.Ridge):
    def fit(self, X, y):
        return super().fit(X, y**2)


class Halving(Pipeline):
    def fit(self, X, y):
        return super().fit(X[::2], y[::2])


@pytest.mark.parametrize(
    ("estimator", "grid", "rows"),
    [
        (Thresholded(), {"cut": [0.01, 0.5, 0.99]}, BINARY),
        (Squaring(), {"alpha": [1, 1e3]}, NUMBERS),
        (Halving([("last", mapfit.Ridge())]), {"last__alpha": [1, 1e3]}, NUMBERS),
        (make_pipeline(mapfit.KMeans(3), mapfit.Ridge()), {"ridge__alpha": [1, 1e3]}, NUMBERS),
        (
            Pipeline([("last", mapfit.Ridge())]),
            {"last": [mapfit.Ridge(), mapfit.PoissonRegressor()]},
            (NUMBERS[0], NUMBERS[1] ** 2),
        ),
    ],
    ids=["predict", "fit", "pipeline", "transform", "score"],
)
def test_a_candidates_own_methods_are_used(estimator, grid, rows):
    modules = (mapfit, model_selection)
    assert_same(*(module.GridSearchCV(estimator, grid).fit(*rows) for module in modules))


def test_a_subclass_is_scored_by_its_own_methods_under_mapfits_metric_names():
    X, y = BINARY
    grid = {"cut": [0.1, 0.9]}
    theirs = {"mcc": "matthews_corrcoef", "auc": "roc_auc", "neg_log_loss": "neg_log_loss"}
    folds = model_selection.PredefinedSplit(np.arange(400) % 2)
    expected = model_selection.GridSearchCV(
        Thresholded(), grid, scoring=theirs, cv=folds, refit=False
    ).fit(X, y)
    search = mapfit.GridSearchCV(Thresholded(), grid, scoring=list(theirs), cv=folds, refit=False)
    words = [*np.array(["no", "yes"])[y], None, None]  # The last two rows have no label.
    for cv, rows in [
        (folds, (X, y)),
        (mapfit.Folds(given="fold"), [data_set([*X, *X[:2]], words)]),
    ]:
        found = search.set_params(cv=cv).fit(*rows).cv_results_
        for key in (f"mean_test_{name}" for name in theirs):
            assert found[key] == pytest.approx(expected.cv_results_[key])


def test_a_subclass_on_a_data_set_is_scored_by_its_own_score():
    class Fond(mapfit.LogisticRegression):
        def score(self, X):
            return -abs(self.C - 3)

    assert mapfit.GridSearchCV(Fond(), {"C": [1, 2]}).fit(data_set(*BINARY)).best_score_ == -1


def test_the_model_records_the_metric_that_chose_it(tmp_path):
    for scoring, metric in [(None, "accuracy"), ("roc_auc", "auc"), ("balanced_accuracy", None)]:
        search = mapfit.GridSearchCV(mapfit.GaussianNB(), {}, scoring=scoring).fit(*BINARY)
        mapfit.save(search, tmp_path / "m")
        assert mapfit.load(tmp_path / "m").model_.training.get("metric") == metric


def interrupt(search, rounds, monkeypatch):
    real = Session.run

    def run(self, *given):
        if len(self.rounds) == rounds:
            raise KeyboardInterrupt
        return real(self, *given)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Session, "run", run)
        search.fit(*THREE)


@pytest.mark.parametrize("parallelism", [1, 2])
@pytest.mark.parametrize(
    ("estimator", "rounds"), [(mapfit.GaussianNB(), 9), (naive_bayes.GaussianNB(), 1)]
)
def test_an_interrupted_search_resumes(
    estimator, rounds, parallelism, tmp_path, monkeypatch, caplog
):
    engine = mapfit.LocalEngine(work_dir=tmp_path, checkpoint_seconds=0)
    grid = {"var_smoothing": [0.1, 1, 3]}
    search = mapfit.GridSearchCV(estimator, grid, engine=engine, parallelism=1)
    interrupt(search, rounds, monkeypatch)
    with caplog.at_level(logging.WARNING, "mapfit"):
        assert_same(
            search.set_params(parallelism=parallelism).fit(*THREE),
            model_selection.GridSearchCV(naive_bayes.GaussianNB(), grid).fit(*THREE),
        )
    assert "resuming the search" in caplog.text


SCRIPT = """
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

OFFSET = 0

class Power(TransformerMixin, BaseEstimator):
    def fit(self, X, y):
        return self

    def transform(self, X):
        return X**1

def helper(score):
    return score * 1 + OFFSET

def scorer(estimator, X, y):
    return helper(estimator.score(X, y)) if "a" in {"a", "b", "c"} else 0

pipeline = make_pipeline(Power(), GaussianNB())
"""


@pytest.mark.parametrize(
    "edit", [("", ""), ("score * 1", "score * 2"), ("OFFSET = 0", "OFFSET = 1"), ("**1", "**2")]
)
def test_a_search_resumes_only_if_the_users_code_is_unchanged(edit, tmp_path, monkeypatch, caplog):
    def search(module, text, **options):
        exec(text, script := {"__name__": "script"})
        grid = {"gaussiannb__var_smoothing": [0.1, 1], "power": [script["Power"](), "passthrough"]}
        return module.GridSearchCV(script["pipeline"], grid, scoring=script["scorer"], **options)

    engine = mapfit.LocalEngine(work_dir=tmp_path, checkpoint_seconds=0)
    interrupt(search(mapfit, SCRIPT, engine=engine, parallelism=1), 1, monkeypatch)
    edited = SCRIPT.replace(*edit)
    with caplog.at_level(logging.WARNING, "mapfit"):
        resumed = search(mapfit, edited, engine=engine, parallelism=1).fit(*THREE)
    assert_same(resumed, search(model_selection, edited).fit(*THREE))
    assert ("resuming the search" in caplog.text) == (edited == SCRIPT)


def test_the_users_code_has_one_fingerprint_in_every_process():
    program = "from mapfit.tuning.fingerprint import *; print(fingerprint((pipeline, scorer)))"
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", SCRIPT + program], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second


@pytest.mark.cluster
def test_a_spark_candidate_that_fails_while_scoring_never_wins(spark):
    from pyspark.ml import classification, evaluation, linalg

    rows = [(float(k % 2), linalg.Vectors.dense(k % 2, 1 - k % 2)) for k in range(40)]
    bayes = classification.NaiveBayes()
    validator = mapfit.spark.CrossValidator(
        estimator=bayes,
        estimatorParamMaps=[{bayes.predictionCol: "elsewhere"}, {bayes.smoothing: 2.0}],
        evaluator=evaluation.MulticlassClassificationEvaluator(),
        numFolds=2,
    )
    with pytest.warns(FitFailedWarning, match="1 of 2"):
        found = validator.fit(spark.createDataFrame(rows, ["label", "features"]))
    np.testing.assert_array_equal(found.avgMetrics, [np.nan, 1])
    assert found.bestModel.getSmoothing() == 2
