"""k-means, PCA and naive Bayes on one machine, from memory, beside scikit-learn."""

from collections.abc import Callable
from typing import Any

from sklearn import cluster, decomposition, naive_bayes

import mapfit
from experiments import inputs
from experiments.timing import Side, race
from experiments.timing import race_header as header

__all__ = ["ALL", "header"]


def compare(
    work: str,
    module: Any,
    name: str,
    data: tuple[Any, ...],
    judge: Callable[[Any], str],
    **parameters: Any,
) -> None:
    ours, theirs = (getattr(side, name)(**parameters) for side in (mapfit, module))
    race(
        work,
        Side("mapfit", lambda: ours.fit(*data), judge),
        Side("scikit-learn", lambda: theirs.fit(*data), judge),
    )


def kmeans() -> None:
    for work, X, count in (
        ("k-means, 300,000 x 50, k=20", inputs.blobs(300_000, 50, 20)[0], 20),
        ("k-means, cover type, k=50", inputs.cover_type()[0], 50),
        ("k-means, mnist.t, k=10", inputs.mnist("mnist.t")[0], 10),
    ):

        def side(name: str, make: Any, X: Any = X, count: int = count) -> Side:
            return Side(
                name,
                lambda: [make(count, random_state=seed).fit(X).inertia_ for seed in range(5)],
                lambda inertias: f"mean inertia {sum(inertias) / 5:.6g}",
            )

        race(
            f"{work}, five seeds",
            side("mapfit", mapfit.KMeans),
            side("scikit-learn", cluster.KMeans),
        )


def pca() -> None:
    for work, X in (
        ("PCA, 1M x 100", inputs.correlated(1_000_000, 100)[0]),
        ("PCA, mnist.t", inputs.mnist("mnist.t")[0]),
        ("PCA, text 100,000 x 100,000", inputs.documents(100_000, 100_000)[0]),
    ):
        compare(
            work,
            decomposition,
            "PCA",
            (X,),
            lambda model: f"variance {model.explained_variance_.sum():.7g}",
            n_components=10,
        )


def bayes() -> None:
    X, y = inputs.blobs(1_000_000, 50, 5)
    compare(
        "Gaussian naive Bayes, 1M x 50",
        naive_bayes,
        "GaussianNB",
        (X, y),
        lambda model: f"accuracy {model.score(X[:9999], y[:9999]):.4f}",
    )
    words, score = inputs.documents(300_000, 100_000)
    data = (words, inputs.coin_flips(score))
    compare(
        "Multinomial naive Bayes, text 300,000 x 100,000",
        naive_bayes,
        "MultinomialNB",
        data,
        lambda model: f"accuracy {model.score(*data):.4f}",
    )


ALL = [kmeans, pca, bayes]
