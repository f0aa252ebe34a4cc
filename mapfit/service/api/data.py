"""/data: data sets and their slices."""

import tempfile
from pathlib import Path
from typing import Annotated, Any, Literal

import anyio
import orjson
from fastapi import Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from mapfit.core.errors import InputError
from mapfit.service import export, slices, tensors
from mapfit.service.api.guard import Caller, Parts, needs, router
from mapfit.service.datasets import described
from mapfit.service.errors import Forbidden
from mapfit.service.limits import MAX_DATASET_BYTES
from mapfit.service.messages import Name, NewDataset, SliceRequest, Words
from mapfit.service.rows import HELD_OUT, TRAINING

BYTES = "application/octet-stream"
routes = router("data")


@routes.get("/slice", openapi_extra=needs("reader"), responses={200: {"content": {BYTES: {}}}})
def slice_(parts: Parts, asked: Annotated[SliceRequest, Query()]) -> Response:
    """A seeded sample of training rows: features `X`, labels `y`, and their `row` numbers."""
    arrays, about = slices.take(parts.transforms, parts.datasets.named(asked.dataset), asked)
    if asked.format == "safetensors":
        return Response(tensors.dumps(arrays, about), media_type=BYTES)
    content = orjson.dumps(about | arrays, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(content, media_type="application/json")


@routes.get(
    "/get-dataset",
    openapi_extra=needs("reader"),
    response_class=StreamingResponse,
    responses={200: {"content": {"text/csv": {}, "text/plain": {}}}},
)
def get_dataset(parts: Parts, caller: Caller, dataset: Name, held_out: bool = False) -> Response:
    """All training rows, as CSV or LIBSVM text. An admin may ask for the held-out rows too."""
    if held_out and not caller.covers("admin"):
        raise Forbidden("only an admin sees the held-out rows")
    owner = parts.datasets.named(dataset)
    folders = [TRAINING, HELD_OUT] if held_out else [TRAINING]
    sides = [parts.transforms.rows(owner, folder) for folder in folders]
    is_table = sides[0].is_table
    name = f"{owner.uid}.{'csv' if is_table else 'svm'}"
    return StreamingResponse(
        export.text([batch for side in sides for batch in side.batches], is_table),
        headers={"Content-Disposition": f'attachment; filename="{name}"'},
        media_type="text/csv" if is_table else "text/plain",
    )


@routes.get("/get-dataset-attributes", openapi_extra=needs("reader"))
def get_dataset_attributes(parts: Parts, dataset: Name) -> list[dict[str, Any]]:
    """Each column's `name`, `type` and `comment`, and whether it `is_label`."""
    return [
        {key: getattr(attribute, key) for key in ("name", "type", "is_label", "comment")}
        for attribute in parts.datasets.attributes(parts.datasets.named(dataset))
    ]


@routes.get("/list-dataset", openapi_extra=needs("reader"))
def list_dataset(
    parts: Parts,
    attribute: Words | None = None,
    type: Literal["number", "date", "category", "text", "vector"] | None = None,
) -> list[dict[str, Any]]:
    """The data sets, or those that have an attribute of this name and type."""
    return list(map(described, parts.datasets.all(attribute, type)))


@routes.post(
    "/add-dataset",
    status_code=201,
    openapi_extra=needs("admin", MAX_DATASET_BYTES)
    | {"requestBody": {"content": {BYTES: {"schema": {"type": "string", "format": "binary"}}}}},
)
async def add_dataset(
    parts: Parts, request: Request, new: Annotated[NewDataset, Query()]
) -> dict[str, Any]:
    """Copy any file that mapfit reads: the request's body, or `path` in the store."""
    if bool(int(request.headers.get("content-length", 0))) == bool(new.path):
        raise InputError("send a file as the request's body, or name a path in the store")
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise InputError("send the file itself as the body, not a form: curl --data-binary @FILE")
    await run_in_threadpool(parts.datasets.check_free, new.name)
    with tempfile.TemporaryDirectory(dir=parts.home.scratch) as folder:
        async with await anyio.open_file(upload := Path(folder, "upload"), "wb") as file:
            async for chunk in request.stream():
                await file.write(chunk)
        added, unlabelled = await run_in_threadpool(
            parts.datasets.add, new, None if new.path else upload
        )
    return described(added) | {"unlabelled_rows": unlabelled}


@routes.delete("/remove-dataset", status_code=204, openapi_extra=needs("admin"))
def remove_dataset(parts: Parts, dataset: Name) -> None:
    """Remove its rows, transforms and training rounds. Its models stay in the store."""
    parts.datasets.remove(parts.datasets.named(dataset))
    parts.transforms.forget()
