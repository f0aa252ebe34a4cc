"""`mapfit predict`: a stored model's prediction for each row."""

from typing import Any

import click

from mapfit import store
from mapfit.cli import console, options, summary
from mapfit.cli.output import output_for, write_output


@click.command(short_help="Write a prediction for each row.")
@click.argument("model")
@options.data
@click.option("--output", metavar="FILE", help="Where to write. By default, stdout.")
@click.option("--proba", is_flag=True, help="Add each class's probability.")
@click.option(
    "--keep", type=options.NameList(), default=(), help="Copy these columns to the output."
)
@options.choice_of_columns
@options.file_format
@options.running
def predict(model: str, data: tuple[str, ...], output: str | None, **given: Any) -> None:
    """Write CSV with a `prediction` for each row of DATA, in order.

    MODEL is DIR/NAME for the live version, or DIR/NAME@3.
    """
    from mapfit.driver import scoring

    loaded = store.resolve(model).load()
    target = output_for(output, data) if output and output != "-" else None
    with options.connected(given) as session:
        rows = options.dataset(data, given)
        counts, text = scoring.predictions(
            session, loaded, rows, given["shards"], given["proba"], given["keep"]
        )
        write_output(target, text)
    if not given["quiet"]:
        console.note(
            f"{summary.counted(counts['rows'], 'row')} predicted; {summary.repairs(counts)}"
        )
