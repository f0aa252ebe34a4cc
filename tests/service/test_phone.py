"""The phone app in Chromium. Unless a test says otherwise, its origin is plain HTTP."""

import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import mapfit
from cluster.phone import Phone, chromium
from cluster.service import Service
from tests import samples
from tests.service.conftest import SHOP, added, only_sqlite
from tests.service.test_rounds import state

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(needs):
    needs("chromium")
    with chromium() as opened:
        yield opened


@pytest.fixture
def phone(browser, service):
    yield (phone := Phone(browser, service))
    phone.context.close()
    assert phone.errors == []


def predicted(phone, rows):
    answers = []
    for row in rows.to_dict("records"):
        phone.fill(row)
        phone.press("Predict")
        answers.append(phone.screen.locator("output").inner_text())
    return answers


def use(phone, model):
    phone.open("Models")
    phone.press(f"Use {model}")
    expect(phone.screen.get_by_text("works offline")).to_be_visible()


@only_sqlite
def test_from_pairing_to_predicting_offline(phone, service, admin):
    name = "<img src=x onerror=alert(2)>"
    frame = SHOP.replace({"yes": "<b>yes"})
    service.add(name, frame.to_csv(index=False), label="bought", ignore="spent")
    phone.pair(name="<i>Pixel")
    assert "token" not in phone.page.url and not phone.page.evaluate("isSecureContext")
    phone.fill({"Data set": name, "Rows": 20})
    phone.press("Fetch slice")
    expect(phone.screen.get_by_text("20 rows are too few")).to_be_visible()

    for seed in range(2):
        phone.fill({"Rows": 1_500, "Slice seed": seed, "Hidden layers": "8, 4", "Seed": seed})
        phone.press("Fetch slice")
        phone.press("Train")
        result = phone.trained()
        assert result["losses"][-1] < result["losses"][0] and result["metrics"]["accuracy"] > 0.65
        shown = phone.screen.locator("details.card[open]")
        expect(shown).to_contain_text(f"Accuracy{result['metrics']['accuracy']:.1%}")
        assert sum(map(int, shown.locator("td.hit, td.miss").all_inner_texts())) == 150
        assert len(admin.get("/model/list-model", dataset=name)) == seed
        phone.press("Upload")
    models = admin.get("/model/list-model", dataset=name)
    assert [(one["by"], one["metrics"]["accuracy"] > 0.65) for one in models] == [
        ("trained on <i>Pixel", True)
    ] * 2

    phone.open("Models")
    for number in (1, 2):
        phone.screen.get_by_role("region", name=name).get_by_text(f"Device {number}").click()
    phone.press("Score ensemble")
    phone.press("Save ensemble")
    model = models[0]["name"].replace(".device", ".ensemble@1")
    use(phone, model)

    phone.context.set_offline(True)
    rows = frame[["age", "income", "city"]][:8]
    assert predicted(phone, rows) == list(mapfit.load(f"{service.store}/{model}").predict(rows))
    phone.open("Train")
    phone.fill({"Seed": 7})
    phone.press("Train")
    phone.press("Upload")
    expect(phone.screen.get_by_role("alert")).to_contain_text("cannot be reached")
    phone.context.set_offline(False)
    phone.press("Upload")
    assert len(admin.get("/model/list-model", dataset=name)) == 4
    assert phone.page.locator("main img, main i, main b b").count() == 0
    assert phone.page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_cascade_that_spark_published_to_hdfs(browser, spark, hadoop, tmp_path):
    data = mapfit.read(
        samples.put(f"{hadoop.uri}/shop/rows.csv", SHOP[:600].to_csv(index=False)),
        label="city",
        scale="standard",
    )
    model = mapfit.CascadeSVC(C=10, n_shards=3, engine="spark").fit(data)
    mapfit.save(model, f"{hadoop.uri}/phones/city")
    rows = SHOP.drop(columns="city")[600:620]
    with Service(tmp_path, store=f"{hadoop.uri}/phones") as service:
        (phone := Phone(browser, service)).pair("reader")
        use(phone, "city@1")
        labels = predicted(phone, rows)
    assert labels == list(model.set_params(engine=None).predict(rows)) and len(set(labels)) == 3


@only_sqlite
def test_words_dates_gaps_and_vectors_predict_as_in_python(phone, service, cli, tmp_path):
    times = pd.Timestamp("2024-03-01") + pd.to_timedelta(np.arange(400) * 7 + 1, "s")
    rows = samples.messages().assign(sent=times, size=np.arange(400) % 9)
    rows["amount"] = (rows.pop("label") == "spam") + np.arange(400) / 100 + rows["size"]
    rows.to_csv("rows.csv", index=False)
    assert not cli(
        "train",
        "ridge",
        "rows.csv",
        "--label",
        "amount",
        "--text",
        "message",
        "--model",
        f"{service.store}/words",
    ).status
    typed = rows[:6].drop(columns="amount").astype({"size": object})
    typed.loc[0, ["message", "size"]] = ["ΟΔΟΣ U\u0308nïcode, WIN!", np.nan]
    expected = mapfit.load(f"{service.store}/words").predict(typed.infer_objects())
    phone.pair("reader")
    use(phone, "words@1")
    typed = typed.assign(sent=typed["sent"].dt.strftime("%Y-%m-%dT%H:%M:%S")).fillna("")
    np.testing.assert_allclose(np.array(predicted(phone, typed), float), expected, 2e-3, 2e-3)

    X, y = samples.classes(200, count=3)
    file = samples.write(tmp_path / "rows.svm", X, y)
    assert not cli("train", "svc", file, "--model", f"{service.store}/vectors").status
    use(phone, "vectors@1")
    lines = pd.DataFrame({"6 numbers, or a LIBSVM line": file.read_text().splitlines()[:6]})
    assert list(map(float, predicted(phone, lines))) == list(
        mapfit.load(f"{service.store}/vectors").predict(X[:6])
    )


@only_sqlite
def test_an_admin_adds_rows_starts_rounds_and_joins_them(phone, admin, tmp_path):
    SHOP.to_csv(file := tmp_path / "shop.csv", index=False)
    phone.pair("admin")
    phone.open("Device")
    phone.screen.get_by_label("CSV, Parquet or LIBSVM file").set_input_files(file)
    phone.fill({"Label column": "spent", "Ignore": "bought"})
    phone.press("Add data set")
    phone.press("Show code")
    assert phone.screen.get_by_alt_text("Pairing code").evaluate(
        "image => image.decode().then(() => true)"
    )
    assert (
        phone.screen.get_by_label("Or send this link")
        .input_value()
        .startswith(f"{phone.address}/#token=")
    )

    phone.open("Rounds")
    phone.fill({"Data set": "shop.csv", "Rounds": 3, "Slices a round": 2, "Epochs": 5})
    phone.press("Start training")
    phone.press("Join", wait=False)
    expect(phone.screen.get_by_text("This device has trained 6 slices")).to_be_visible()
    ended = state(admin, admin.get("/round/list")[0]["training"])
    assert ended["state"] == "done" and ended["loss"] < 1.3


@only_sqlite
def test_training_can_be_stopped_and_mistakes_are_explained(phone, service):
    name = added(service, label="spent")
    phone.page.goto(phone.address)
    for link, cause in (
        ("nonsense é", "not one of this service's"),
        (f" {phone.address}/#token={service.token()}\n", None),
    ):
        phone.page.get_by_label("Link or token").fill(link)
        phone.page.get_by_role("button", name="Pair").click()
        expect(phone.page.get_by_text(cause or "Fetch slice")).to_be_visible()
    phone.fill({"Data set": name})
    phone.press("Fetch slice")
    for settings, cause in [
        ({"Hidden layers": "many"}, "such as 64, 32"),
        (
            {"Hidden layers": "64 64", "Optimiser": "sgd", "Learning rate": 10},
            "lower the learning rate",
        ),
    ]:
        phone.fill(settings)
        phone.press("Train")
        expect(phone.screen.get_by_role("alert")).to_contain_text(cause)
    phone.fill({"Epochs": 1_000, "Learning rate": 0.001})
    phone.press("Train", wait=False)
    expect(phone.screen.get_by_text(re.compile(r"epoch [1-9]\d* of 1000"))).to_be_visible()
    phone.press("Stop")
    assert phone.trained() is None


def test_on_a_trusted_origin_it_installs_and_opens_with_the_service_down(browser, tmp_path):
    with Service(tmp_path) as service:
        model = mapfit.GaussianNB().fit(rows := SHOP[["age", "income"]], SHOP["bought"])
        mapfit.save(model, f"{service.store}/bayes")
        added(service)
        (phone := Phone(browser, service, "127.0.0.1")).pair()
        phone.page.evaluate("navigator.serviceWorker.ready")
        manifest = phone.context.new_cdp_session(phone.page).send("Page.getAppManifest")
        assert manifest["errors"] == [] and '"standalone"' in manifest["data"]
        phone.press("Fetch slice")
        use(phone, "bayes@1")
    phone.context.new_cdp_session(phone.page).send("Network.clearBrowserCache")
    phone.page.reload()
    phone.press("Train")
    assert phone.trained()["metrics"]["accuracy"] > 0.6
    phone.open("Predict")
    assert predicted(phone, rows[:4]) == list(model.predict(rows[:4]))
