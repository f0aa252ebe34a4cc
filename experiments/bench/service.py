"""The service over HTTP on loopback, as its Python client sees it."""

import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from cluster.service import Service
from experiments import inputs, timing
from mapfit.service import device, tensors
from mapfit.service.messages import Settings


def header() -> None:
    timing.header("Request", "Median", "Slowest")


def timed(name: str, request: Callable[[], object], runs: int = 20) -> None:
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        request()
        times.append(1e3 * (time.perf_counter() - began))
    timing.row(name, f"{statistics.median(times):,.0f} ms", f"{max(times):,.0f} ms")


def requests() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        Service(Path(folder)) as service,
        service.client() as admin,
    ):
        X, score = inputs.correlated(5_000_000, 12)
        inputs.write_parquet(Path(service.store, "rows"), X, inputs.coin_flips(score))
        new = {"name": "big", "path": "rows"}
        timed(
            "Add 5M x 12 from Parquet", lambda: admin.request("POST", "/data/add-dataset", new), 1
        )
        timed("Its first slice, which fits the transform", lambda: admin.slice("big", 10), 1)
        timed("A slice of 10,000 rows", lambda: admin.slice("big", 10_000))
        query = {"dataset": "big", "n": 10_000}
        timed("The same as JSON", lambda: admin.request("GET", "/data/slice", query))
        timed("The same, balanced", lambda: admin.slice("big", 10_000, sampling="balanced"))
        timed("A slice of 500,000 rows", lambda: admin.slice("big", 500_000), 5)

        like, seeds = device.train(admin.slice("big", 100), Settings(), "")[0], itertools.count()

        def upload() -> dict[str, object]:
            weights = np.random.default_rng(next(seeds)).normal(size=13 * 32 + 33)
            sent = like | tensors.sealed(weights, 9) | {"device": "bench"}
            return admin.post("/model/save-model", **sent)

        def visit(_: int) -> None:
            admin.slice("big", 10_000)
            stored = upload()
            admin.model(str(stored["name"]), stored["version"])

        timed("Upload a model, scored on 20,000 rows", upload)
        with ThreadPoolExecutor(200) as pool:
            work = "200 clients at once, each with that slice, an upload and a download"
            timed(work, lambda: list(pool.map(visit, range(200))), 1)
        timed("List those models", lambda: admin.get("/model/list-model"))


ALL = [requests]
