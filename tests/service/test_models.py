import base64
import hashlib
import io
import json
import os
import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import safetensors.numpy
from sklearn.metrics import accuracy_score, log_loss, root_mean_squared_error

import mapfit
from cluster.service import Service
from mapfit.service import tensors
from tests import samples
from tests.service.conftest import SHOP, added, only_sqlite, refusal, trained
from tests.service.test_data import rows_of


def held_out(admin, dataset):
    return rows_of(admin, dataset, held_out=True)[len(rows_of(admin, dataset)) :]


def run(admin, model, rows):
    """What the served graph makes of raw rows."""
    feed = {
        "numbers": rows[["age", "income"]].to_numpy(np.float32),
        "categories": rows[["city"]].to_numpy(object),
    }
    session = onnxruntime.InferenceSession(admin.model(model["name"], model["version"]))
    return dict(
        zip((one.name for one in session.get_outputs()), session.run(None, feed), strict=True)
    )


def publish(uri, C=1.0):
    model = mapfit.LogisticRegression(C=C).fit(SHOP[["age", "income", "city"]], SHOP["bought"])
    mapfit.save(model, uri)


def test_what_a_job_publishes_is_served(place, tmp_path, cli):
    with Service(tmp_path, store=place) as service, service.client() as admin:
        assert admin.get("/model/list-model") == []
        publish(f"{place}/late", 1e-4)
        publish(f"{place}/late")
        listed = admin.get("/model/list-model", all_versions=True)
        assert {(one["version"], one["live"]) for one in listed} == {(1, False), (2, True)}
        assert admin.model("late") == admin.model("late", 2) != admin.model("late", 1)
        assert cli("promote", f"{place}/late@1").status == 0
        assert admin.model("late") == admin.model("late", 1)

        assert (
            refusal(admin.request, "DELETE", "/model/remove-model", {"name": "late", "version": 1})[
                0
            ]
            == 409
        )
        admin.request("DELETE", "/model/remove-model", {"name": "late", "version": 2})
        assert refusal(admin.model, "late", 2)[0] == 404
        stored = admin.post("/model/save-model", **trained(admin, added(service)))
        assert mapfit.load(f"{place}/{stored['name']}@1").score(SHOP, SHOP["bought"]) > 0.65


@only_sqlite
def test_downloads_are_checked_cached_and_resumed(service, admin):
    publish(f"{service.store}/resumed")

    def get(**headers):
        return admin._http.get("/model/get-model", params={"name": "resumed"}, headers=headers)

    whole = get()
    tag = whole.headers["ETag"]
    assert tag == f'"{hashlib.sha256(whole.content).hexdigest()}"'
    assert get(**{"If-None-Match": tag}).status_code == 304
    rest = get(Range="bytes=100-", **{"If-Range": tag})
    assert (rest.status_code, rest.content) == (206, whole.content[100:])
    publish(f"{service.store}/resumed", 0.01)
    assert get(Range="bytes=100-", **{"If-Range": tag}).status_code == 200

    publish(f"{service.store}/damaged", 0.5)
    Path(service.store, "damaged/1/model.onnx").write_bytes(b"short")
    assert "damaged" in refusal(admin.model, "damaged")[1].partition("@")[2]


def test_an_upload_is_scored_on_held_out_rows_and_stored_once(admin, shop):
    upload = trained(admin, shop)
    first, again = (admin.post("/model/save-model", **upload) for _ in range(2))
    assert (first["new"], again["new"], again["version"]) == (True, False, first["version"])
    assert len(admin.get("/model/list-model", dataset=shop)) == 1
    outputs = run(admin, first, rows := held_out(admin, shop))
    assert first["metrics"]["accuracy"] == accuracy_score(rows["bought"], outputs["label"]) > 0.65
    assert first["metrics"]["log_loss"] == pytest.approx(
        log_loss(rows["bought"], outputs["probabilities"]), 1e-4
    )

    admin.request("DELETE", "/model/remove-model", {key: first[key] for key in ("name", "version")})
    assert admin.get("/model/list-model", dataset=shop) == []
    assert admin.post("/model/save-model", **upload)["version"] == 2


@only_sqlite
def test_a_regressor_predicts_in_the_labels_units(service, admin):
    name = added(service, label="spent", ignore="bought")
    stored = admin.post("/model/save-model", **trained(admin, name, rows=1_500))
    rows = held_out(admin, name)
    error = root_mean_squared_error(rows["spent"], run(admin, stored, rows)["prediction"])
    assert stored["metrics"]["rmse"] == pytest.approx(error, 1e-4) and error < 1.5


def wrapped(data):
    return {"arrays": base64.b64encode(data).decode(), "sha256": hashlib.sha256(data).hexdigest()}


@only_sqlite
def test_unsound_uploads_are_refused(service, admin, shop):
    upload, size = trained(admin, shop), 6 * 4 + 5
    stored = admin.post("/model/save-model", **upload)
    for change, cause in [
        ({"sha256": "0" * 64}, "checksum"),
        ({"arrays": "é"}, "base64"),
        (wrapped(pickle.dumps([1.0])), "not a safetensors file"),
        (wrapped(admin.model(stored["name"], 1)), "not a safetensors file"),
        (wrapped(safetensors.numpy.save({"weights": np.ones(size)})), "float32"),
        (tensors.sealed(np.ones(size + 1), 9), "shape"),
        (tensors.sealed(np.full(size, np.nan), 9), "not finite"),
        (tensors.sealed(np.full(size, 1e30), 9), "not finite"),
        ({"rows": 0}, "rows"),
        ({"rows": 10**6}, "training rows"),
        ({"settings": {"hidden": [1_024] * 3}}, "limit"),
        ({"dataset": added(service)}, "no transform"),
    ]:
        assert cause in refusal(admin.post, "/model/save-model", **upload | change)[1]
    assert len(admin.get("/model/list-model", dataset=shop)) == 1


@pytest.mark.parametrize("rule", ["vote", "average"])
def test_an_ensemble_is_served_like_any_model(service, admin, shop, rule):
    recipes = [{}, {"scale": "minmax"}, {"step": "pca:n_components=3"}]
    models = [
        admin.post("/model/save-model", **trained(admin, shop, seed, **recipe))
        for seed, recipe in enumerate(recipes)
    ]
    asked = {
        "dataset": shop,
        "rule": rule,
        "members": [{key: one[key] for key in ("name", "version")} for one in models],
    }
    scored = admin.post("/model/create-ensemble", **asked, save=False)
    assert len(admin.get("/model/list-model", dataset=shop)) == 3
    saved, rows = admin.post("/model/create-ensemble", **asked), held_out(admin, shop)
    proba = np.array([run(admin, one, rows)["probabilities"][:, 1] for one in models])
    labels = np.where((proba > 0.5 if rule == "vote" else proba).mean(axis=0) > 0.5, "yes", "no")
    assert (run(admin, saved, rows)["label"] == labels).all()
    assert (
        scored["metrics"]["accuracy"]
        == saved["metrics"]["accuracy"]
        == accuracy_score(rows["bought"], labels)
    )
    assert not admin.post("/model/create-ensemble", **asked)["new"]


@only_sqlite
def test_models_that_do_not_fit_together_are_refused(service, admin, shop):
    def member(dataset, **recipe):
        stored = admin.post("/model/save-model", **trained(admin, dataset, **recipe))
        return {key: stored[key] for key in ("name", "version")}

    first = member(shop)
    for other, cause in [
        (first, "two different"),
        (member(shop, columns="age"), "different columns"),
        (member(added(service, label="spent")), "is not a model of"),
    ]:
        assert (
            cause
            in refusal(admin.post, "/model/create-ensemble", dataset=shop, members=[first, other])[
                1
            ]
        )


@only_sqlite
def test_the_command_line_reads_what_devices_stored(service, admin, shop, cli):
    stored = admin.post("/model/save-model", **trained(admin, shop))
    model = f"{service.store}/{stored['name']}@1"
    assert "trained on tester" in cli("show", model).out
    assert stored["name"] in cli("models", service.store).out
    predicted = pd.read_csv(
        io.StringIO(cli("predict", model, samples.put("shop.csv", SHOP.to_csv(index=False))).out)
    )
    assert (predicted["prediction"] == run(admin, stored, SHOP)["label"]).all()

    shutil.rmtree(Path(service.store, stored["name"], "1"))
    assert admin.get("/model/list-model", dataset=shop) == []


@only_sqlite
def test_the_java_example_fetches_verifies_and_runs_a_model(service, admin, needs, tmp_path):
    needs("java", "mvn")
    folder = Path(__file__).parents[2] / "examples/java"
    jars = ["dependency:build-classpath", f"-Dmdep.outputFile={tmp_path}/jars"]
    subprocess.run(["mvn", "--quiet", "--file", folder, *jars], check=True)
    java = [
        "java",
        "-cp",
        (tmp_path / "jars").read_text(),
        folder / "Predict.java",
        service.address,
    ]
    settings = os.environ | {"MAPFIT_TOKEN": service.token("reader"), "LC_ALL": "C.UTF-8"}
    publish(f"{service.store}/java")
    rows = SHOP[:3]
    expected = run(admin, {"name": "java", "version": 1}, rows)
    for place, row in enumerate(rows.to_dict("records")):
        cells = [f"{name}={row[name]}" for name in ("city", "income", "age")]
        printed = json.loads(subprocess.check_output([*java, "java", *cells], env=settings))
        assert printed["label"] == [expected["label"][place]]
        np.testing.assert_allclose(
            printed["probabilities"][0], expected["probabilities"][place], 1e-5
        )
