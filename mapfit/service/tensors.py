"""Arrays on the wire: safetensors files, whose metadata may hold a JSON object named `about`."""

import base64
import hashlib
import json
from typing import Any

import numpy as np
import safetensors.numpy

from mapfit.core.errors import InputError
from mapfit.service.limits import MAX_MAGNITUDE
from mapfit.service.messages import Weights


def dumps(arrays: dict[str, np.ndarray], about: dict[str, Any]) -> bytes:
    return safetensors.numpy.save(arrays, {"about": json.dumps(about)})


def loads(data: bytes) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return safetensors.numpy.load(data), json.loads(header["__metadata__"]["about"])


def sealed(weights: np.ndarray, rows: int) -> dict[str, Any]:
    """The fields of a `Weights` message."""
    data = safetensors.numpy.save({"weights": weights.astype(np.float32)})
    text = base64.b64encode(data).decode()
    return {"arrays": text, "sha256": hashlib.sha256(data).hexdigest(), "rows": rows}


def unsealed(sent: Weights, size: int) -> np.ndarray:
    """The weights that a device sent, checked to be `size` finite numbers."""
    try:
        data = base64.b64decode(sent.arrays, validate=True)
    except ValueError:
        raise InputError("arrays is not base64") from None
    if hashlib.sha256(data).hexdigest() != sent.sha256:
        raise InputError("the arrays do not match their checksum: send them again")
    try:
        arrays = dict(safetensors.deserialize(data))
    except safetensors.SafetensorError:
        raise InputError("arrays is not a safetensors file, and no other kind is read") from None
    if list(arrays) != ["weights"] or arrays["weights"]["dtype"] != "F32":
        raise InputError("the file must hold one float32 array, named weights")
    if (shape := arrays["weights"]["shape"]) != [size]:
        raise InputError(
            f"the weights have the shape {shape[:4]}, but these layers on this data set need"
            f" [{size}]"
        )
    weights = np.frombuffer(arrays["weights"]["data"], "<f4")
    if not (np.abs(weights) <= MAX_MAGNITUDE).all():
        raise InputError(
            f"some weights are not finite, or exceed {MAX_MAGNITUDE:g}: lower the learning rate"
        )
    return weights


def checksum(weights: np.ndarray) -> str:
    return hashlib.sha256(weights.astype("<f4").tobytes()).hexdigest()
