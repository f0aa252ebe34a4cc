"""The commands that prepare for jobs: shuffled shards, and the scripts that clusters are given."""

import importlib.metadata
from pathlib import Path
from typing import Any

import click

import mapfit
from mapfit.cli import console, options, summary
from mapfit.core.errors import InputError


@click.command(short_help="Shuffle data into files that need no parsing.")
@options.data
@click.option("--output", metavar="DIR", required=True, help="A new or empty folder.")
@options.seed
@options.choice_of_columns
@options.categorical
@options.file_format
@options.running
def shard(data: tuple[str, ...], **given: Any) -> None:
    """Shuffle DATA, and write it as Arrow files that later jobs read without parsing."""
    from mapfit.learners.shuffle import write_shuffled

    with options.connected(given) as session:
        rows, count = write_shuffled(
            session, options.dataset(data, given), given["output"], given["shards"], given["seed"]
        )
    console.print_rows(
        [
            (
                f"{summary.counted(rows, 'row')} in {summary.counted(count, 'file')}:"
                f" {given['output']}",
            )
        ]
    )


@click.command(short_help="Copy the scripts for spark-submit and mrjob.")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def jobs(folder: Path) -> None:
    """Copy the scripts for spark-submit and mrjob to FOLDER/jobs, and example settings to
    FOLDER/conf."""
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
        folder / file.parent.name / file.name: file.read_bytes()
        for file in originals
        if file.is_file() and file.suffix != ".pyc"
    }
    if changed := [
        copy for copy, content in copies.items() if copy.exists() and copy.read_bytes() != content
    ]:
        raise InputError(f"{changed[0]} exists with other content, and nothing is overwritten")
    for copy, content in sorted(copies.items()):
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)
        console.print_rows([(copy,)])
