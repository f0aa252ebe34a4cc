"""The experiments' data: public sets from a folder, and seeded generators."""

import gzip
import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import OneHotEncoder

import mapfit


def path(name: str) -> Path:
    file = Path(os.environ.get("DATA") or "data", name)
    if not file.exists():
        raise SystemExit(f"{file} is missing: run make data, or name the data folder with DATA=...")
    return file


def libsvm(name: str, width: int | None = None) -> tuple[Any, np.ndarray]:
    file = path(f"libsvm/{name}{'.gz' * (name != 'svmguide1')}")
    X, y = load_svmlight_file(str(file), n_features=width)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X, y


def mnist(name: str = "mnist") -> tuple[np.ndarray, np.ndarray]:
    X, y = libsvm(name, 784)
    return X.toarray() / 255, y


def waves(rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(seed)
    X = random.random((rows, 20))
    X[:, 4:] *= 0.2
    a, b, c, d = X[:, :4].T
    signal = np.sin(7 * a) * np.sin(7 * b) + 0.5 * np.sin(6 * c + 3 * d)
    return X, np.sign(signal + random.normal(0, 0.15, rows))


def correlated(rows: int, width: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Columns whose neighbours correlate at 0.9, and a linear score of deviation 2."""
    random = np.random.default_rng(seed)
    lags = np.abs(np.subtract.outer(np.arange(width), np.arange(width)))
    X = random.standard_normal((rows, width)) @ np.linalg.cholesky(0.9**lags).T
    score = X @ random.standard_normal(width)
    return X, 2 * score / score.std()


def coin_flips(score: np.ndarray, seed: int = 1) -> np.ndarray:
    return (np.random.default_rng(seed).logistic(size=len(score)) < score).astype(float)


def write_parquet(
    folder: Path, X: np.ndarray, y: np.ndarray, files: int = 8, start: int = 0
) -> str:
    folder.mkdir(exist_ok=True)
    for number, (rows, labels) in enumerate(
        zip(np.array_split(X, files), np.array_split(y, files), strict=True), start
    ):
        columns = {f"x{place}": column for place, column in enumerate(np.asfortranarray(rows).T)}
        pq.write_table(pa.table(columns | {"label": labels}), folder / f"part-{number:04}.parquet")
    return str(folder)


def one_hot_flights() -> tuple[Any, np.ndarray]:
    """Five categories of each flight, and its delay in minutes."""
    options = pyarrow.csv.ConvertOptions(null_values=["NA", ""])
    flights = pyarrow.csv.read_csv(
        path("tabular/flights.csv.gz"), convert_options=options
    ).to_pandas()
    flights = flights.dropna(subset="arr_delay")
    X = OneHotEncoder().fit_transform(flights[["month", "hour", "carrier", "origin", "dest"]])
    return sparse.csr_matrix(X), flights["arr_delay"].to_numpy()


def documents(rows: int, words: int, seed: int = 0) -> tuple[Any, np.ndarray]:
    """TF-IDF of documents of 60 words with Zipf's frequencies, and a linear score of deviation
    2."""
    random = np.random.default_rng(seed)
    places = (words ** random.random(rows * 60)).astype(np.int32)
    counts = sparse.csr_matrix((np.ones(len(places)), places, np.arange(0, len(places) + 1, 60)))
    counts.sum_duplicates()
    X = sparse.csr_matrix(TfidfTransformer().fit_transform(counts))
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    score = X @ (random.standard_normal(X.shape[1]) * (random.random(X.shape[1]) < 0.1))
    return X, 2 * (score - score.mean()) / score.std()


def blobs(rows: int, width: int, count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(seed)
    labels = random.integers(count, size=rows)
    return random.standard_normal((rows, width)) + 0.7 * random.standard_normal((count, width))[
        labels
    ], labels


def cover_type() -> tuple[np.ndarray, np.ndarray]:
    table = pyarrow.csv.read_csv(path("tabular/covtype-sample-scaled.csv.gz")).to_pandas()
    return np.ascontiguousarray(table.drop(columns="Cover_Type"), float), table[
        "Cover_Type"
    ].to_numpy()


def ratings(rows: int, users: int, items: int, seed: int = 0) -> pa.Table:
    """Ratings of rank 5 with noise of deviation 0.5. Some items are far more popular than
    others."""
    random = np.random.default_rng(seed)
    user, item = random.integers(users, size=rows), (items * random.random(rows) ** 2).astype(int)
    tastes, traits = (random.normal(0, 0.6, (count, 5)) for count in (users, items))
    rating = 3.5 + np.einsum("ij,ij->i", tastes[user], traits[item]) + random.normal(0, 0.5, rows)
    return pa.table({"user": user, "item": item, "rating": rating})


def lectures() -> Any:
    """InstEval, as a data frame."""
    table = pyarrow.csv.read_csv(path("ratings/InstEval.csv.gz")).to_pandas()
    return table.rename(columns={"s": "user", "d": "item", "y": "rating"})


def messages() -> list[list[str]]:
    lines = (
        gzip.decompress(path("text/SMSSpamCollection.tsv.gz").read_bytes()).decode().splitlines()
    )
    return [line.split("\t", 1) for line in lines if "\t" in line]


def message_counts() -> Any:
    """The same messages as a data set of word counts."""
    file = path("text/SMSSpamCollection.tsv.gz")
    return mapfit.read(file, columns=["label", "text"], text="text", text_mode="counts")
