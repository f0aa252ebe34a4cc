"""Docstrings that cover every parameter, and the parameters that scikit-learn's users pass."""

import doctest
import inspect
import runpy
import threading
from pathlib import Path

import numpy as np
import pytest
from sklearn import ensemble, linear_model, neural_network, svm

import mapfit
from mapfit.core.docstrings import entries, sections
from mapfit.learners.unsupported import ADVICE
from tests import samples

PUBLIC = [
    name
    for name in mapfit.__all__
    if callable(item := getattr(mapfit, name)) and not name.endswith(("Error", "Warning"))
]


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring_has_each_parameter_and_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    item = getattr(mapfit, name)
    listed = entries(sections(item.__doc__)["Parameters"])
    assert {key.lstrip("*") for key in listed} == set(inspect.signature(item).parameters)
    assert [key for key, (kind, text) in listed.items() if not (kind and text)] == []
    example = doctest.DocTestParser().get_doctest(item.__doc__, {"mapfit": mapfit}, name, None, 0)
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted and not outcome.failed


@pytest.mark.parametrize("name", mapfit.learners.registry.ESTIMATORS)
def test_the_docstring_has_each_fitted_attribute(name):
    cls = getattr(mapfit, name)
    fitted = {key for key in dir(cls) if key.endswith("_") and not key.startswith("_")}
    assert fitted <= entries(sections(cls.__doc__)["Attributes"]).keys()


def test_make_docs_has_been_run():
    generator = runpy.run_path(str(Path(__file__).parents[2] / "docs/generate.py"))
    assert [
        path.name for path, text in generator["outputs"]().items() if path.read_text() != text
    ] == []


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (mapfit.Lasso, linear_model.Lasso),
        (mapfit.CascadeSVC, svm.SVC),
        (mapfit.MLPClassifier, neural_network.MLPClassifier),
        (mapfit.RandomForestClassifier, ensemble.RandomForestClassifier),
    ],
)
def test_scikit_learns_parameters_are_taken_or_refused_with_advice(ours, theirs):
    for name in theirs().get_params().keys() - ours().get_params().keys():
        for call in (ours, ours().set_params):
            with pytest.raises(mapfit.InputError, match=f"no parameter '{name}'") as refusal:
                call(**{name: None})
            assert ADVICE[name] in str(refusal.value)


def test_the_command_line_gives_the_same_advice(cli):
    refusal = cli("train", "logistic", "data", "-p", "penalty=l1", "--model", "m").refusal
    assert "l1_ratio=1" in refusal


def test_n_jobs_limits_the_threads_and_a_seed_changes_no_optimum(monkeypatch):
    X, y = samples.classes()
    used, tiles = set(), mapfit.core.block.Block.tiles

    def spy(*arguments):
        used.add((threading.get_ident(), mapfit.core.threads.budget()))
        return tiles(*arguments)

    plain = mapfit.LogisticRegression(n_shards=4).fit(X, y)
    monkeypatch.setattr("mapfit.core.block.Block.tiles", spy)
    limited = mapfit.LogisticRegression(n_shards=4, n_jobs=1, random_state=7).fit(X, y)
    assert used == {(threading.get_ident(), 1)}
    np.testing.assert_allclose(limited.coef_, plain.coef_, atol=1e-12)


def test_a_forests_class_weight_and_smallest_split():
    X = np.random.default_rng(0).normal(size=(400, 2))
    y = np.where(np.arange(400) % 4, "common", "rare")
    settings = {"min_samples_split": 401, "class_weight": {"rare": 9}, "random_state": 0}
    ours = mapfit.RandomForestClassifier(**settings).fit(X, y).predict_proba(X)
    theirs = ensemble.RandomForestClassifier(**settings).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(ours, theirs, atol=0.02)
    assert ours[0] == pytest.approx([0.25, 0.75], abs=0.02)
