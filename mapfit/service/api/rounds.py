"""/round: training one network on many devices."""

from typing import Annotated, Any

from fastapi import Body, Response

from mapfit.service import tensors
from mapfit.service.api.data import BYTES
from mapfit.service.api.guard import Parts, needs, router
from mapfit.service.limits import MAX_UPLOAD_BYTES
from mapfit.service.messages import LeaseKey, LeaseRequest, Number, Plan, Result

routes = router("round")


@routes.post("/start", status_code=201, openapi_extra=needs("admin"))
def start(parts: Parts, plan: Plan) -> dict[str, Any]:
    """Open the first round of a training."""
    return parts.rounds.start(parts.datasets.named(plan.dataset), plan)


@routes.get("/list", openapi_extra=needs("reader"))
def list_(parts: Parts) -> list[dict[str, Any]]:
    """Every training, with its held-out loss after each round, and the name of its `model`."""
    return parts.rounds.listed()


@routes.post("/lease", openapi_extra=needs("trainer"))
def lease(parts: Parts, asked: LeaseRequest) -> dict[str, Any]:
    """The `state` is "leased", with a `lease`; "wait"; or at the end "done" or "stopped"."""
    return parts.rounds.lease(asked.training, asked.device)


@routes.get(
    "/work",
    openapi_extra=needs("trainer"),
    response_class=Response,
    responses={200: {"content": {BYTES: {}}}},
)
def work(parts: Parts, lease: LeaseKey) -> Response:
    """A slice in safetensors, which also holds the starting `weights` and the `settings`."""
    return Response(tensors.dumps(*parts.rounds.work(lease)), media_type=BYTES)


@routes.post("/submit", openapi_extra=needs("trainer", MAX_UPLOAD_BYTES))
def submit(parts: Parts, result: Result) -> dict[str, Any]:
    """Return a lease's weights. The `state` is "accepted", or "refused" with a `reason`."""
    return parts.rounds.submit(result)


@routes.post("/stop", openapi_extra=needs("admin"))
def stop(parts: Parts, training: Annotated[Number, Body(embed=True)]) -> dict[str, Any]:
    """End a training. Its models stay."""
    return parts.rounds.stop(training)
