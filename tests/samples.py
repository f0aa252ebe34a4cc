"""Seeded data for tests, and independent measures of a fit."""

import json
import re
import unicodedata

import numpy as np
import pandas as pd
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics.pairwise import pairwise_kernels

from mapfit.core import files
from mapfit.core.block import dense


def classes(rows=400, width=6, count=2, seed=0, noise=1.0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, width))
    scores = X @ random.normal(size=(width, count)) + noise * random.gumbel(size=(rows, count))
    return X, scores.argmax(axis=1)


def numbers(rows=400, width=6, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, width))
    return X, 3 + X @ random.normal(size=width) + random.normal(size=rows)


def table(rows=300, seed=0):
    """Two numbers, a category, a class and an amount."""
    random = np.random.default_rng(seed)
    age, income = random.integers(18, 80, rows), abs(random.normal(40, 12, rows).round(2))
    city = random.choice(["Oslo", "Lima", "São Paulo"], rows)
    score = 0.05 * (age - 50) + 0.08 * (income - 40) + (city == "Oslo")
    bought = np.where(score + random.logistic(size=rows) > 0, "yes", "no")
    spent = abs(20 + 5 * score + random.normal(size=rows)).round(2)
    return pd.DataFrame(
        {"age": age, "income": income, "city": city, "bought": bought, "spent": spent}
    )


def write(path, X, y):
    """Arrays as a file of the format that its suffix names."""
    frame = pd.DataFrame(X, columns=[f"x{i}" for i in range(X.shape[1])]).assign(label=y)
    if path.suffix == ".svm":
        dump_svmlight_file(X, y, str(path), zero_based=False)
    elif path.suffix == ".parquet":
        frame.to_parquet(path, row_group_size=50)
    else:
        frame.to_csv(path, index=False)
    return path


def put(uri, content):
    """Write a file on any file system, with its folders."""
    filesystem, path = files.locate(uri)
    if files.scheme(uri) != "s3":
        filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
    filesystem.pipe_file(path, content.encode() if isinstance(content, str) else content)
    return uri


def kernel(model, A, B):
    A, B = dense(A).astype(float), dense(B).astype(float)
    if model.kernel == "rbf":  # Direct differences, which cannot cancel.
        return np.exp(-model.gamma_ * np.array([((B - row) ** 2).sum(axis=1) for row in A]))
    return pairwise_kernels(
        A,
        B,
        model.kernel,
        filter_params=True,
        gamma=model.gamma_,
        coef0=model.coef0,
        degree=model.degree,
    )


def kkt_gap(model, X, y):
    """A two-class machine's gap, recomputed in float64."""
    target, beta = np.where(y == model.classes_[1], 1.0, -1.0), np.zeros(len(y))
    beta[model.support_] = model.dual_coef_[0]
    assert (
        abs(beta.sum()) < 1e-8 * max(model.C, 1)
        and (beta * target >= 0).all()
        and (abs(beta) <= model.C).all()
    )
    slopes = target - kernel(model, X, X[model.support_]) @ model.dual_coef_[0]
    rises, falls = beta < np.maximum(target * model.C, 0), beta > np.minimum(target * model.C, 0)
    return slopes[rises].max() - slopes[falls].min()


def messages(rows=400, seed=0):
    random = np.random.default_rng(seed)
    words = np.array(
        [
            "Free",
            "WIN!",
            "£100",
            "prize,",
            "call",
            "a",
            "now",
            "Ünïcode",
            "ΟΔΟΣ",
            "x_y",
            "home",
            "lunch?",
            "it's",
            "你好",
            *(f"w{n}" for n in range(60)),
        ]
    )
    is_spam, ranks = random.random(rows) < 0.4, np.arange(1.0, len(words) + 1)
    odds = {True: ranks**-1.5, False: np.roll(ranks**-1.5, 9)}
    texts = [
        " ".join(random.choice(words, random.integers(4, 12), p=odds[spam] / odds[spam].sum()))
        for spam in is_spam
    ]
    return pd.DataFrame({"label": np.where(is_spam, "spam", "ham"), "message": texts})


def run_graph(path, table):
    """A graph's outputs on raw rows, fed by the rule of docs/models.md from its own metadata."""
    import onnxruntime  # Only once conftest.py has turned off its telemetry.

    session = onnxruntime.InferenceSession(path)
    about = json.loads(session.get_modelmeta().custom_metadata_map["mapfit.onnx"])

    def number(value):
        if pd.isna(value):
            return np.nan
        return pd.Timestamp(value).timestamp() if hasattr(value, "year") else float(value)

    def text(value):
        return "" if pd.isna(value) else unicodedata.normalize("NFC", str(value).strip())

    def cells(names, convert, dtype):
        return np.array([[*map(convert, row)] for row in table[names].astype(object).values], dtype)

    exact = cells(about["numbers"], number, float)
    for place, offset in about["subtract"]:
        exact[:, place] -= offset
    feed = {
        "numbers": np.float32(exact),
        "remainders": np.float32(exact - np.float32(exact)),
        "categories": cells(about["categories"], text, object),
    }
    for place, column in enumerate(about["texts"]):
        assert about["word"] == r"[\p{L}\p{N}_]{2,}"
        words = [re.findall(r"\w{2,}", text(cell).lower()) for cell in table[column]]
        feed[f"words_{place}"] = np.array(
            [row + [""] * (max(map(len, words)) - len(row)) for row in words], object
        )
    outputs = session.run(None, {wanted.name: feed[wanted.name] for wanted in session.get_inputs()})
    return dict(zip((output.name for output in session.get_outputs()), outputs, strict=True))
