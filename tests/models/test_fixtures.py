"""Stored models that every later version must open. `python -m tests.models.test_fixtures` adds new
kinds."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mapfit
from mapfit import store
from mapfit.cli import run
from tests import samples

FOLDER = Path(__file__).parents[1] / "fixtures"
KINDS = {
    "linear": "linear --label spent",
    "poisson": "poisson --label spent --step standard --step bins:n_bins=2",
    "logistic": "logistic --label bought --threshold 0.4 --step pca:n_components=2 --step binarise",
    "svc": "svc --label city -p probability=true",
    "svr": "svr --label spent -p epsilon=3",
    "network": "mlp --label bought -p hidden_layer_sizes=2 -p tol=0.1",
    "gaussians": "gaussian-nb --label bought",
    "words": "multinomial-nb --label bought --text city",
    "centroids": "kmeans -p n_clusters=2",
    "projection": "pca -p n_components=1",
    "trees": "forest --label bought -p n_estimators=2 -p max_depth=2",
    "ensemble": (
        "alchemy --label bought -p estimator=sklearn.svm.SVC -p n_chunks=2 --scale standard"
    ),
    "factors": "als --label spent -p user=bought -p item=city -p rank=1",
    "neighbours": "nearest-users --label spent -p user=bought -p item=city",
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_model_opens_whole_and_predicts_as_it_did(kind, cli):
    version = store.resolve(FOLDER / kind)
    assert all(version.file(name) for name in version.manifest["files"])
    predicted = pd.read_csv(io.StringIO(cli("predict", version, FOLDER / "rows.csv").out))
    pd.testing.assert_frame_equal(predicted, pd.read_csv(FOLDER / f"{kind}.csv"))
    assert cli("show", version).status == 0


SPELLINGS = FOLDER / "spellings"


def test_a_stored_model_reads_spellings_as_it_did_in_text_and_in_strings():
    model = mapfit.load(SPELLINGS / "model")
    stored = pd.read_csv(SPELLINGS / "predictions.csv")["prediction"]
    strings = pd.read_csv(SPELLINGS / "rows.csv", dtype=str, keep_default_na=False)
    for rows in (mapfit.read(SPELLINGS / "rows.csv"), strings):
        np.testing.assert_allclose(model.predict(rows), stored, rtol=1e-12)


def test_stored_shards_give_the_model_that_they_gave():
    shards = mapfit.read(SPELLINGS / "shards", scale="standard")
    stored, fitted = mapfit.load(SPELLINGS / "model"), mapfit.Ridge().fit(shards)
    assert len(fitted.coef_) == len(stored.coef_)
    np.testing.assert_allclose(fitted.predict(shards), stored.predict(shards), rtol=1e-9)
    predictions = pd.read_csv(SPELLINGS / "predictions.csv")["prediction"]
    np.testing.assert_allclose(np.sort(stored.predict(shards)), np.sort(predictions), rtol=1e-12)


if __name__ == "__main__":
    rows = FOLDER / "rows.csv"
    FOLDER.mkdir(exist_ok=True)
    if not rows.exists():
        samples.table(24).to_csv(rows, index=False)
    for name, words in KINDS.items():
        if not (model := FOLDER / name).exists():
            run(["train", *words.split(), str(rows), "--model", str(model), "--quiet"])
            run(["predict", str(model), str(rows), "--output", f"{model}.csv"])
            shutil.rmtree(model / ".used")
