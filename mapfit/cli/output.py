"""Where a command writes its results: to a file that is none of its inputs, or to stdout."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mapfit.cli import console
from mapfit.core import files
from mapfit.core.errors import InputError


@contextmanager
def writer(
    output: str | None, data: tuple[str, ...], quiet: bool
) -> Iterator[Callable[[Iterator[bytes]], None]]:
    """Yield a function that writes the results.

    Load the model inside the block, since another library may print as it is imported.
    """
    if output and output != "-":
        yield functools.partial(files.write, output_for(output, data))
    else:
        with console.exclusive_stdout(quiet) as stdout:
            yield stdout.writelines


def output_for(output: str, data: tuple[str, ...]) -> str:
    """The URI to write to, which must not be one of the inputs."""
    from mapfit.data.listing import find

    target = files.output(output)
    if any(files.is_same(target, file.uri) for location in data for file in find(location)):
        raise InputError(f"{output} is one of the inputs, and would be overwritten")
    return target
