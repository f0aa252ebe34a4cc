"""Tokens: JWTs that hold a role, expire, and are valid only while their record exists.

The records are files beside the secret, so `mapfit token` needs no database and no running service.
"""

import json
import secrets
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Literal, get_args

import jwt

from mapfit.core.errors import InputError, quote
from mapfit.service.errors import NotFound, Unauthorised
from mapfit.service.home import Home, write_durably

Role = Literal["reader", "trainer", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)
"""Each role includes the rights of those before it."""
ALGORITHM = "HS256"


@dataclass(frozen=True)
class Grant:
    id: str
    role: Role
    name: str
    expires: int
    """In seconds since 1970."""

    def covers(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)


class Tokens:
    def __init__(self, home: Home) -> None:
        self._records = home.path / "tokens"
        secret = home.path / "secret"
        if not secret.exists():
            with suppress(FileExistsError):
                write_durably(secret, secrets.token_hex(32).encode(), replace=False)
        self._secret = secret.read_bytes()
        if len(self._secret) < 32:
            raise InputError(f"{secret} is damaged: remove it, which revokes every token")

    def issue(self, role: Role, seconds: float, name: str = "") -> tuple[str, Grant]:
        grant = Grant(secrets.token_hex(8), role, name, round(time.time() + seconds))
        write_durably(self._records / grant.id, json.dumps(asdict(grant)).encode())
        claims = {"jti": grant.id, "role": role, "exp": grant.expires}
        return jwt.encode(claims, self._secret, ALGORITHM), grant

    def check(self, token: str) -> Grant:
        try:
            claims = jwt.decode(token, self._secret, [ALGORITHM], {"require": ["exp", "jti"]})
        except jwt.ExpiredSignatureError:
            raise Unauthorised("the token has expired") from None
        except jwt.InvalidTokenError:
            raise Unauthorised("the token is not one of this service's") from None
        if grant := self._grant(claims["jti"]):
            return grant
        raise Unauthorised("the token has been revoked")

    def valid(self) -> list[Grant]:
        grants = filter(None, (self._grant(file.name) for file in self._records.glob("[!.]*")))
        unexpired = (grant for grant in grants if grant.expires > time.time())
        return sorted(unexpired, key=lambda grant: grant.expires)

    def revoke(self, token_or_id: str) -> Grant:
        wanted = self.check(token_or_id).id if token_or_id.count(".") == 2 else token_or_id
        grant = next((grant for grant in self.valid() if grant.id == wanted), None)
        if grant is None:
            raise NotFound(f"no valid token has the id {quote(wanted)}")
        (self._records / grant.id).unlink(missing_ok=True)
        return grant

    def _grant(self, identifier: str) -> Grant | None:
        try:
            return Grant(**json.loads((self._records / identifier).read_bytes()))
        except FileNotFoundError:
            return None


def pairing_link(address: str, token: str) -> str:
    """A browser never sends what follows the '#', so the token stays out of logs."""
    return f"{address.rstrip('/')}/#token={token}"
