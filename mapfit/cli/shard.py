"""`mapfit shard`: shuffle data into Arrow files."""

from typing import Any

import click

from mapfit.cli import console, options, summary


@click.command(short_help="Shuffle data into files that need no parsing.")
@options.data
@click.option("--output", metavar="DIR", required=True, help="A new or empty folder.")
@options.seed
@options.choice_of_columns
@options.categorical
@options.file_format
@options.running
def shard(data: tuple[str, ...], **args: Any) -> None:
    """Shuffle DATA, and write it as Arrow files that later jobs read without parsing."""
    from mapfit.driver.shuffle import write_shuffled

    with options.connected(args) as session:
        rows, count = write_shuffled(
            session, options.dataset(data, args), args["output"], args["shards"], args["seed"]
        )
    written = f"{summary.counted(rows, 'row')} in {summary.counted(count, 'file')}"
    console.print_line(f"{written}: {args['output']}")
