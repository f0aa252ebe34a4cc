"""What a device does: train on a slice of its own, or take part in training rounds."""

import logging
import secrets
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from mapfit.core.block import Block
from mapfit.core.errors import InputError
from mapfit.metrics.classification import Confusion
from mapfit.metrics.regression import Errors
from mapfit.models.mlp import Network
from mapfit.service import tensors
from mapfit.service.client import Client, Refused, Slice
from mapfit.service.messages import Settings
from mapfit.solvers import minibatch
from mapfit.solvers.network import Layout, loss_for

log = logging.getLogger("mapfit")

TEST_SHARE = 0.1
"""The share of its slice that a device holds out, to score its own model."""
PAUSE_SECONDS = 0.5


def _rows(arrays: dict[str, np.ndarray]) -> Block:
    return Block(arrays["X"], arrays["y"], np.ones(len(arrays["y"]), np.float32), arrays["row"])


def fit(
    rows: Block, about: dict[str, Any], settings: Settings, start: np.ndarray | None = None
) -> Network:
    layout = Layout([rows.X.shape[1], *settings.hidden, about["outputs"]], settings.activation)
    random = np.random.default_rng(settings.seed)
    weights = (layout.initial(random) if start is None else start).astype(np.float32)
    method = minibatch.OptimiserSettings(
        settings.optimiser, settings.learning_rate, settings.alpha, settings.batch
    )
    losses = minibatch.epochs(
        layout, weights, loss_for(len(about["classes"] or ())), rows, method, random
    )
    for epoch, loss in zip(range(1, settings.epochs + 1), losses, strict=False):
        log.info("epoch %d of %d: loss %.5g", epoch, settings.epochs, loss)
        if not np.isfinite(loss):
            raise InputError("the training diverged: lower the learning rate")
    return Network(layout, weights)


def train(
    data_slice: Slice, settings: Settings, name: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The request that would upload the model, and its metrics on the slice's last rows."""
    arrays, about = data_slice
    rows = _rows(arrays)
    if not (cut := len(rows) - max(1, int(TEST_SHARE * len(rows)))):
        raise InputError("one row is too few to train on and to score")
    network = fit(rows[:cut], about, settings)
    test = rows[cut:]
    scores = network.scores(test.X).astype(float)
    if classes := about["classes"]:
        proba = network.proba(scores)
        confusion = Confusion.of(test.y, network.decide(scores), test.weight, len(classes), proba)
        metrics = confusion.report(classes, int(np.bincount(rows.y).argmax()))
    else:
        spread = about["label_spread"]
        metrics = Errors.of(test.y * spread, scores[:, 0] * spread, np.ones(len(test)), 0).report()
    upload = {
        **{key: about[key] for key in ("dataset", "transform")},
        **tensors.sealed(network.weights, cut),
        "settings": settings.model_dump(),
        "device": name,
    }
    return upload, metrics | {"rows": len(test)}


def join(client: Client, training: int, name: str) -> Iterator[dict[str, Any]]:
    """Work until the training ends. Yields the service's verdict on each result."""
    device = f"{name[:80]} {secrets.token_hex(4)}"
    while True:
        lease = client.post("/round/lease", training=training, device=device)
        if lease["state"] == "wait":
            time.sleep(PAUSE_SECONDS)
            continue
        if lease["state"] != "leased":
            return
        try:
            arrays, about = client.work(lease["lease"])
            network = fit(_rows(arrays), about, Settings(**about["settings"]), arrays["weights"])
            result = tensors.sealed(network.weights, about["rows"])
            verdict = client.post("/round/submit", lease=lease["lease"], **result)
        except Refused as refusal:
            if refusal.status not in (404, 409):
                raise
            verdict = {"state": "late", "loss": None}
        yield verdict | {"round": lease["round"]}
