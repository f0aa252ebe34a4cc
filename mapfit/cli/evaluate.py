"""`mapfit evaluate`: a stored model's scores on labelled rows."""

from typing import Any

import click

from mapfit import store
from mapfit.cli import console, options, summary
from mapfit.cli.output import output_for
from mapfit.core import files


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
def evaluate(model: str, data: tuple[str, ...], **args: Any) -> None:
    """Score MODEL on the rows of DATA that have a label."""
    from mapfit.driver import scoring

    version = store.resolve(model)
    loaded = version.load()
    origin = f"of {summary.listed(data)}"
    target = args["report"] and output_for(args["report"], data)
    with options.connected(args) as session:
        total = scoring.evaluation(session, loaded, options.dataset(data, args), args["shards"])
    scores = scoring.report(loaded, total, args["beta"])
    if target:
        from mapfit.cli.report import page

        files.write(target, page(str(version), loaded, total, scores, origin).encode())
    if args["as_json"]:
        console.print_json({"model": str(version)} | summary.without_overflow(scores))
    else:
        console.print_rows([("model", version), *summary.scores(scores, origin)])
