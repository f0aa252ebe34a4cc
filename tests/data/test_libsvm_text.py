import bz2
import gzip
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_svmlight_file
from sklearn.svm import SVC

import mapfit
from mapfit.data.libsvm import BadToken, parse
from tests import samples

CLEAN = "1 1:0.5 3:2\n-1\n-1 2:1e-3\n1 1:-4 2:7\n"


def rows_of(*paths, shards=None):
    with mapfit.job(mapfit.read(*paths), task="regress", n_shards=shards) as job:
        blocks = job.run(list, mapfit.reducers.concatenate)
    X = np.vstack([samples.dense(block.X) for block in blocks])
    return X.tolist(), np.concatenate([block.y for block in blocks]).tolist()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace(" ", "\t").encode(),
        CLEAN.replace("\n", "  \n\n").encode(),
        CLEAN.rstrip().encode(),
        CLEAN.encode("utf-8-sig"),
        ("# made by hand\n" + CLEAN.replace("\n", " # a note: 9:9\n")).encode(),
        b"+1 qid:3 1:.5 3:2.\n-1.0 qid:3\n-1 qid:4 2:0.001\n1.0 qid:4 1:-4e0 2:+7\n",
        b"1 0:0.5 2:2\n-1\n-1 1:1e-3\n1 0:-4 1:7\n",
        gzip.compress(CLEAN.encode()),
        bz2.compress(CLEAN.encode()),
    ],
)
@pytest.mark.parametrize("shards", [1, 7])
def test_spellings_of_one_file(content, shards, tmp_path):
    (tmp_path / "data").write_bytes(content)
    expected = [[0.5, 0, 2], [0, 0, 0], [0, 1e-3, 0], [-4, 7, 0]], [1, -1, -1, 1]
    assert rows_of(tmp_path / "data", shards=shards) == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1,2 1:3", "several labels"),
        ("1 2:1 2:3", "repeated or out of order"),
        ("1 3:1 2:3", "repeated or out of order"),
        ("1 1:nan", "not a finite number"),
        ("1 1:1e999", "not a finite number"),
        ("1 1:2 3:", "missing"),
        ("1 1:2 3", "not an index:value pair"),
        ("1 4000000000:1", "above the limit"),
        ("2:1", "no label"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_published(line, cause, cli, tmp_path):
    (tmp_path / "bad.svm").write_text(CLEAN * 50 + line)
    message = cli("train", "logistic", "bad.svm", "--model", "m", "--shards", 3).refusal
    assert "bad.svm, line 201" in message and cause in message
    assert not (tmp_path / "m").exists()


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1),
    st.sampled_from(["%r", "%.3f", "%.20e", "%g"]),
)
def test_numbers_are_rounded_as_python_rounds_them(values, spelling):
    texts = [spelling % value for value in values]
    labels, X = parse(
        " ".join([texts[0], *(f"{i}:{text}" for i, text in enumerate(texts))]).encode()
    )
    assert labels[0] == float(texts[0]) and X.data.tolist() == list(map(float, texts))


def test_fuzzed_text_is_read_as_scikit_learn_reads_it_or_refused():
    random, accepted = np.random.default_rng(0), 0
    for _ in range(3000):
        text = bytearray(CLEAN.encode())
        for at in random.integers(len(text), size=2):
            text[at] = random.choice(list(b"0123456789 \t\n:.-+eE#qx\0\xff"))
        try:
            labels, X = parse(bytes(text))
        except BadToken:
            continue
        if not np.isnan(labels).any():
            theirs, their_labels = load_svmlight_file(io.BytesIO(text), zero_based=True)
            assert labels.tolist() == their_labels.tolist() and (theirs != X).nnz == 0, text
            accepted += 1
    assert accepted > 300


def test_index_zero_in_one_file_sets_the_base_for_all(tmp_path):
    (tmp_path / "a").write_text("1 1:1\n2 2:1\n")
    (tmp_path / "b").write_text("3 0:1\n")
    assert rows_of(tmp_path, shards=2)[0] == [[0, 1, 0], [0, 0, 1], [1, 0, 0]]
    model = mapfit.LinearRegression(fit_intercept=False).fit(mapfit.read(tmp_path))
    np.testing.assert_allclose(model.predict(mapfit.read(tmp_path / "a")), [1, 2])


@pytest.mark.parametrize("width", [4, 8])
def test_a_test_file_of_another_width_is_treated_as_libsvm_treats_it(width, tmp_path):
    X, y = samples.classes(width=8)
    train = samples.write(tmp_path / "train.svm", X[:, :6], y)
    test = samples.write(tmp_path / "test.svm", X[:, :width], y)
    model = mapfit.CascadeSVC(gamma=0.1, tol=1e-6).fit(mapfit.read(train))
    peer = SVC(gamma=0.1, tol=1e-6).fit(X * (np.arange(8) < 6), y)
    np.testing.assert_allclose(
        model.decision_function(mapfit.read(test)),
        peer.decision_function(X * (np.arange(8) < width)),
        atol=1e-4,
    )
