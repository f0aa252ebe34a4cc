"""`mapfit token`: give out, list and revoke the service's tokens."""

import datetime
import sys
from typing import Any

import click

from mapfit.cli import console
from mapfit.cli.serve import home_options, require_extra
from mapfit.core.errors import InputError


@click.command(short_help="Print, list or revoke the service's tokens.")
@home_options
@click.option(
    "--role", type=click.Choice(["reader", "trainer", "admin"]), help="Print a new token."
)
@click.option(
    "--days",
    type=click.FloatRange(0, 3650, min_open=True),
    default=30,
    help="How long it lasts. By default, 30.",
)
@click.option("--name", default="", help="Whom it is for.")
@click.option(
    "--qr", metavar="URL", help="Also draw the code that pairs a phone with this address."
)
@click.option("--list", "listing", is_flag=True, help="List the valid tokens.")
@click.option("--revoke", metavar="TOKEN|ID", help="Make a token invalid at once.")
def token(store: str, home: str | None, **args: Any) -> None:
    """Print a token for the service of a store, whether or not that is running.

    A reader fetches models and rows, a trainer also uploads, and an admin may do everything.
    """
    require_extra()
    from mapfit.service.access import Tokens, pairing_link
    from mapfit.service.home import Home

    if sum(bool(args[name]) for name in ("role", "listing", "revoke")) != 1:
        raise InputError("give one of --role, --list and --revoke")
    if args["qr"] and not args["qr"].startswith(("http://", "https://")):
        raise InputError(
            "--qr takes the address at which phones reach the service, with http(s)://"
        )
    tokens = Tokens(Home.of(store, home))
    if args["revoke"]:
        console.note(f"the token {tokens.revoke(args['revoke']).id} is revoked")
    elif args["listing"]:
        rows: list[tuple[object, ...]] = [("id", "role", "expires", "name")]
        for entry in tokens.valid():
            expires = datetime.datetime.fromtimestamp(entry.expires, datetime.UTC)
            rows.append((entry.id, entry.role, expires, entry.name))
        console.print_rows(rows)
    else:
        text, _ = tokens.issue(args["role"], args["days"] * 86_400, args["name"])
        if args["qr"]:
            _draw(pairing_link(args["qr"], text))
        click.echo(text)


def _draw(link: str) -> None:
    import segno

    segno.make_qr(link).terminal(sys.stderr, compact=True)
    console.note(f"scan this, or open {link}")
