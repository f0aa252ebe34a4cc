"""A stored model's manifest: its format version and checksums. Reading one needs no numerics."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

from mapfit.core.errors import InputError

FORMAT_VERSION = 1
MANIFEST, ARRAYS, ONNX = "manifest.json", "arrays.safetensors", "model.onnx"


def seal(manifest: dict[str, Any]) -> dict[str, Any]:
    """The manifest with a checksum of all its other entries."""
    rest = {key: value for key, value in manifest.items() if key != "checksum"}
    checksum = hashlib.sha256(json.dumps(rest, sort_keys=True).encode()).hexdigest()
    return rest | {"checksum": checksum}


def parse(name: str, data: bytes) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads(data)
        is_newer = manifest["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{name} is damaged: {MANIFEST} cannot be read") from None
    if is_newer:
        raise InputError(
            f"{name} has format version {manifest['format_version']}, and this mapfit reads up to"
            f" {FORMAT_VERSION}: upgrade mapfit"
        )
    if seal(manifest)["checksum"] != manifest.get("checksum"):
        raise InputError(f"{name} is damaged: {MANIFEST} does not match its checksum")
    return manifest


def verified(name: str, manifest: dict[str, Any], file: str, read: Callable[[str], bytes]) -> bytes:
    try:
        data = read(file)
    except FileNotFoundError:
        raise InputError(f"{name} is damaged: {file} is missing") from None
    if hashlib.sha256(data).hexdigest() != manifest["files"][file]["sha256"]:
        raise InputError(f"{name} is damaged: {file} does not match its checksum")
    return data
