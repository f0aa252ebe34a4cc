import re
import unicodedata
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn.feature_extraction import text

import mapfit
from mapfit.data.text import BagOfWords
from tests import samples


@example(["00"])
@given(st.lists(st.text() | st.text("aB_ 1é.İΣ\U0001d49c") | st.none(), min_size=1))
def test_words_are_those_of_the_regular_expression(texts):
    bag = BagOfWords.of(pa.array(["first", *texts], pa.string())[1:])
    for row, line in zip(bag.counts, texts, strict=True):
        assert dict(zip(bag.words[row.indices], row.data, strict=True)) == Counter(
            re.findall(r"\w{2,}", unicodedata.normalize("NFC", line or "").lower())
        )


@pytest.mark.parametrize(
    ("options", "peer"),
    [
        ({}, text.TfidfVectorizer()),
        ({"vocabulary": 6}, text.TfidfVectorizer(max_features=6)),
        ({"text_mode": "counts"}, text.CountVectorizer()),
        (
            {"text_mode": "hashing", "vocabulary": 50},
            text.HashingVectorizer(n_features=50, alternate_sign=False),
        ),
    ],
)
def test_features_match_scikit_learn(options, peer, engine, tmp_path):
    frame = samples.messages()
    frame.to_csv(tmp_path / "data.csv", index=False)
    with mapfit.job(
        mapfit.read(tmp_path / "data.csv", text="message", **options), engine=engine, n_shards=3
    ) as job:
        features = job.sample(400).X
    np.testing.assert_allclose(features.toarray(), peer.fit_transform(frame["message"]).toarray())


def test_the_vocabulary_comes_from_training_rows_only():
    frame = samples.messages().assign(
        day=np.arange(400),
        message=lambda rows: rows["message"] + np.where(rows.index > 350, " later", ""),
    )
    train, _ = mapfit.read(frame, text="message").split(0.2, by="day")
    names = mapfit.LogisticRegression().fit(train).encoded_names_
    assert "message:free" in names and "message:later" not in names


def test_free_text_needs_its_option_and_hashing_has_no_graph(cli):
    samples.messages().to_csv("data.csv", index=False)
    assert "--text" in cli("train", "logistic", "data.csv", "--model", "m").refusal
    outcome = cli(
        "train",
        "logistic",
        "data.csv",
        "--model",
        "m",
        "--text",
        "message",
        "--text-mode",
        "hashing",
        "--vocabulary",
        999,
    )
    assert outcome.status == 0 and "hashes words" in outcome.err
    assert cli("evaluate", "m", "data.csv", "--json").json["accuracy"] > 0.9
