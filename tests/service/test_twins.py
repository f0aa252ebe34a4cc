"""The browser's training and scores against Python's, and Python's against scikit-learn's."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from sklearn.neural_network import MLPClassifier

from mapfit.metrics.classification import Confusion
from mapfit.metrics.regression import Errors
from mapfit.service import device
from mapfit.service.messages import Settings
from mapfit.solvers.network import Layout
from tests import samples

SOURCE = Path(__file__).parents[2] / "web/src"


@pytest.fixture
def node(needs):
    needs("node")

    def call(module, body, **given):
        script = (
            f"import * as it from {json.dumps((SOURCE / module).as_uri())};"
            f"const {{{', '.join(given)}}} = {json.dumps(given, default=np.ndarray.tolist)};"
            f"console.log(JSON.stringify((() => {{ {body} }})()));"
        )
        return json.loads(
            subprocess.check_output(["node", "--input-type=module"], input=script, text=True)
        )

    return call


def fitted(X, y, classes, settings):
    """The sizes, the first weights and the last. With one batch, the rows' order cannot matter."""
    sizes = [X.shape[1], *settings.hidden, len(classes) if len(classes or ()) > 2 else 1]
    start = Layout(sizes, settings.activation).initial(np.random.default_rng(0)).astype(np.float32)
    rows = device._rows({"X": X.astype(np.float32), "y": y, "row": np.arange(len(y))})
    return (
        sizes,
        start,
        device.fit(rows, {"classes": classes, "outputs": sizes[-1]}, settings, start),
    )


@pytest.mark.parametrize(
    ("count", "hidden", "activation", "optimiser"),
    [
        (2, [5], "relu", "adam"),
        (3, [4, 3], "tanh", "momentum"),
        (0, [3], "logistic", "sgd"),
        (4, [], "relu", "adam"),
    ],
)
def test_training(node, count, hidden, activation, optimiser):
    X, y = samples.classes(60, count=count) if count else samples.numbers(60)
    X[X < -1] = 0
    classes = list(range(count)) or None
    settings = Settings(
        hidden=hidden, activation=activation, optimiser=optimiser, alpha=0.1, epochs=20
    )
    sizes, start, network = fitted(X, y, classes, settings)
    body = """const network = new it.Network(sizes, settings.activation);
        network.weights.set(start);
        [...it.batches(network, X, y, it.lossFor(classes), settings, it.seeded(0))];
        return [...network.weights];"""
    given = {"X": X.ravel(), "y": y, "classes": classes, "settings": settings.model_dump()}
    weights = node("network.js", body, sizes=sizes, start=start, **given)
    np.testing.assert_allclose(weights, network.weights, atol=2e-5)
    assert abs(network.weights - start).max() > 0.05


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("optimiser", ["adam", "momentum"])
def test_the_optimisers_are_scikit_learns(optimiser):
    X, y = samples.classes(60, count=3)
    _, start, network = fitted(
        X, y, [0, 1, 2], Settings(hidden=[4], optimiser=optimiser, alpha=0.1)
    )

    class Peer(MLPClassifier):
        def _init_coef(self, fan_in, fan_out, dtype):
            layer = network.layout.layers(start.astype(float))[fan_in == 4]
            return layer[:-1], layer[-1]

    solver = "adam" if optimiser == "adam" else "sgd"
    peer = Peer(
        [4],
        solver=solver,
        alpha=0.1 * 60,
        learning_rate_init=0.01,
        max_iter=10,
        nesterovs_momentum=False,
    )
    np.testing.assert_allclose(
        network.proba(network.scores(X)), peer.fit(X, y).predict_proba(X), atol=1e-5
    )


@pytest.mark.parametrize("count", [2, 4])
def test_scores_of_classes(node, count):
    y, predicted = np.random.default_rng(count).integers(min(count, 3), size=(2, 90))
    classes = list("abcd"[:count])
    expected = Confusion.of(y, predicted, np.ones(90), count, None).report(classes, 0, beta=2)
    body = "return it.ofConfusion(it.ofClasses(y, predicted, classes).confusion, classes, 2);"
    found = node("metrics.js", body, y=y, predicted=predicted, classes=classes)
    assert found.pop("rows") == 90 and found.pop("confusion") == expected["confusion"]
    assert found.pop("per_class") == list(map(pytest.approx, expected["per_class"]))
    assert len(found) == 9 and found == pytest.approx({name: expected[name] for name in found})


def test_scores_of_numbers(node):
    y, predicted = np.random.default_rng(0).normal(size=(2, 50))
    expected = Errors.of(y, predicted, np.ones(50), 0).report() | {"rows": 50}
    found = node("metrics.js", "return it.ofNumbers(y, predicted);", y=y, predicted=predicted)
    assert found == pytest.approx({name: expected[name] for name in ("rows", "rmse", "mae", "r2")})


def test_typed_vectors(node):
    lines = [
        "+1 1:0.5 3:2 # note",
        "0.5, 0, 2",
        "0.5\t0 2",
        "0,5 0 2",
        "0,5 2",
        "1:0,5",
        "4:1",
        "1:",
        "1:1 1:2",
    ]
    body = """return lines.map((line) => {
        try { return [...it.inputsFor(onnx, line).numbers[1]]; } catch { return null; } });"""
    onnx = {"numbers": 3, "index_base": 1, "subtract": [], "categories": [], "texts": []}
    assert node("feed.js", body, onnx=onnx, lines=lines) == [[0.5, 0, 2]] * 3 + [None] * 6
