"""The application: the endpoints, their errors, and the phone's page."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import anyio.to_thread
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from sqlalchemy.exc import IntegrityError, OperationalError
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

import mapfit
from mapfit.core.errors import InputError, MapfitError
from mapfit.service.api import data, models, rounds, tokens
from mapfit.service.api.guard import Service

log = logging.getLogger("mapfit")

WEB = Path(__file__).with_name("web")
NOT_BUILT = (
    "The API is running: see /docs. This copy of mapfit lacks the phone app. To build it, run"
    " `make web` in a checkout, and install mapfit from there."
)
THREADS = 12
"""How many requests are handled at once. This bounds the memory that slices take."""
POLICY = (
    "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; img-src 'self' data:;"
    " base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def create(service: Service) -> ASGIApp:
    @asynccontextmanager
    async def running(_: FastAPI) -> AsyncIterator[None]:
        anyio.to_thread.current_default_thread_limiter().total_tokens = THREADS
        yield

    app = FastAPIOffline(
        title="mapfit",
        version=mapfit.__version__,
        summary="Models and training rows for devices. `mapfit token` prints a token.",
        redoc_url=None,
        lifespan=running,
    )
    app.state.service = service
    for group in (data, models, rounds, tokens):
        app.include_router(group.routes)
    handlers: dict[type[Exception], Callable[..., Any]] = {
        InputError: _refused,
        RequestValidationError: _invalid,
        IntegrityError: lambda *_: _problem(409, "the data set was removed meanwhile"),
        ClientDisconnect: lambda *_: _problem(400, "the request was cut short"),
        **dict.fromkeys((MapfitError, OSError, OperationalError), _unavailable),
    }
    for kind, handler in handlers.items():
        app.add_exception_handler(kind, handler)
    if (WEB / "index.html").exists():
        # As the default, it gets only what no endpoint's path matches.
        app.router.default = StaticFiles(directory=WEB, html=True)
    else:
        app.add_route("/", lambda _: PlainTextResponse(NOT_BUILT), include_in_schema=False)
    return _with_headers(app)


def _problem(status: int, detail: str) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "60"}}.get(status)
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status, headers)


async def _refused(_: Request, error: InputError) -> Response:
    return _problem(getattr(error, "status", 422), str(error))


async def _invalid(_: Request, error: RequestValidationError) -> Response:
    """FastAPI's own answer would echo the request, weights and all."""
    causes = (
        f"{'.'.join(map(str, problem['loc'][1:] or problem['loc']))[:100]}: {problem['msg']}"
        for problem in error.errors()[:5]
    )
    return _problem(422, "; ".join(causes))


async def _unavailable(request: Request, error: Exception) -> Response:
    log.warning("%s: %s", request.url.path, getattr(error, "orig", error))
    return _problem(503, "the store or the database failed: the service's log says how")


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                # An asset's name holds its hash, so its content never changes.
                is_asset = scope["path"].startswith("/assets/") and message["status"] == 200
                headers = MutableHeaders(scope=message)
                headers["Cache-Control"] = "max-age=31536000, immutable" if is_asset else "no-store"
                headers["X-Content-Type-Options"] = "nosniff"
                if scope["path"] != "/docs":  # That page starts from an inline script.
                    headers["Content-Security-Policy"] = POLICY
            await send(message)

        await app(scope, receive, sending)

    return wrapped
