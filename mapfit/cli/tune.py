"""`mapfit tune`: cross-validate a grid, then publish the best candidate, refitted."""

import io
import re
from typing import TYPE_CHECKING, Any

import click

from mapfit.cli import console, train
from mapfit.cli.output import output_for
from mapfit.core import files
from mapfit.core.errors import InputError, quote
from mapfit.learners import parameter_parsing
from mapfit.learners.persistence import model_of
from mapfit.learners.registry import STEPS
from mapfit.metrics import ALL_METRICS, LOWER_IS_BETTER

if TYPE_CHECKING:
    from mapfit.data.dataset import Dataset

DEFAULT_METRIC = {"classify": "accuracy", "regress": "rmse", "unsupervised": "distortion"}
MOST_SHOWN = 25


@click.command(short_help="Cross-validate a grid, and publish the best model.")
@train.training_options
@click.option(
    "--grid",
    metavar="NAME=V1,V2",
    multiple=True,
    required=True,
    help="Values of a parameter, of STEP.PARAMETER, or of scale, text-mode or vocabulary.",
)
@click.option("--folds", type=int, default=5, metavar="K", help="By default, 5.")
@click.option(
    "--stratify/--no-stratify", default=True, help="Whether random folds keep the classes' shares."
)
@click.option("--group-by", metavar="COL", help="Keep the rows of each value in one fold.")
@click.option("--time-by", metavar="COL", help="Test each period on the earlier ones.")
@click.option("--fold-by", metavar="COL", help="Make each value a fold. The column is no feature.")
@click.option(
    "--metric",
    type=click.Choice(ALL_METRICS),
    metavar="METRIC",
    help="By default, accuracy or rmse.",
)
@click.option("--results", metavar="FILE.csv", help="Write the ranked table.")
@click.option("--plot", metavar="FILE.png", help="Plot each candidate's score.")
def tune(**args: Any) -> int:
    """Cross-validate every candidate of the grid on DATA, refit the best, and publish it."""
    from mapfit.tuning.candidates import stages_of
    from mapfit.tuning.folds import Folds
    from mapfit.tuning.search import GridSearchCV

    folds = Folds(
        args["folds"],
        args["stratify"],
        args["group_by"],
        args["time_by"],
        args["fold_by"],
        args["seed"],
    )
    results, plot = (
        args[name] and output_for(args[name], args["data"]) for name in ("results", "plot")
    )
    if args["fold_by"]:
        args["ignore"] = (*(args["ignore"] or ()), args["fold_by"])
    grid_text = parameter_parsing.assignments(args["grid"], "--grid")

    def fit(estimator: Any, rows: "Dataset") -> train.Fitted:
        learner = stages_of(estimator)[-1]
        metric = args["metric"] or DEFAULT_METRIC[learner.data_needs().task]
        paths = {name: _path(estimator, name) for name in grid_text}
        train.check_metric(learner, metric)
        grid = {paths[name]: _parse_values(text) for name, text in grid_text.items()}
        if "data__scale" in grid:
            grid["data__scale"] = [value or "none" for value in grid["data__scale"]]
        if not all(grid.values()):
            raise InputError("--grid needs at least one value for each name")
        sign = -1 if metric in LOWER_IS_BETTER else 1
        scoring = f"neg_{metric}" if metric in LOWER_IS_BETTER else metric
        search = GridSearchCV(estimator, grid, scoring=scoring, cv=folds, beta=args["beta"])
        table = _ranked(search.fit(rows).cv_results_, paths, metric, sign)
        if results:
            files.write(results, _csv(table))
        if plot:
            files.write(plot, _plot(table, list(paths), metric))
        if not args["as_json"]:
            shown = [list(map(_cell, row.values())) for row in table[:MOST_SHOWN]]
            console.print_rows([list(table[0]), *shown, []])
        best = {name: search.best_params_[path] for name, path in paths.items()}
        more = {"best": best, "search_rounds": search.n_rounds_, "candidates": table}
        return model_of(search), more

    return train.run(args, fit)


def _parse_values(text: str) -> list[Any]:
    """Values are separated by the commas that are outside brackets."""
    return list(map(parameter_parsing.parse_value, re.findall(r"(?:[\[{(].*?[\]})]|[^,])+", text)))


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.6g}"
    return "" if value is None else value


def _path(estimator: Any, name: str) -> str:
    """A parameter as scikit-learn names it."""
    from mapfit.mappers.ensemble_members import last_step
    from mapfit.tuning.search import DATA, DATA_OPTIONS

    if name.replace("-", "_") in DATA_OPTIONS:
        return DATA + name.replace("-", "_")
    step, _, parameter = name.rpartition(".")
    prefix = f"{STEPS.get(step, step).lower()}__" if step else last_step(estimator)[0]
    if (path := prefix + parameter) not in estimator.get_params():
        raise InputError(
            f"--grid names {quote(name)}, which is no parameter of the learner or of a --step"
        )
    return path


def _ranked(
    results: dict[str, Any], paths: dict[str, str], metric: str, sign: int
) -> list[dict[str, Any]]:
    def number(key: str, at: int, factor: int = 1) -> float | None:
        return None if results["error"][at] else factor * float(results[key][at])

    return [
        {
            "rank": int(results["rank_test_score"][at]),
            **{name: str(results["params"][at][path]) for name, path in paths.items()},
            metric: number("mean_test_score", at, sign),
            "deviation": number("std_test_score", at),
            "fit_seconds": number("mean_fit_time", at),
            "error": results["error"][at],
        }
        for at in results["rank_test_score"].argsort(kind="stable")
    ]


def _csv(table: list[dict[str, Any]]) -> bytes:
    import pyarrow as pa

    from mapfit.data.writing import csv_header, csv_rows

    columns = [pa.array([row[name] for row in table]) for name in table[0]]
    return csv_header(table[0]) + csv_rows(columns)


def _plot(table: list[dict[str, Any]], names: list[str], metric: str) -> bytes:
    import matplotlib
    from matplotlib.figure import Figure

    from mapfit.cli.report import DRAWING

    rows = [row for row in table if not row["error"]][:MOST_SHOWN][::-1]
    image = io.BytesIO()
    with matplotlib.rc_context(DRAWING):
        figure = Figure((7, 1.2 + 0.28 * len(rows)), layout="constrained")
        axes = figure.add_subplot(xlabel=f"{metric}, with its deviation over folds")
        deviations = [row["deviation"] for row in rows]
        axes.errorbar([row[metric] for row in rows], range(len(rows)), xerr=deviations, fmt="o")
        labels = [", ".join(f"{name}={row[name]}" for name in names) for row in rows]
        axes.set_yticks(range(len(rows)), labels)
        figure.savefig(image, format="png")
    return image.getvalue()
