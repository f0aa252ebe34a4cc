"""/model: what jobs have published, what devices upload, and ensembles."""

import base64
from typing import Annotated, Any, Literal

from fastapi import Header, Query, Response
from fastapi.responses import FileResponse

from mapfit.core.manifest import MANIFEST
from mapfit.service import ensembles, networks
from mapfit.service.api.data import BYTES
from mapfit.service.api.guard import Parts, needs, router
from mapfit.service.limits import MAX_MODELS, MAX_UPLOAD_BYTES
from mapfit.service.messages import Name, NewEnsemble, Number, Reference, Upload

routes = router("model")


class ModelFile(Reference):
    file: Literal["model.onnx", "manifest.json", "arrays.safetensors"] = "model.onnx"


class Pinned(Reference):
    version: Number


@routes.get("/list-model", openapi_extra=needs("reader"))
def list_model(
    parts: Parts,
    dataset: Name | None = None,
    all_versions: bool = False,
    limit: Annotated[int, Query(ge=1, le=MAX_MODELS)] = 1_000,
) -> list[dict[str, Any]]:
    """The live models that jobs have published, then those of devices. Or only a data set's."""
    owner = parts.datasets.named(dataset) if dataset else None
    return parts.library.listed(owner, all_versions, limit)


@routes.get(
    "/get-model",
    openapi_extra=needs("reader"),
    response_class=FileResponse,
    responses={200: {"content": {BYTES: {}, "application/json": {}}}, 206: {}, 304: {}},
)
def get_model(
    parts: Parts,
    wanted: Annotated[ModelFile, Query()],
    if_none_match: Annotated[str, Header()] = "",
) -> Response:
    """One file of a model. Its ETag is its SHA-256, and `Range` with `If-Range` resumes it."""
    version = parts.library.version(wanted)
    path, checksum = parts.library.copy(version, wanted.file)
    headers = {
        "ETag": f'"{checksum}"',
        "Repr-Digest": f"sha-256=:{base64.b64encode(bytes.fromhex(checksum)).decode()}:",
        "Model-Version": str(version.number),
    }
    if headers["ETag"] in if_none_match:
        return Response(status_code=304, headers=headers)
    kind = "application/json" if wanted.file == MANIFEST else BYTES
    return FileResponse(path, headers=headers, media_type=kind, filename=wanted.file)


@routes.post("/save-model", openapi_extra=needs("trainer", MAX_UPLOAD_BYTES))
def save_model(parts: Parts, upload: Upload) -> dict[str, Any]:
    """Check a device's network, score it on held-out rows, and store it unless it is not `new`."""
    owner = parts.datasets.named(upload.dataset)
    model = networks.uploaded(parts.transforms, owner, upload)
    summary, is_new = parts.library.add(owner, "device", model)
    return summary | {"new": is_new, "metrics": model.metrics}


@routes.post("/create-ensemble", openapi_extra=needs("trainer"))
def create_ensemble(parts: Parts, new: NewEnsemble) -> dict[str, Any]:
    """Combine models, score the result on held-out rows, and store it."""
    owner = parts.datasets.named(new.dataset)
    versions = list(map(parts.library.version, new.members))
    model = ensembles.combined(parts.transforms, owner, versions, new.rule)
    summary, is_new = parts.library.add(owner, "ensemble", model) if new.save else ({}, False)
    return summary | {"new": is_new, "metrics": model.metrics}


@routes.delete("/remove-model", status_code=204, openapi_extra=needs("admin"))
def remove_model(parts: Parts, wanted: Annotated[Pinned, Query()]) -> None:
    """Remove one version from the store. The live one goes only when it is the last."""
    parts.library.remove(parts.library.version(wanted))
