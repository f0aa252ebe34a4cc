import contextlib
import itertools
import json
import shutil
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from cluster.service import Service, mariadb
from mapfit import store
from mapfit.core.errors import MapfitError
from mapfit.service import database, device, tables, tensors
from mapfit.service.home import Home
from tests import samples
from tests.service.conftest import added, trained
from tests.service.test_rounds import Worker, start

FIXTURE = Path(__file__).parents[1] / "fixtures/service"


def upload(client, like, seed):
    weights = np.random.default_rng(seed).normal(size=6 * 4 + 5).astype(np.float32)
    return client.post("/model/save-model", **like | tensors.sealed(weights, 10)), weights


def test_200_clients_fetch_and_upload(service, admin, shop):
    like, together = trained(admin, shop), threading.Barrier(200)

    def visit(seed):
        with service.client("trainer") as client:
            together.wait()
            assert client.slice(shop, 500)[1]["transform"] == like["transform"]
            stored, _ = upload(client, like, seed)
            assert client.model(stored["name"], stored["version"])
            return stored["version"]

    with ThreadPoolExecutor(200) as pool:
        assert sorted(pool.map(visit, range(200))) == list(range(1, 201))
    assert len(admin.get("/model/list-model", dataset=shop)) == 200


def test_after_sigkill_every_acknowledged_upload_is_there(tmp_path):
    acknowledged, seeds = {}, itertools.count()
    with Service(tmp_path) as service, service.client() as admin:
        like = trained(admin, added(service))

        def keep_uploading(_):
            with service.client() as client, contextlib.suppress(MapfitError):
                for seed in seeds:
                    stored, weights = upload(client, like, seed)
                    acknowledged[stored["name"], stored["version"]] = weights
                    if len(acknowledged) >= 25:
                        service.kill()

        with ThreadPoolExecutor(6) as pool:
            list(pool.map(keep_uploading, range(6)))
        assert len(acknowledged) >= 25
        with contextlib.closing(sqlite3.connect(service.home.path / "service.db")) as records:
            with records:  # As if the kill had come between the store and the database.
                records.execute("DELETE FROM model WHERE version = 3")
            with service, service.client() as reader:
                indexed = set(records.execute("SELECT name, version FROM model"))
                (stored_model,) = store.stored_models(service.store)
                assert {number for _, number in indexed} == set(stored_model.numbers())
                assert not upload(reader, like, 0)[0]["new"]
    for (name, number), weights in acknowledged.items():
        assert (name, number) in indexed
        assert (store.Version(stored_model, number).load().predictor.weights == weights).all()


@pytest.mark.parametrize("kind", ["sqlite", "mariadb"])
def test_the_migrations_make_the_tables(kind, tmp_path, needs):
    needs("mariadb-install-db")
    with (
        mariadb(tmp_path) if kind == "mariadb" else contextlib.nullcontext() as url,
        database.connected(Home.of(tmp_path / "store"), url) as opened,
        opened() as records,
    ):
        context = MigrationContext.configure(records.connection())
        assert compare_metadata(context, tables.Table.metadata) == []


def answers(admin):
    return {
        "datasets": admin.get("/data/list-dataset"),
        "attributes": admin.get("/data/get-dataset-attributes", dataset="shop"),
        "models": sorted(admin.get("/model/list-model"), key=lambda one: one["name"]),
        "rows": admin.request("GET", "/data/get-dataset", {"dataset": "shop"}).text,
        "history": admin.get("/round/list")[0]["history"],
    }


def test_a_stored_service_opens_whole_and_its_training_goes_on(tmp_path):
    shutil.copytree(FIXTURE / "store", tmp_path / "store")
    with Service(tmp_path) as service, service.client() as admin:
        assert answers(admin) == json.loads((FIXTURE / "answers.json").read_text())
        transform = admin.slice("shop", 5)[1]["transform"]
        assert {one["transform"] for one in admin.get("/model/list-model")} == {transform}
        assert list(device.join(admin, 1, "later"))
        assert admin.get("/round/list")[0]["state"] == "done"


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    with Service(folder) as service, service.client() as admin:
        service.add("shop", samples.table(80).to_csv(index=False), label="bought", ignore="spent")
        admin.post("/model/save-model", **trained(admin, "shop"))
        training = start(admin, "shop", devices=2, rounds=3, lease_seconds=86_400)
        for name in "ab":
            Worker(admin, training, name).submit()
        (folder / "answers.json").write_text(json.dumps(answers(admin), indent=1))
    with contextlib.closing(sqlite3.connect(service.home.path / "service.db")) as records:
        records.execute("VACUUM")
    for private in (service.log, service.home.path / "secret", service.home.path / "lock"):
        private.unlink()
    for private in (service.home.path / "tokens", service.home.scratch):
        shutil.rmtree(private)
