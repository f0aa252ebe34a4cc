"""`mapfit jobs`: copy out the scripts that clusters are given."""

import importlib.metadata
from pathlib import Path

import click

import mapfit
from mapfit.cli import console
from mapfit.core import files
from mapfit.core.errors import InputError


@click.command(short_help="Copy the scripts for spark-submit and mrjob.")
@click.argument("folder", type=click.Path(file_okay=False))
def jobs(folder: str) -> None:
    """Copy the scripts for spark-submit and mrjob to FOLDER/jobs, and example settings to
    FOLDER/conf."""
    if files.scheme(target := files.absolute(folder)) != "file":
        raise InputError(f"{folder}: the scripts are run from this machine, so name a local folder")
    installed = [
        Path(str(file.locate()))
        for file in importlib.metadata.files("mapfit") or ()
        if "share" in file.parts
    ]
    checkout = Path(mapfit.__file__).parents[1]
    originals = installed or [
        file for part in ("jobs", "conf") for file in (checkout / part).iterdir()
    ]
    copies = {
        Path(target, file.parent.name, file.name): file.read_bytes()
        for file in originals
        if file.is_file() and file.suffix != ".pyc"
    }
    for copy, content in copies.items():
        if copy.exists() and copy.read_bytes() != content:
            raise InputError(f"{copy} exists with other content, and nothing is overwritten")
    for copy, content in sorted(copies.items()):
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)
        console.print_line(copy)
