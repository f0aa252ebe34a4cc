import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from cluster.service import Service
from mapfit.service import device, tensors
from mapfit.service.averaging import Update, average
from mapfit.service.messages import Settings
from tests.service.conftest import added, only_sqlite, refusal
from tests.service.test_data import rows_of
from tests.service.test_models import held_out, run


def start(admin, dataset, **plan):
    settings = {"hidden": [4], "epochs": 6}
    return admin.post("/round/start", dataset=dataset, settings=settings, **plan)["training"]


def state(admin, training):
    return next(one for one in admin.get("/round/list") if one["training"] == training)


class Worker:
    """One lease, trained on but not yet returned."""

    def __init__(self, client, training, name):
        self.client = client
        self.lease = client.post("/round/lease", training=training, device=name)["lease"]
        self.arrays, about = client.work(self.lease)
        settings, self.rows = Settings(**about["settings"]), about["rows"]
        self.weights = device.fit(
            device._rows(self.arrays), about, settings, self.arrays["weights"]
        ).weights

    def submit(self, weights=None, rows=None):
        result = tensors.sealed(
            self.weights if weights is None else weights, self.rows if rows is None else rows
        )
        return self.client.post("/round/submit", lease=self.lease, **result)


def test_a_round_averages_different_slices_from_common_weights(admin, shop):
    training = start(admin, shop, devices=2, rounds=1)
    a, b = (Worker(admin, training, name) for name in "ab")
    assert admin.post("/round/lease", training=training, device="c")["state"] == "wait"
    assert admin.post("/round/lease", training=training, device="a")["lease"] == a.lease
    assert not {*a.arrays["row"]} & {*b.arrays["row"]}
    assert (a.arrays["weights"] == b.arrays["weights"]).all()
    assert a.submit(rows=300)["state"] == a.submit(rows=300)["state"] == "accepted"
    assert state(admin, training)["returned"] == 1
    b.submit(rows=100)
    stored = admin.model(state(admin, training)["model"], file="arrays.safetensors")
    np.testing.assert_allclose(
        safetensors.numpy.load(stored)["predictor.weights"],
        0.75 * a.weights + 0.25 * b.weights,
        atol=1e-6,
    )
    assert admin.post("/round/lease", training=training, device="a")["state"] == "done"


def test_rounds_reach_the_single_machine_loss(service, admin, shop):
    training = start(admin, shop, devices=3, rounds=4)

    def work(name):
        with service.client("trainer") as client:
            return list(device.join(client, training, name))

    with ThreadPoolExecutor(3) as pool:
        verdicts = [verdict["state"] for some in pool.map(work, "abc") for verdict in some]
    assert verdicts == ["accepted"] * 12

    def features(rows):
        return np.column_stack([rows["age"], rows["income"], rows["city"] == "Oslo"])

    seen, rows, ended = rows_of(admin, shop), held_out(admin, shop), state(admin, training)
    best = LogisticRegression().fit(features(seen), seen["bought"]).predict_proba(features(rows))
    served = run(admin, {"name": ended["model"], "version": None}, rows)["probabilities"]
    assert log_loss(rows["bought"], served) == pytest.approx(ended["loss"], 1e-4)
    assert ended["loss"] < 1.03 * log_loss(rows["bought"], best)


@only_sqlite
def test_useless_results_leave_the_model_untouched(admin, shop):
    training = start(admin, shop, devices=4, rounds=1)
    before, (a, b, c, d) = (
        state(admin, training),
        (Worker(admin, training, name) for name in "abcd"),
    )
    for one in (a, b, c, d):
        assert refusal(one.submit, rows=0)[0] == 422
    assert "not finite" in refusal(a.submit, np.nan * a.weights)[1]
    assert "only" in refusal(a.submit, rows=10**6)[1]
    assert "worse" in a.submit(np.random.default_rng(0).normal(0, 30, len(a.weights)))["reason"]
    assert "already" in b.submit(b.arrays["weights"])["reason"]
    assert state(admin, training) == before
    assert c.submit()["state"] == "accepted" and "already" in d.submit(c.weights)["reason"]

    assert admin.post("/round/lease", training=training, device="a")["state"] == "wait"
    for name in "efg":
        Worker(admin, training, name).submit()
    assert state(admin, training)["history"][0]["averaged"] == 4


@only_sqlite
def test_a_device_that_vanishes_stalls_nothing(admin, shop):
    training = start(admin, shop, devices=2, rounds=2, lease_seconds=1)
    gone = Worker(admin, training, "gone")
    time.sleep(1.1)
    heir = Worker(admin, training, "heir")
    assert (heir.arrays["row"] == gone.arrays["row"]).all()
    heir.submit()
    assert refusal(gone.submit)[0] == 409
    time.sleep(1.1)  # Nobody takes the other slice, so the round closes without it.
    assert state(admin, training)["round"] == 2
    assert admin.post("/round/stop", training=training)["state"] == "stopped"


def test_an_update_that_would_spoil_the_mean_is_left_out():
    def loss(weights):  # As with hidden units in another order, there are two equal optima.
        return 1 + float(min((weights[0] - 1) ** 2, (weights[0] + 1) ** 2))

    updates = [Update(np.array([w]), 1, loss([w])) for w in (0.95, 1.05, -0.9, 1.0)]
    mean, count = average(updates, loss)
    assert count == 3 and mean.weights == pytest.approx([1.0])


def test_a_round_goes_on_after_a_restart(tmp_path):
    with Service(tmp_path) as service, service.client(patience=60) as admin:
        training = start(admin, added(service), devices=2, rounds=2)
        a, b = (Worker(admin, training, name) for name in "ab")
        a.submit()
        service.kill()
        with service:
            b.submit()
            assert len(list(device.join(admin, training, "c"))) == 2
            assert [entry["averaged"] for entry in state(admin, training)["history"]] == [2, 2]


@only_sqlite
def test_the_device_command(service, admin, shop, cli, monkeypatch):
    link = f"{service.address}/#token={service.token('trainer')}"
    alone = (
        "device",
        link,
        "--dataset",
        shop,
        "--hidden",
        "8,4",
        "--rows",
        1_500,
        "--slice-seed",
        0,
    )
    assert cli(*alone, "--no-upload", "--json").json["test"]["accuracy"] > 0.65
    assert admin.get("/model/list-model", dataset=shop) == []
    assert ".device@1" in cli(*alone, "--name", "board").out
    assert admin.get("/model/list-model", dataset=shop)[0]["by"] == "trained on board"
    assert "--optimiser" in cli(*alone, "--optimiser", "newton").refusal
    assert "MAPFIT_TOKEN" in cli("device", service.address).refusal

    monkeypatch.setenv("MAPFIT_TOKEN", service.token("trainer"))
    training = start(admin, shop, devices=2, rounds=2)
    assert cli("device", service.address, "--training", training).out.count("accepted") == 4
