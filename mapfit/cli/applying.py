"""The commands that apply a stored model to data."""

from collections.abc import Iterator
from typing import Any

import click

from mapfit import store
from mapfit.cli import console, options, summary
from mapfit.core import files
from mapfit.core.errors import InputError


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
    from mapfit.learners import scoring

    loaded = store.resolve(model).load()
    target = output_for(output, data) if output and output != "-" else None
    with options.connected(given) as session:
        rows = options.dataset(data, given)
        counts, text = scoring.predictions(
            session, loaded, rows, given["shards"], given["proba"], given["keep"]
        )
        _write(target, text)
    if not given["quiet"]:
        console.note(
            f"{summary.counted(counts['rows'], 'row')} predicted; {summary.repairs(counts)}"
        )


@click.command(short_help="Score a model on labelled rows.")
@click.argument("model")
@options.data
@options.label
@options.weight
@options.beta
@click.option("--report", metavar="FILE.html", help="Also write a page with plots.")
@options.choice_of_columns
@options.file_format
@options.running
@options.as_json
def evaluate(model: str, data: tuple[str, ...], **given: Any) -> None:
    """Score MODEL on the rows of DATA that have a label."""
    from mapfit.learners import scoring

    version = store.resolve(model)
    loaded, origin = version.load(), f"of {summary.listed(data)}"
    target = given["report"] and output_for(given["report"], data)
    with options.connected(given) as session:
        total = scoring.evaluation(session, loaded, options.dataset(data, given), given["shards"])
    scores = scoring.report(loaded, total, given["beta"])
    if target:
        from mapfit.cli.report import page

        files.write(target, page(str(version), loaded, total, scores, origin).encode())
    if given["as_json"]:
        console.print_json({"model": str(version)} | scores)
    else:
        console.print_rows([("model", version), *summary.scores(scores, origin)])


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
    from mapfit.learners.recommending import top_items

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
        _write(target, text())


def _write(target: str | None, text: Iterator[bytes]) -> None:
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
