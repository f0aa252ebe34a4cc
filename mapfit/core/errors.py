"""The failures that mapfit explains in one line."""

from importlib.util import find_spec


class MapfitError(Exception):
    """A failure with a known cause. The command line prints it and exits with status 1."""


class InputError(MapfitError, ValueError):
    """Bad data, options or parameters. The command line exits with status 2."""


class MissingExtraError(InputError, ImportError):
    """An optional dependency is not installed."""


class BadValue(Exception):
    """A cell that cannot be read. The reader turns this into an `InputError` with file and line."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(row, cause)
        self.row = row
        self.cause = cause


class FitWarning(UserWarning):
    """The fit ended, but its result is probably not what was wanted."""


def require(module: str, extra: str, reason: str = "") -> None:
    """Say what to install, and for what `reason`, unless `module` can be imported."""
    if find_spec(module) is None:
        prefix = f"{reason}, but " if reason else ""
        raise MissingExtraError(
            f"{prefix}{module} is not installed: install mapfit with its '{extra}' extra"
            f" (pip install '.[{extra}]' in a checkout)"
        )


def quote(text: object, limit: int = 40) -> str:
    """A user's value as it should appear in a message: quoted, short and on one line."""
    shown = str(text)
    return repr(shown if len(shown) <= limit else shown[:limit] + "...")
