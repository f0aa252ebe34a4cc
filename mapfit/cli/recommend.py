"""`mapfit recommend`: each user's best items."""

from collections.abc import Iterator
from typing import Any

import click

from mapfit import store
from mapfit.cli import options
from mapfit.cli.output import output_for, write_output


@click.command(short_help="Write each user's best unrated items.")
@click.argument("model")
@options.data
@click.option("--top", type=click.IntRange(1), default=10, metavar="N", help="Items for each user.")
@click.option("--output", metavar="FILE", help="Where to write. By default, stdout.")
@options.file_format
@options.running
def recommend(model: str, data: tuple[str, ...], output: str | None, **given: Any) -> None:
    """For each user in the ratings DATA, write as CSV the best items that they have not rated
    there."""
    import pyarrow as pa

    from mapfit.data.writing import csv_rows
    from mapfit.learners.recommenders.top_items import top_items

    loaded, target = (
        store.resolve(model).load(),
        output_for(output, data) if output and output != "-" else None,
    )

    def text() -> Iterator[bytes]:
        for number, table in enumerate(
            top_items(session, loaded, options.dataset(data, given), given["top"])
        ):
            if not number:
                yield csv_rows([pa.array([name]) for name in table.column_names])
            if table.num_rows:
                yield csv_rows([column.combine_chunks() for column in table.columns])

    with options.connected(given) as session:
        write_output(target, text())
