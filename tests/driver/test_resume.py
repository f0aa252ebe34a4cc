import errno
import logging
import os
import signal
from pathlib import Path

import numpy as np
import pytest

import mapfit
from mapfit.engines import Session
from mapfit.mappers import glm
from mapfit.solvers.svm import dual
from mapfit.solvers.svm.kernels import KernelMatrix
from tests import samples

KILLED = """
import os, signal, sys
from mapfit.cli import main
from mapfit.engines import Session
real = Session.run
def run(self, *given):
    if len(self.rounds) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return real(self, *given)
Session.run = run
main(sys.argv[1:])
"""


@pytest.mark.parametrize("learner", ["logistic", "svc"])
def test_a_killed_driver_goes_on_to_the_undisturbed_model(learner, cli, python):
    samples.write(Path("data.parquet"), *samples.classes(900, count=3))
    command = (
        "train",
        learner,
        "data.parquet",
        "--shards",
        3,
        "--checkpoint-seconds",
        0,
        "--work-dir",
        "work",
        "--json",
    )
    undisturbed = cli(*command, "--model", "a").json
    assert python("-c", KILLED, *command, "--model", "b").status == -signal.SIGKILL
    resumed = cli(*command, "--model", "b")
    assert "resuming from a checkpoint after round 3" in resumed.err
    assert (resumed.json["objective"], resumed.json["rounds"]) == (
        undisturbed["objective"],
        undisturbed["rounds"],
    )
    assert (
        Path("a/1/arrays.safetensors").read_bytes() == Path("b/1/arrays.safetensors").read_bytes()
    )
    assert not [file for file in Path("work").rglob("*") if file.is_file()]


def interrupted(estimator, X, y, monkeypatch):
    real = Session.run

    def run(self, *given):
        if len(self.rounds) == 3:
            raise KeyboardInterrupt
        return real(self, *given)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Session, "run", run)
        estimator.fit(X, y)


def test_a_checkpoint_serves_only_the_same_data_and_parameters(place, monkeypatch, caplog):
    X, y = samples.classes()
    engine = mapfit.LocalEngine(work_dir=place, checkpoint_seconds=0)
    interrupted(mapfit.LogisticRegression(engine=engine), X, y, monkeypatch)
    patient = mapfit.LocalEngine(work_dir=place)
    with caplog.at_level(logging.WARNING, "mapfit"):
        mapfit.LogisticRegression(C=2, engine=patient).fit(X, y)
        mapfit.LogisticRegression(engine=patient).fit(X, np.roll(y, 1))
        assert "resuming" not in caplog.text
        resumed = mapfit.LogisticRegression(engine=patient).fit(X, y)
    assert "resuming" in caplog.text
    np.testing.assert_array_equal(resumed.coef_, mapfit.LogisticRegression().fit(X, y).coef_)


def test_als_and_wide_pca_resume_in_a_new_session(tmp_path, monkeypatch, caplog):
    random = np.random.default_rng(0)
    engine = mapfit.LocalEngine(work_dir=tmp_path, checkpoint_seconds=0)
    pairs = random.integers(30, size=(500, 2))
    wide = random.normal(size=(60, 1300))
    for make, X, y, result in [
        (mapfit.ALS, pairs, random.random(500), "item_factors_"),
        (mapfit.PCA, wide, None, "components_"),
    ]:
        caplog.clear()
        interrupted(make(2, random_state=0, engine=engine), X, y, monkeypatch)
        resumed = make(2, random_state=0, engine=engine).fit(X, y)
        assert "resuming" in caplog.text
        undisturbed = make(2, random_state=0).fit(X, y)
        np.testing.assert_array_equal(getattr(resumed, result), getattr(undisturbed, result))


SVM_FITS = {
    "two classes": (mapfit.CascadeSVC, 2, {}),
    "many classes": (mapfit.CascadeSVC, 4, {}),
    "regression": (mapfit.CascadeSVR, None, {}),
    "merged solve": (mapfit.CascadeSVC, 2, {"n_shards": 3}),
    "merged regression": (mapfit.CascadeSVR, None, {"n_shards": 3}),
    "products as rounds": (mapfit.CascadeSVC, 3, {"kernel_budget": 2e4}),
    "calibration": (mapfit.CascadeSVC, 2, {"probability": True}),
}


@pytest.mark.parametrize("case", SVM_FITS)
def test_an_svm_stopped_inside_its_solve_does_only_the_rest(case, tmp_path, monkeypatch):
    kind, classes, parameters = SVM_FITS[case]
    X, y = samples.classes(900, count=classes) if classes else samples.numbers(500)
    monkeypatch.setattr(dual, "WORKING_SET", 128)
    monkeypatch.setattr(dual, "KEPT", 32)
    monkeypatch.setattr(dual, "STEP_VALUES", 1 << 14)
    real = KernelMatrix.product

    def fit(checkpoint_seconds, stop_after=np.inf):
        """The model, and the kernel values in its products."""
        work = []

        def product(self, targets, sources, *rest, **more):
            if sum(work) > stop_after:
                raise KeyboardInterrupt
            work.append(len(targets) * len(sources))
            return real(self, targets, sources, *rest, **more)

        monkeypatch.setattr(KernelMatrix, "product", product)
        engine = mapfit.LocalEngine(work_dir=tmp_path, checkpoint_seconds=checkpoint_seconds)
        return kind(engine=engine, **parameters).fit(X, y), sum(work)

    undisturbed, whole = fit(1000)
    with pytest.raises(KeyboardInterrupt):
        fit(0, stop_after=0.7 * whole)
    resumed, rest = fit(1000)
    assert 0 < rest < 0.35 * whole
    assert resumed.converged_ and resumed.n_rounds_ == undisturbed.n_rounds_
    np.testing.assert_array_equal(resumed.dual_coef_, undisturbed.dual_coef_)
    if classes == 2:
        assert samples.kkt_gap(resumed, X, y) <= 1e-3
    assert not [file for file in tmp_path.rglob("*") if file.is_file()]


def test_linear_fits_that_are_driven_together_share_each_pass(monkeypatch):
    passes = []
    real = glm.sums

    def counted(requests, shard):
        passes.append(len(requests))
        return real(requests, shard)

    monkeypatch.setattr(glm, "sums", counted)
    model = mapfit.LinearSVC(n_shards=1)
    model.fit(*samples.classes(count=3))
    assert passes[0] == 3


@pytest.mark.parametrize("words", [("train", "forest"), ("tune", "logistic", "--grid", "C=1,2")])
def test_a_fit_that_could_not_be_published_is_not_repeated(words, cli, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    X, y = samples.classes()
    command = (*words, samples.write(Path("data.csv"), X, y), "--work-dir", "work", "--json")
    command += ("-p", "random_state=0") * (words[1] == "forest")
    cli(*command, "--model", "a")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        failed = cli(*command, "--model", "b")
    assert failed.status == 1 and "The fit is kept" in failed.err
    assert "resuming" not in cli(*command, "--model", "c", "--holdout", 0.5).err
    monkeypatch.setattr(Session, "run", lambda *_: pytest.fail("it ran a round"))
    assert cli(*command, "--model", "b").json["live"]
    assert (
        Path("a/1/arrays.safetensors").read_bytes() == Path("b/1/arrays.safetensors").read_bytes()
    )
    assert not [file for file in Path("work").rglob("*") if file.is_file()]
