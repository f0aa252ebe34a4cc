"""`mapfit recommend`: each user's best items."""

from collections.abc import Iterator
from typing import Any

import click

from mapfit import store
from mapfit.cli import options
from mapfit.cli.output import writer


@click.command(short_help="Write each user's best unrated items.")
@click.argument("model")
@options.data
@click.option("--top", type=click.IntRange(1), default=10, metavar="N", help="Items for each user.")
@click.option("--output", metavar="FILE", help="Where to write. By default, stdout.")
@options.file_format
@options.running
def recommend(model: str, data: tuple[str, ...], output: str | None, **args: Any) -> None:
    """For each user in the ratings DATA, write as CSV the best items that they have not rated
    there."""
    from mapfit.data.writing import csv_header, csv_rows
    from mapfit.learners.recommenders.top_items import top_items

    def text(tables: Iterator[Any]) -> Iterator[bytes]:
        for number, table in enumerate(tables):
            if number == 0:
                yield csv_header(table.column_names)
            if table.num_rows:
                yield csv_rows([column.combine_chunks() for column in table.columns])

    with writer(output, data, args["quiet"]) as write:
        loaded = store.resolve(model).load()
        with options.connected(args) as session:
            write(text(top_items(session, loaded, options.dataset(data, args), args["top"])))
