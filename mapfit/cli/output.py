"""Where a command writes its results: to a file that is none of its inputs, or to stdout."""

from collections.abc import Iterator

import click

from mapfit.core import files
from mapfit.core.errors import InputError


def write_output(target: str | None, text: Iterator[bytes]) -> None:
    if target:
        files.write(target, text)
        return
    with click.open_file("-", "wb") as stdout:
        stdout.writelines(text)
        stdout.flush()


def output_for(output: str, data: tuple[str, ...]) -> str:
    from mapfit.data.listing import find

    target = files.output(output)
    if any(files.is_same(target, file.uri) for location in data for file in find(location)):
        raise InputError(f"{output} is one of the inputs, and would be overwritten")
    return target
