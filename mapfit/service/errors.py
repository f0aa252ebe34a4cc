"""Refusals, with their HTTP statuses. Any other `InputError` is a 422."""

from typing import ClassVar

from mapfit.core.errors import InputError


class Refusal(InputError):
    status: ClassVar[int]


class Unauthorised(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    status = 409


class LengthRequired(Refusal):
    status = 411


class TooLarge(Refusal):
    status = 413


class TooOften(Refusal):
    status = 429
