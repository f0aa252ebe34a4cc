"""Model and range files for LIBSVM's own svm-predict and svm-scale."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import sparse, special

from mapfit.core.errors import InputError, quote
from mapfit.models.linear import Linear
from mapfit.models.model import Model
from mapfit.models.svm import SupportVectors
from mapfit.solvers.svm.kernels import Kernel
from mapfit.solvers.svm.pairs import signs


def labels(model: Model) -> list[int]:
    """LIBSVM's labels are 32-bit integers. Other classes are given by their numbers."""
    classes = model.encoding.classes
    if classes is None:
        return []
    is_whole = classes.dtype.kind in "iuf" and np.abs(classes).max() < 2**31
    return [int(label) for label in (classes if is_whole else range(len(classes)))]


def model_text(model: Model) -> str:
    svm = _support_vectors(model)
    classes = labels(model)
    kernel = svm.kernel
    lines = [
        f"svm_type {'c_svc' if classes else 'epsilon_svr'}",
        f"kernel_type {'polynomial' if kernel.name == 'poly' else kernel.name}",
        f"degree {kernel.degree}",
        f"gamma {float(kernel.gamma)!r}",
        f"coef0 {float(kernel.coef0)!r}",
        f"nr_class {svm.n_classes}",
        f"total_sv {len(svm.beta)}",
        "rho " + " ".join(map(repr, (-svm.bias).tolist())),
    ]
    if svm.labels is not None:
        counts = np.bincount(svm.labels, minlength=len(classes))
        lines += ["label " + " ".join(map(str, classes)), "nr_sv " + " ".join(map(str, counts))]
    if svm.sigmoids is not None and len(classes) == 2:  # LIBSVM couples more classes otherwise.
        slope, offset = svm.sigmoids[:, 0].tolist()
        lines += [f"probA {-slope!r}", f"probB {-offset!r}"]
    lines.append("SV")
    vectors = sparse.csr_matrix(svm.vectors, dtype=float)
    indices = (vectors.indices + _base(model)).tolist()
    values = vectors.data.tolist()
    for beta, (start, stop) in zip(svm.beta.tolist(), pairwise(vectors.indptr), strict=False):
        pairs = (f"{indices[at]}:{values[at]!r}" for at in range(start, stop))
        lines.append(" ".join([*map(repr, beta), *pairs]))
    return "\n".join([*lines, ""])


def range_text(model: Model) -> str | None:
    """The file for `svm-scale -r`, if the model scales its input."""
    scaling = model.encoding.scaling
    if scaling.scale is None:
        return None
    if _base(model) == 0:
        raise InputError(
            "svm-scale drops feature 0, so this scaled model cannot be used with it: export to onnx"
        )
    low = np.zeros_like(scaling.scale) if scaling.offset is None else scaling.offset
    ranges = enumerate(zip(low.tolist(), (low + scaling.scale).tolist(), strict=True), 1)
    return "x\n0 1\n" + "".join(f"{index} {low!r} {high!r}\n" for index, (low, high) in ranges)


def _base(model: Model) -> int:
    return 1 if model.encoding.index_base is None else model.encoding.index_base


def _support_vectors(model: Model) -> SupportVectors:
    encoding = model.encoding
    predictor = model.predictor
    if words := [*encoding.schema.categories, *encoding.schema.texts]:
        raise InputError(
            f"LIBSVM's tools cannot encode the column {quote(words[0])}: export to onnx"
        )
    is_linear = isinstance(predictor, Linear) and predictor.link != "log"
    if encoding.steps or not (is_linear or isinstance(predictor, SupportVectors)):
        raise InputError(
            "LIBSVM's files hold only kernel machines and plain linear models: export to onnx"
        )
    cut = 0.0 if model.threshold is None else float(special.logit(model.threshold))
    if isinstance(predictor, Linear):
        return _as_svm(predictor.coef.T, predictor.intercept - cut, len(labels(model)))
    assert isinstance(predictor, SupportVectors)
    if model.threshold is None or predictor.sigmoids is None:
        return predictor
    slope, offset = predictor.sigmoids
    sigmoids = np.array([slope, [-cut]])
    return replace(predictor, bias=predictor.bias + (offset + cut) / slope, sigmoids=sigmoids)


def _as_svm(weights: np.ndarray, intercept: np.ndarray, n_classes: int) -> SupportVectors:
    """A linear model as a linear-kernel machine, whose support vectors are its weight vectors."""
    kernel = Kernel("linear")
    if n_classes == 0:
        return SupportVectors(kernel, weights, None, np.ones((1, 1)), intercept, np.zeros(1))
    if n_classes == 2:
        weights = np.vstack([0 * weights, weights])
        intercept = np.append(0.0, intercept)
    classes = np.arange(n_classes)
    first, second = np.triu_indices(n_classes, 1)
    bias = intercept[first] - intercept[second]
    return SupportVectors(kernel, weights, classes, signs(classes, n_classes), bias, classes)
