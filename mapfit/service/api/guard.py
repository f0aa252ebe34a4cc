"""What every endpoint checks before it reads a request's body: the token, the rate and the size."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter
from pydantic import BaseModel

from mapfit.service.access import Grant, Role, Tokens
from mapfit.service.database import Database
from mapfit.service.datasets import Datasets
from mapfit.service.errors import Forbidden, LengthRequired, TooLarge, TooOften, Unauthorised
from mapfit.service.home import Home
from mapfit.service.library import Library
from mapfit.service.limits import MAX_REQUEST_BYTES, STRANGERS_A_MINUTE
from mapfit.service.rounds import Rounds
from mapfit.service.transforms import Transforms


class Service:
    """The parts that endpoints work with."""

    def __init__(self, home: Home, database: Database, rate: int) -> None:
        self.home = home
        self.tokens = Tokens(home)
        self.rate = rate
        self.limiter = FixedWindowRateLimiter(MemoryStorage())
        self.datasets = Datasets(home, database)
        self.transforms = Transforms(home)
        self.library = Library(home, database)
        self.rounds = Rounds(home, database, self.transforms, self.library)


async def _service(request: Request) -> Service:
    return request.app.state.service


async def _grant(request: Request) -> Grant:
    return request.state.grant


Parts = Annotated[Service, Depends(_service)]
Caller = Annotated[Grant, Depends(_grant)]


class Problem(BaseModel):
    detail: str


def needs(role: Role, most_bytes: int = MAX_REQUEST_BYTES) -> dict[str, Any]:
    """A route's `openapi_extra`, which `Guarded` enforces. A route that has none is the admin's."""
    return {"x-role": role, "x-max-bytes": most_bytes}


class Guarded(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        rules = self.openapi_extra or needs("admin")

        async def guarded(request: Request) -> Response:
            request.state.grant = grant = _authenticated(request)
            if not grant.covers(rules["x-role"]):
                raise Forbidden(f"this needs the role {rules['x-role']}, not {grant.role}")
            if "transfer-encoding" in request.headers:
                raise LengthRequired("a request's body needs a Content-Length")
            if int(request.headers.get("content-length", 0)) > rules["x-max-bytes"]:
                raise TooLarge(f"this request's limit is {rules['x-max-bytes']:,} bytes")
            return await handle(request)

        return guarded


def _authenticated(request: Request) -> Grant:
    service: Service = request.app.state.service
    scheme, _, token = request.headers.get("authorization", "").partition(" ")

    def count(rate: int, *key: str) -> None:
        if not service.limiter.hit(RateLimitItemPerMinute(rate), *key):
            raise TooOften(f"the limit is {rate:,} requests a minute")

    try:
        if scheme.lower() != "bearer":
            raise Unauthorised("send a token from mapfit token, as Authorization: Bearer TOKEN")
        grant = service.tokens.check(token.strip())
    except Unauthorised:
        count(STRANGERS_A_MINUTE, "address", request.client.host if request.client else "")
        raise
    count(service.rate, "token", grant.id)
    return grant


def router(prefix: str) -> APIRouter:
    return APIRouter(
        prefix=f"/{prefix}",
        tags=[prefix],
        route_class=Guarded,
        dependencies=[Depends(HTTPBearer(bearerFormat="JWT"))],
        responses={"4XX": {"model": Problem}, 503: {"model": Problem}},
    )
