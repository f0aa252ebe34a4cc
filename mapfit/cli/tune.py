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
    from mapfit.models.model import Model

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
    "--stratify/--no-stratify",
    "stratify",
    default=True,
    help="Whether random folds keep the classes' shares.",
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
def tune(**given: Any) -> int:
    """Cross-validate every candidate of the grid on DATA, refit the best, and publish it."""
    from mapfit.tuning.candidates import stages_of
    from mapfit.tuning.folds import Folds
    from mapfit.tuning.search import GridSearchCV

    folds = Folds(
        given["folds"],
        given["stratify"],
        given["group_by"],
        given["time_by"],
        given["fold_by"],
        given["seed"],
    )
    results, plot = (
        given[name] and output_for(given[name], given["data"]) for name in ("results", "plot")
    )
    given["ignore"] = (*(given["ignore"] or ()), *filter(None, [given["fold_by"]]))
    typed = parameter_parsing.assignments(given["grid"], "--grid")

    def search(estimator: Any, rows: "Dataset") -> tuple["Model", dict[str, Any]]:
        learner = stages_of(estimator)[-1]
        metric = given["metric"] or DEFAULT_METRIC[learner.data_needs().task]
        paths = {name: _path(estimator, name) for name in typed}
        train.check_metric(learner, metric)
        grid = {
            paths[name]: list(
                map(parameter_parsing.parse_value, re.findall(r"(?:[\[{(].*?[\]})]|[^,])+", text))
            )
            for name, text in typed.items()
        }
        if "data__scale" in grid:
            grid["data__scale"] = [value or "none" for value in grid["data__scale"]]
        if not all(grid.values()):
            raise InputError("--grid needs at least one value for each name")
        sign = -1 if metric in LOWER_IS_BETTER else 1
        found = GridSearchCV(
            estimator, grid, scoring="neg_" * (sign < 0) + metric, cv=folds, beta=given["beta"]
        ).fit(rows)
        table = _ranked(found.cv_results_, paths, metric, sign)
        if results:
            files.write(results, _csv(table))
        if plot:
            files.write(plot, _plot(table, list(paths), metric))
        if not given["as_json"]:
            shown = [
                [
                    f"{cell:.6g}" if isinstance(cell, float) else "" if cell is None else cell
                    for cell in row.values()
                ]
                for row in table[:MOST_SHOWN]
            ]
            console.print_rows([list(table[0]), *shown, []])
        best = {name: found.best_params_[path] for name, path in paths.items()}
        return model_of(found), {
            "best": best,
            "search_rounds": found.n_rounds_,
            "candidates": table,
        }

    return train.run(given, search)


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

    from mapfit.data.writing import csv_rows

    return csv_rows([pa.array([name]) for name in table[0]]) + csv_rows(
        [pa.array([row[name] for row in table]) for name in table[0]]
    )


def _plot(table: list[dict[str, Any]], names: list[str], metric: str) -> bytes:
    import matplotlib
    from matplotlib.figure import Figure

    from mapfit.cli.report import DRAWING

    rows = [row for row in table if not row["error"]][:MOST_SHOWN][::-1]
    image = io.BytesIO()
    with matplotlib.rc_context(DRAWING):
        axes = Figure((7, 1.2 + 0.28 * len(rows)), layout="constrained").add_subplot(
            xlabel=f"{metric}, with its deviation over folds"
        )
        axes.errorbar(
            [row[metric] for row in rows],
            range(len(rows)),
            xerr=[row["deviation"] for row in rows],
            fmt="o",
        )
        axes.set_yticks(
            range(len(rows)), [", ".join(f"{name}={row[name]}" for name in names) for row in rows]
        )
        axes.figure.savefig(image, format="png")  # type: ignore[union-attr]
    return image.getvalue()
