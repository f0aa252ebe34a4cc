import base64
import functools
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import mapfit
from mapfit.metrics import classification
from mapfit.reducers import add
from tests import samples


def fitted_and_scored(estimator, X, y):
    weight = 1 + np.arange(len(y)) % 3
    frame = pd.DataFrame(X).add_prefix("x").assign(label=y, w=weight)
    model = estimator.set_params(n_shards=4).fit(mapfit.read(frame, weight="w"))
    return model, model.evaluate(mapfit.read(frame, weight="w"), beta=2), weight


@pytest.mark.parametrize("count", [2, 4])
def test_classification_metrics_match_scikit_learn(count):
    X, y = samples.classes(count=count)
    model, report, weight = fitted_and_scored(mapfit.GaussianNB(), X, y)
    given, proba = (y, model.predict(X)), model.predict_proba(X)
    averaged = {"average": "binary" if count == 2 else "macro", "sample_weight": weight}
    expected = {
        "accuracy": metrics.accuracy_score(*given, sample_weight=weight),
        "precision": metrics.precision_score(*given, **averaged),
        "recall": metrics.recall_score(*given, **averaged),
        "f1": metrics.f1_score(*given, **averaged),
        "fbeta": metrics.fbeta_score(*given, beta=2, **averaged),
        "mcc": metrics.matthews_corrcoef(*given, sample_weight=weight),
        "log_loss": metrics.log_loss(y, proba, sample_weight=weight),
    } | ({"auc": metrics.roc_auc_score(y, proba[:, 1], sample_weight=weight)} if count == 2 else {})
    assert {name: report[name] for name in expected} == pytest.approx(expected)
    assert report["confusion"] == metrics.confusion_matrix(*given, sample_weight=weight).tolist()
    tables = metrics.multilabel_confusion_matrix(*given, sample_weight=weight)
    for entry, ((tn, fp), (fn, tp)) in zip(report["per_class"], tables, strict=True):
        names = ("true_negatives", "false_positive_rate", "false_negative_rate", "g_measure")
        assert [entry[name] for name in names] == pytest.approx(
            [tn, fp / (fp + tn), fn / (fn + tp), np.sqrt(tp / (tp + fp) * tp / (tp + fn))]
        )


def test_regression_metrics_keep_their_digits_on_a_large_offset():
    X, y = samples.numbers()
    model, report, weight = fitted_and_scored(mapfit.Ridge(), X, y + 1e9)
    measures = (metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score)
    expected = [measure(y + 1e9, model.predict(X), sample_weight=weight) for measure in measures]
    assert [report["rmse"], report["mae"], report["r2"]] == pytest.approx(expected)


def test_a_binned_auc_lies_within_its_stated_error(monkeypatch):
    monkeypatch.setattr(classification, "EXACT_SCORES", 300)
    X, y = samples.classes(5000, 1)
    reports = [
        functools.reduce(
            add,
            (
                classification.Ranking.of(y[part], X[part, 0], np.ones(len(part)))
                for part in np.array_split(np.arange(5000), parts)
            ),
        ).report()
        for parts in (1, 9)
    ]
    assert reports[0] == reports[1]
    assert (
        0
        < abs(reports[0]["auc"] - metrics.roc_auc_score(y, X[:, 0]))
        <= reports[0]["auc_error"]
        < 0.02
    )


@pytest.mark.parametrize(
    ("options", "plots"),
    [
        (
            "logistic --label bought",
            ["Convergence", "Confusion matrix", "ROC", "Largest coefficients"],
        ),
        ("svc --label city --shards 2", ["Confusion matrix"]),
        ("linear --label spent", ["Residuals", "Largest coefficients"]),
        ("kmeans", ["Cluster sizes"]),
    ],
)
def test_the_report_has_the_plots_that_fit_and_keeps_text_as_text(options, plots, cli):
    samples.table().replace({"Oslo": "<script>$x^$", "yes": "<b>"}).to_csv("data.csv", index=False)
    cli("train", *options.split(), "data.csv", "--model", "m")
    assert cli("evaluate", "m", "data.csv", "--report", "page.html").status == 0
    page = Path("page.html").read_text()
    images = dict(re.findall(r'<img alt="(.*?)" src="data:image/svg\+xml;base64,(.*?)"', page))
    assert images.keys() >= set(plots) and ("ROC" in images) == ("ROC" in plots)
    everything = page + "".join(base64.b64decode(image).decode() for image in images.values())
    assert "<script" not in everything and "<b>" not in everything and "http" not in page
