"""`mapfit predict`: a stored model's prediction for each row."""

from typing import Any

import click

from mapfit import store
from mapfit.cli import console, options, summary
from mapfit.cli.output import writer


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
def predict(model: str, data: tuple[str, ...], output: str | None, **args: Any) -> None:
    """Write CSV with a `prediction` for each row of DATA, in order.

    MODEL is DIR/NAME for the live version, or DIR/NAME@3.
    """
    from mapfit.driver import scoring

    with writer(output, data, args["quiet"]) as write:
        loaded = store.resolve(model).load()
        with options.connected(args) as session:
            rows = options.dataset(data, args)
            counts, text = scoring.predictions(
                session, loaded, rows, args["shards"], args["proba"], args["keep"]
            )
            write(text)
    if not args["quiet"]:
        predicted = summary.counted(counts["rows"], "row")
        console.note(f"{predicted} predicted; {summary.repairs(counts)}")
