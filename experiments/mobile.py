"""Training on phones, as in the paper that docs/phones.md cites. The phone is headless Chromium."""

import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd

from cluster.phone import Phone, chromium
from cluster.service import Service
from experiments import inputs
from experiments.timing import header, row
from mapfit.service import device
from mapfit.service.client import Client
from mapfit.service.messages import Settings

DEVICES, SLICE, ROUNDS, EPOCHS, HIDDEN = 7, 10_000, 30, 30, 64


def train(phone: Phone, dataset: str, rows: int, **fields: object) -> dict[str, Any]:
    phone.fill({"Data set": dataset, "Rows": rows, **fields})
    phone.press("Fetch slice")
    phone.press("Train")
    return phone.trained()


def accuracies(service: Service, admin: Client, phone: Phone) -> None:
    file = inputs.path("tabular/covtype-sample-scaled.csv.gz")
    added = service.add("cover type", file.read_bytes(), label="Cover_Type")

    phone.page.reload()

    def uploaded(rows: int, seed: int) -> dict[str, Any]:
        settings = {"Hidden layers": HIDDEN, "Epochs": EPOCHS, "Learning rate": 0.003}
        train(phone, "cover type", rows, **settings, **{"Seed": seed, "Slice seed": seed})
        phone.press("Upload")
        return phone.trained()["stored"]

    def accuracy(model: dict[str, Any]) -> str:
        return f"{model['metrics']['accuracy']:.4f}"

    header("Model", f"Accuracy on {added['held_out_rows']:,} held-out rows")
    models = [uploaded(SLICE, seed) for seed in range(DEVICES)]
    least, *_, most = sorted(map(accuracy, models))
    row(f"{DEVICES} sub-models, each from a slice of {SLICE:,} rows", f"{least} to {most}")
    members = [{key: model[key] for key in ("name", "version")} for model in models]
    for rule in ("vote", "average"):
        asked = {"dataset": "cover type", "members": members, "rule": rule}
        row(f"Their {rule}", accuracy(admin.post("/model/create-ensemble", **asked)))

    settings = {"hidden": [HIDDEN], "epochs": 2, "learning_rate": 0.003}
    plan = {"rounds": ROUNDS, "devices": DEVICES, "rows": SLICE, "settings": settings}
    admin.post("/round/start", dataset="cover type", **plan)
    phone.open("Rounds")
    phone.press("Join", wait=False)
    phone.screen.get_by_text("Ended after").wait_for(timeout=600_000)
    best = [entry for entry in admin.get("/round/list")[0]["history"] if "metrics" in entry][-1]
    row(f"{ROUNDS} training rounds of {DEVICES} such slices, 2 epochs each", accuracy(best))
    phone.open("Train")
    rows = added["training_rows"]
    row(f"One model, from a slice of all {rows:,} rows", accuracy(uploaded(rows, 0)))


def epoch_times(service: Service, admin: Client, phone: Phone) -> None:
    X, score = inputs.correlated(600_000, 12)
    frame = pd.DataFrame(X).add_prefix("x").assign(label=inputs.coin_flips(score))
    service.add("generated", frame.to_parquet())
    phone.page.reload()
    device.train(admin.slice("generated", 100), Settings(), "desktop")  # Loads compiled code.
    header("Rows of 12 features", "An epoch in the browser", "Rows a second", "In `mapfit device`")
    for rows in (1_000, 10_000, 70_000, 500_000):
        size = round(rows / (1 - device.TEST_SHARE))
        speed = train(phone, "generated", size, Epochs=5)["speed"]
        taken, began = admin.slice("generated", size), time.perf_counter()
        device.train(taken, Settings(epochs=5), "desktop")
        seconds = (time.perf_counter() - began) / 5
        row(f"{rows:,}", f"{rows / speed:.2g} s", f"{round(speed, -4):,.0f}", f"{seconds:.2g} s")


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        Service(Path(folder)) as service,
        service.client() as admin,
        chromium() as browser,
    ):
        (phone := Phone(browser, service)).pair()
        for experiment in (accuracies, epoch_times):
            experiment(service, admin, phone)
