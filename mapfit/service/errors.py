"""Refusals, with their HTTP statuses. Any other `InputError` is a 422."""

from mapfit.core.errors import InputError


class Unauthorised(InputError):
    status = 401


class Forbidden(InputError):
    status = 403


class NotFound(InputError):
    status = 404


class Conflict(InputError):
    status = 409


class LengthRequired(InputError):
    status = 411


class TooLarge(InputError):
    status = 413


class TooOften(InputError):
    status = 429
