"""Running the service."""

import socket
import ssl
from collections.abc import Callable

import uvicorn

from mapfit.core import threads
from mapfit.core.errors import InputError, MapfitError
from mapfit.service import app, database
from mapfit.service.api.guard import Service
from mapfit.service.home import Home


def serve(
    home: Home,
    url: str | None,
    address: tuple[str, int],
    tls: tuple[str, str] | None,
    rate: int,
    ready: Callable[[str, int], None],
) -> None:
    """`tls` is a certificate's file and its key's. `ready` gets the address that was bound."""
    with home.occupied(), database.connected(home, url) as records, _bound(*address) as listener:
        service = Service(home, records, rate)
        service.library.mend()
        config = uvicorn.Config(
            app.create(service),
            ssl_certfile=tls and tls[0],
            ssl_keyfile=tls and tls[1],
            log_level="warning",
            server_header=False,
            ws="none",
            timeout_keep_alive=75,
            timeout_graceful_shutdown=10,
        )
        try:
            config.load()
        except ssl.SSLError as error:
            raise InputError(f"--tls-cert and --tls-key must be a PEM pair: {error}") from error
        ready(*listener.getsockname()[:2])
        with threads.blas(1):  # Requests are parallel already.
            uvicorn.Server(config).run([listener])


def _bound(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise MapfitError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
