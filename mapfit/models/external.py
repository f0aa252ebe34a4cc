"""A fitted scikit-learn estimator as a predictor. It is stored through skops, never as a pickle."""

import os
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mapfit.core.block import Matrix, dense
from mapfit.core.errors import InputError
from mapfit.core.plain import plain
from mapfit.models.base import VotingPredictor
from mapfit.models.onnx.features import Features
from mapfit.models.onnx.graph import INT64, OPSETS, ExportError

TRUSTED = (
    "numpy.dtype",
    "scipy.sparse._csr.csr_matrix",
    "sklearn._loss.",
    "sklearn.ensemble._hist_gradient_boosting.",
    "sklearn.metrics._dist_metrics.",
    "sklearn.neighbors._ball_tree.BallTree",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.neural_network._stochastic_optimizers.",
    "sklearn.tree._tree.Tree",
)
"""Types and modules that may be loaded, besides those that skops trusts and $MAPFIT_TRUST names."""


def takes_sparse(estimator: Any) -> bool:
    from sklearn.utils import get_tags

    return hasattr(estimator, "__sklearn_tags__") and get_tags(estimator).input_tags.sparse


def readable(estimator: Any, X: Matrix) -> Matrix:
    """The rows in a form that the estimator takes."""
    if sparse.issparse(X) and takes_sparse(estimator):
        return sparse.csr_matrix((X.data, X.indices, X.indptr), X.shape)  # With 32-bit indices.
    return dense(X)


@plain("foreign")
@dataclass(frozen=True)
class ExternalEstimator(VotingPredictor):
    estimator: Any
    output: str
    """What it is asked for: a "number", a "label" or "chances", which are probabilities."""

    @property
    def has_proba(self) -> bool:
        return self.output == "chances"

    def scores(self, X: Matrix, excess: np.ndarray | None = None) -> Matrix:
        X = readable(self.estimator, X)
        if self.has_proba:
            return self.estimator.predict_proba(X)
        predicted = np.reshape(self.estimator.predict(X), (-1, 1))
        if self.output == "label":
            predicted = predicted == self.estimator.classes_
        return predicted.astype(float)

    def graph_scores(self, features: Features) -> str:
        import onnx
        from skl2onnx import to_onnx

        graph = features.graph
        estimator = self.estimator
        options = None if self.output == "number" else {"zipmap": False}
        example = np.zeros((1, len(features.centre)), np.float32)
        try:
            with warnings.catch_warnings(action="ignore"):
                converted = to_onnx(estimator, example, options=options, target_opset=OPSETS)
        except Exception as error:
            raise ExportError(
                f"skl2onnx cannot convert {type(estimator).__name__}: {str(error)[:200]}"
            ) from error
        part = onnx.compose.add_prefix_graph(converted.graph, f"m{len(graph.nodes)}_")
        graph.Identity(features.whole(), name=part.input[0].name)
        graph.nodes += part.node
        graph.constants += part.initializer
        output = part.output[1 if self.has_proba else 0].name
        if not self.has_proba:
            output = graph.Reshape(output, [-1, 1])
        if self.output == "label":
            output = graph.Equal(graph.Cast(output, to=INT64), estimator.classes_)
        return graph.Cast(output, to=graph.real)

    def graph_weights(self, width: int) -> int:
        return sum(
            part.size for part in vars(self.estimator).values() if isinstance(part, np.ndarray)
        )

    def to_plain(self) -> dict[str, Any]:
        import skops.io

        try:
            data = skops.io.dumps(self.estimator)
            skops.io.loads(data, trusted=skops.io.get_untrusted_types(data=data))
        except Exception as error:
            raise InputError(
                f"{type(self.estimator).__name__} cannot be stored without pickle: {error}"
            ) from error
        return {"skops": np.frombuffer(data, np.uint8), "output": self.output}

    @classmethod
    def of_plain(cls, skops: np.ndarray, output: str) -> "ExternalEstimator":
        from skops import io

        data = skops.tobytes()
        if unknown := untrusted(needs_trust(data)):
            raise InputError(
                "the model holds types that are not trusted. If you trust them, set"
                f" MAPFIT_TRUST={','.join(unknown)}"
            )
        return cls(io.loads(data, trusted=io.get_untrusted_types(data=data)), output)


def needs_trust(data: bytes) -> list[str]:
    """The types in a skops file that are loaded only if $MAPFIT_TRUST names them."""
    from skops import io

    modules = tuple(name for name in TRUSTED if name.endswith("."))
    types = io.get_untrusted_types(data=data)
    return [name for name in types if name not in TRUSTED and not name.startswith(modules)]


def untrusted(types: list[str]) -> list[str]:
    """Those of the types that $MAPFIT_TRUST does not name."""
    named = os.environ.get("MAPFIT_TRUST", "").split(",")
    return [name for name in types if name not in named]
