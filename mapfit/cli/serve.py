"""`mapfit serve`: run the service."""

import gc
import ipaddress
from typing import Any

import click

from mapfit.cli import console, options
from mapfit.core.errors import InputError, require
from mapfit.service.limits import REQUESTS_A_MINUTE

FILE = click.Path(exists=True, dir_okay=False)
home_options = options.group(
    click.option("--store", metavar="URI", required=True, help="The folder that holds the models."),
    click.option(
        "--home", metavar="DIR", help="The service's private folder. By default, STORE/.service."
    ),
)


def require_extra() -> None:
    for module in ("fastapi_offline", "alembic", "httpx", "jwt", "limits", "segno"):
        require(module, "serve")


@click.command(short_help="Serve models and training rows to devices.")
@home_options
@click.option("--host", default="127.0.0.1", help="By default, this machine only.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="By default, 8000.")
@click.option(
    "--database",
    metavar="URL",
    envvar="MAPFIT_DATABASE",
    show_envvar=True,
    help="mysql://USER:PASSWORD@HOST/NAME. By default, SQLite.",
)
@click.option("--tls-cert", type=FILE, help="Serve HTTPS with this certificate chain.")
@click.option("--tls-key", type=FILE, help="Its private key.")
@click.option(
    "--rate",
    type=click.IntRange(1),
    default=REQUESTS_A_MINUTE,
    metavar="N",
    help=f"Requests a minute for each token. By default, {REQUESTS_A_MINUTE}.",
)
def serve(store: str, home: str | None, host: str, port: int, **args: Any) -> None:
    """Serve the models in a store, data sets to train on, and the app for phones."""
    require_extra()
    from mapfit.service import app, server
    from mapfit.service.home import Home

    if bool(args["tls_cert"]) != bool(args["tls_key"]):
        raise InputError("--tls-cert and --tls-key go together")
    tls = (args["tls_cert"], args["tls_key"]) if args["tls_cert"] else None

    def ready(bound: str, bound_port: int) -> None:
        scheme = "https" if tls else "http"
        url_host = f"[{bound}]" if ":" in bound else bound
        address = f"{scheme}://{url_host}:{bound_port}"
        console.note(f"serving {store} at {address} (the API is described at /docs)")
        console.note("to pair a device, run mapfit token with this --store, a --role, and --qr URL")
        if not (tls or ipaddress.ip_address(bound).is_loopback):
            console.note("without --tls-cert, anyone on the network can read tokens and rows")
        if not (app.WEB / "index.html").exists():
            console.note(app.NOT_BUILT)

    gc.freeze()
    gc.set_threshold(10_000)  # Unlike a command, a service must collect garbage.
    with console.progress(quiet=True):
        server.serve(Home.of(store, home), args["database"], (host, port), tls, args["rate"], ready)
