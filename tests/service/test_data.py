import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_svmlight_file
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from tests import samples
from tests.service.conftest import SHOP, added, only_sqlite, refusal


def rows_of(admin, dataset, **query):
    content = admin.request("GET", "/data/get-dataset", {"dataset": dataset, **query}).content
    return pd.read_csv(io.BytesIO(content))


def test_a_data_set_is_added_found_by_attribute_and_removed(service, admin):
    frame = SHOP.rename(columns={"income": "Net Income"})
    name = added(service, frame, label="bought", comment="age=In years")
    found = admin.get("/data/list-dataset", attribute="net_income", type="number")
    assert [one["name"] for one in found] == [name]
    assert found[0]["training_rows"] + found[0]["held_out_rows"] == len(SHOP)
    assert admin.get("/data/list-dataset", attribute="net_income", type="text") == []
    attributes = {
        one["name"]: one for one in admin.get("/data/get-dataset-attributes", dataset=name)
    }
    assert {key: one["type"] for key, one in attributes.items()} == {
        **dict.fromkeys(["age", "Net Income", "spent"], "number"),
        **dict.fromkeys(["city", "bought"], "category"),
    }
    assert attributes["age"]["comment"] == "In years" and attributes["bought"]["is_label"]
    assert refusal(service.add, name, "x,label\n1,2\n")[0] == 409

    folders = set((service.home.path / "datasets").iterdir())
    admin.request("DELETE", "/data/remove-dataset", {"dataset": name})
    assert refusal(admin.slice, name, 10)[0] == 404
    assert len(folders - set((service.home.path / "datasets").iterdir())) == 1


@pytest.mark.parametrize(
    "name", ["<img src=x onerror=alert(1)>", "x'; DROP TABLE dataset; --", "../../😀%s"]
)
def test_names_stay_text(service, admin, name):
    service.add(name, SHOP.rename(columns={"city": name}).to_csv(index=False), label="bought")
    assert [one["name"] for one in admin.get("/data/list-dataset", attribute=name)] == [name]
    assert admin.slice(name, 5)[1]["dataset"] == name
    assert refusal(admin.slice, name.swapcase(), 5)[0] == 404


@only_sqlite
def test_slices_are_seeded_and_never_hold_held_out_rows(service, admin):
    name = added(service, SHOP.assign(serial=np.arange(len(SHOP)) + 0.5), label="bought")
    training, every = rows_of(admin, name), rows_of(admin, name, held_out=True)
    assert len(every) == len(SHOP) and len(training) / len(SHOP) == pytest.approx(0.8, abs=0.03)

    def serials(n, **more):
        return admin.slice(name, n, columns="serial", scale="none", **more)[0]["X"][:, 0].tolist()

    assert sorted(serials(10**6)) == sorted(training["serial"])
    assert serials(50, seed=1) == serials(50, seed=1) != serials(50, seed=2)
    assert serials(50) != serials(50)
    assert np.mean(serials(1_000, seed=3)) == pytest.approx(len(SHOP) / 2, rel=0.05)
    with service.client("trainer") as trainer:
        assert refusal(rows_of, trainer, name, held_out=True)[0] == 403


@only_sqlite
@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        ({}, StandardScaler().fit_transform),
        ({"scale": "minmax"}, MinMaxScaler().fit_transform),
        ({"scale": "none", "step": "pca:n_components=1"}, PCA(1).fit_transform),
        ({"scale": "none", "step": "binarise:threshold=40"}, lambda X: X > 40),
    ],
)
def test_a_transform_is_fitted_to_all_training_rows(admin, shop, recipe, expected):
    training = rows_of(admin, shop)
    arrays, about = admin.slice(shop, 200, columns=["Income", "age"], **recipe)
    X = np.asarray(expected(training[["age", "income"]].to_numpy()), float)
    np.testing.assert_allclose(arrays["X"], X[arrays["row"]], atol=1e-4)
    assert list(np.take(about["classes"], arrays["y"])) == list(training["bought"][arrays["row"]])
    other = admin.get("/data/slice", dataset=shop, n=3, columns=["age", "income"], **recipe)
    assert other["transform"] == about["transform"]
    np.testing.assert_allclose(other["X"], X[other["row"]], atol=1e-4)


@only_sqlite
def test_bins_and_words(service, admin, shop):
    X = admin.slice(shop, 10**4, columns="income", step="bins:n_bins=4")[0]["X"]
    np.testing.assert_allclose(X.mean(axis=0), [0.25] * 4, atol=0.02)
    name = added(service, samples.messages(), text="message")
    arrays, _ = admin.slice(name, 50)
    expected = TfidfVectorizer().fit_transform(rows_of(admin, name)["message"])[arrays["row"]]
    np.testing.assert_allclose(np.sort(arrays["X"]), np.sort(expected.toarray()), atol=1e-6)


@only_sqlite
def test_small_slices_warn_and_balanced_ones_are_even(service, admin):
    name = added(
        service, SHOP.assign(label=np.where(SHOP.index % 25, "common", "rare")), ignore="bought"
    )
    assert admin.slice(name, 1_000, seed=0)[1]["warnings"] == []
    few, rare = admin.slice(name, 30, seed=0)[1]["warnings"]
    assert "30 rows are too few" in few and "The class rare" in rare
    assert np.bincount(admin.slice(name, 100, sampling="balanced")[0]["y"]).tolist() == [50, 50]


@only_sqlite
@pytest.mark.parametrize("form", ["semicolons", "gzip", "parquet", "unlabelled"])
def test_an_upload_is_read_as_train_reads_it(service, admin, shop, form):
    clean = SHOP.to_csv(index=False)
    content = {
        "semicolons": SHOP.to_csv(index=False, sep=";", decimal=",").encode("utf-8-sig"),
        "gzip": gzip.compress(clean.encode()),
        "parquet": SHOP.to_parquet(),
        "unlabelled": clean + "30,1.5,Oslo,,2\n",
    }[form]
    answer = service.add(form, content, label="bought", ignore="spent")
    assert answer["unlabelled_rows"] == (form == "unlabelled")
    pd.testing.assert_frame_equal(rows_of(admin, form), rows_of(admin, shop))


@only_sqlite
def test_libsvm_text_from_the_store(service, admin):
    X, y = samples.classes(300, count=3)
    samples.write(Path(service.store, "vectors.svm"), X, y)
    admin.request("POST", "/data/add-dataset", {"name": "vectors", "path": "vectors.svm"})
    text = admin.request("GET", "/data/get-dataset", {"dataset": "vectors"}).content
    stored, labels = load_svmlight_file(io.BytesIO(text))
    assert {*map(tuple, stored.toarray().round(9))} < {*map(tuple, X.round(9))}
    arrays, _ = admin.slice("vectors", 40, scale="none")
    np.testing.assert_allclose(arrays["X"], stored.toarray()[arrays["row"]], atol=1e-6)
    assert (arrays["y"] == labels[arrays["row"]]).all()


@only_sqlite
def test_the_label_decides_the_task(service, admin):
    names = [added(service, label=label) for label in ("spent", "spent>20", "city")]
    tasks = {one["name"]: one["task"] for one in admin.get("/data/list-dataset")}
    assert [tasks[name] for name in names] == ["regress", "classify", "classify"]
    arrays, about = admin.slice(names[0], 50)
    amounts = arrays["y"] * about["label_spread"] + about["label_centre"]
    np.testing.assert_allclose(amounts, rows_of(admin, names[0])["spent"][arrays["row"]], atol=1e-4)


@only_sqlite
def test_a_bad_file_is_refused_by_line_and_leaves_nothing(service):
    before = set((service.home.path / "datasets").iterdir())
    content = SHOP.to_csv(index=False) + "old,1,Oslo,yes,1\n"
    status, message = refusal(service.add, "bad", content, label="bought")
    assert status == 422 and "2502" in message and str(service.home.path) not in message
    assert set((service.home.path / "datasets").iterdir()) == before


@only_sqlite
def test_a_download_holds_no_formula(service, admin):
    name = added(service, SHOP.replace({"Lima": "=1+1"}), label="bought")
    assert set(rows_of(admin, name)["city"]) == {"'=1+1", "Oslo", "São Paulo"}
