"""The failures that mapfit explains in one line."""

from importlib.util import find_spec


class MapfitError(Exception):
    """A failure with a known cause. The command line prints it and exits with status 1."""


class InputError(MapfitError, ValueError):
    """Bad data, options or parameters. The command line exits with status 2."""


class MissingExtraError(InputError, ImportError):
    """An optional dependency is not installed."""


class FitWarning(UserWarning):
    """The fit ended, but its result is probably not what was wanted."""


def require(module: str, extra: str) -> None:
    """Say what to install unless `module` can be imported."""
    if find_spec(module) is None:
        raise MissingExtraError(
            f"{module} is not installed: install mapfit with its '{extra}' extra"
            f" (pip install '.[{extra}]' in a checkout)"
        )


def quote(text: object, limit: int = 40) -> str:
    """A user's value as it should appear in a message: quoted, short and on one line."""
    shown = str(text)
    return repr(shown if len(shown) <= limit else shown[:limit] + "...")
