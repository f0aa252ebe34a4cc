"""The stored form of a model: a manifest, its arrays, and an ONNX graph. See docs/models.md."""

import datetime
import hashlib
import importlib
import json
import pkgutil
from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors.numpy

import mapfit
from mapfit import models
from mapfit.core import plain
from mapfit.core.errors import InputError
from mapfit.core.manifest import ARRAYS, FORMAT_VERSION, MANIFEST, ONNX, seal, verified
from mapfit.models import external
from mapfit.models.model import Model

# Each module here registers its predictors' stored names as it is imported.
for _module in pkgutil.iter_modules(models.__path__, "mapfit.models."):
    importlib.import_module(_module.name)

_STATE = ("parameters", "encoding", "predictor", "guess", "threshold", "provenance")


def pack(model: Model) -> dict[str, bytes]:
    """The files of one version. A model that cannot be exported has no graph, and says why."""
    from mapfit.models.onnx.export import ExportError, export

    arrays: dict[str, np.ndarray] = {}
    state = {name: plain.flatten(getattr(model, name), arrays, name) for name in _STATE}
    files = {ARRAYS: safetensors.numpy.save(arrays)}
    onnx: dict[str, Any]
    try:
        files[ONNX], onnx = export(model)
    except ExportError as error:
        onnx = {"error": str(error)}
    classes = model.encoding.classes
    schema = model.encoding.schema
    skops = [array.tobytes() for path, array in arrays.items() if path.endswith(".skops")]
    manifest = {
        "format_version": FORMAT_VERSION,
        "mapfit_version": mapfit.__version__,
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "learner": model.learner,
        "task": model.task,
        "label": schema.label and str(schema.label),
        "classes": None if classes is None else classes.tolist(),
        "training": model.training,
        "metrics": model.metrics,
        "onnx": onnx,
        "trust": sorted({name for data in skops for name in external.needs_trust(data)}),
        "files": {
            name: {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
            for name, data in files.items()
        },
        **state,
    }
    return files | {MANIFEST: json.dumps(seal(manifest), indent=1, allow_nan=False).encode()}


def unpack(name: str, manifest: dict[str, Any], read: Callable[[str], bytes]) -> Model:
    """The model that a checked manifest describes. `read` gives its other files."""
    data = verified(name, manifest, ARRAYS, read)
    try:
        arrays = safetensors.numpy.load(data)
        state = {key: plain.rebuild(manifest[key], arrays) for key in _STATE if key in manifest}
        return Model(
            manifest["learner"], training=manifest["training"], metrics=manifest["metrics"], **state
        )
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except (KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{name} is damaged, or of a kind that needs a newer mapfit: {error!r}"
        ) from error
