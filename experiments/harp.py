"""Harp's example: mnist.t in two shards on HDFS, a linear kernel, C=1.

Harp's scheme around LIBSVM runs beside mapfit's default, and both beside LIBSVM on one machine.
"""

import gzip
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.svm import SVC

import mapfit
from cluster.hadoop import Hadoop
from experiments import inputs
from experiments.timing import header, row
from mapfit.core import files

SCHEMES = {
    "Harp's scheme around LIBSVM": {
        "scheme": "harp",
        "solver": "libsvm",
        "max_rounds": 10,
        "n_shards": 2,
    },
    "Cascade, two shards": {"n_shards": 2},
    "Default": {},
}


def compare(uri: str) -> None:
    lines = gzip.decompress(inputs.path("libsvm/mnist.t.gz").read_bytes()).splitlines(True)
    files.make_private(f"{uri}/mnist")
    for part in (0, 1):
        files.write(f"{uri}/mnist/part-{part}", b"".join(lines[part * 5000 :][:5000]))
    X, y = inputs.libsvm("mnist.t")
    unseen = inputs.libsvm("mnist")[0][:10_000, : X.shape[1]]

    header(
        "Method",
        "Rounds",
        "Time",
        "Support vectors",
        "Gap",
        "Shared vectors",
        "Same labels on unseen rows",
    )
    began = time.perf_counter()
    peer = SVC(kernel="linear").fit(X, y)
    row(
        "LIBSVM on one machine",
        "",
        f"{time.perf_counter() - began:.1f} s",
        len(peer.support_),
        "",
        "",
        "",
    )
    labels = peer.predict(unseen)
    mapfit.CascadeSVC(kernel="linear", n_shards=2).fit(
        X[:500], y[:500]
    )  # Compiles, the first time.
    for name, parameters in SCHEMES.items():
        began = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            model = mapfit.CascadeSVC(kernel="linear", **parameters).fit(
                mapfit.read(f"{uri}/mnist")
            )
        seconds = time.perf_counter() - began
        fetched = mapfit.load(mapfit.save(model, f"{uri}/models/harp"))
        shared = len(np.intersect1d(fetched.support_, peer.support_))
        agreement = np.mean(fetched.predict(unseen) == labels)
        row(
            name,
            model.n_rounds_,
            f"{seconds:.1f} s",
            fetched.support_vectors_.shape[0],
            f"{model.gap_:.2g}",
            shared,
            f"{agreement:.2%}",
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        hadoop = Hadoop(Path(home))
        hadoop.up()
        try:
            compare(hadoop.uri)
        finally:
            hadoop.down()
