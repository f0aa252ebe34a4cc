"""/token: who is calling, and pairing other devices."""

from dataclasses import asdict
from typing import Any

import segno
from fastapi import Request

from mapfit.service.access import Grant, pairing_link
from mapfit.service.api.guard import Caller, Parts, needs, router
from mapfit.service.messages import Name, NewToken

routes = router("token")


@routes.get("/whoami", openapi_extra=needs("reader"))
def whoami(caller: Caller) -> Grant:
    """What the caller's token grants."""
    return caller


@routes.post("/create", status_code=201, openapi_extra=needs("admin"))
def create(parts: Parts, request: Request, new: NewToken) -> dict[str, Any]:
    """A new `token`, with the `link` that pairs a phone, and that link as a `qr` code."""
    token, grant = parts.tokens.issue(new.role, new.days * 86_400, new.name)
    link = pairing_link(str(request.base_url)[:300], token)
    picture = segno.make_qr(link).svg_data_uri(light="white", omitsize=True)
    return asdict(grant) | {"token": token, "link": link, "qr": picture}


@routes.get("/list", openapi_extra=needs("admin"))
def list_(parts: Parts) -> list[Grant]:
    """The tokens that are valid."""
    return parts.tokens.valid()


@routes.delete("/revoke", status_code=204, openapi_extra=needs("admin"))
def revoke(parts: Parts, id: Name) -> None:
    """Make a token invalid from its next request on."""
    parts.tokens.revoke(id)
