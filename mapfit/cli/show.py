"""`mapfit show`: describe a stored model."""

from typing import TYPE_CHECKING, Any

import click

from mapfit import store
from mapfit.cli import console, options, summary
from mapfit.core.manifest import ONNX

if TYPE_CHECKING:
    from mapfit.models.model import Model


MOST_COEFFICIENTS = 25


@click.command(short_help="Describe a model.")
@click.argument("model")
@options.as_json
def show(model: str, as_json: bool) -> None:
    """Describe MODEL: its columns, its training, its scores and its coefficients."""
    version = store.resolve(model)
    loaded = version.load()
    manifest = version.manifest
    is_live = version == version.stored_model.live()
    linear = _coefficients(loaded)
    if as_json:
        keys = ["format_version", "created", "learner", "parameters", "label", "classes"]
        facts = {key: manifest[key] for key in (*keys, "threshold", "metrics", "onnx")}
        console.print_json(
            {"model": str(version), "live": is_live, **facts, **loaded.training, **linear}
        )
        return
    scored = summary.scores(loaded.metrics, loaded.metrics["origin"]) if loaded.metrics else []
    phones = ONNX if version.runs_on_phones else f"no graph: {manifest['onnx']['error']}"
    state = f"{version}{', live' if is_live else ''}, published {manifest['created']}"
    console.print_rows([("model", state), *summary.describe(loaded), *scored, ("phones", phones)])
    if linear:
        click.echo()
        console.print_rows(_coefficient_table(linear, manifest["classes"]))


def _coefficients(model: "Model") -> dict[str, Any]:
    """A linear model's coefficients. Among standard errors and p-values, the intercept's come
    last, and those that were not estimated are None."""
    import numpy as np

    from mapfit.models.linear import Linear

    if not isinstance(linear := model.predictor, Linear):
        return {}
    entries = {
        "feature_names": model.encoding.feature_names,
        "coef": linear.coef.T.tolist(),
        "intercept": linear.intercept.tolist(),
    }
    for key, values in (("standard_errors", linear.errors), ("p_values", linear.p_values)):
        if values is not None:
            nullable = np.where(np.isfinite(values), values.astype(object), np.array(None))
            entries[key] = nullable.T.tolist()
    return entries


def _coefficient_table(linear: dict[str, Any], classes: list[Any] | None) -> list[list[Any]]:
    header = ["feature"]
    columns = []
    for output, coef in enumerate(linear["coef"]):
        header += [classes[output] if classes and len(classes) > 2 else "coefficient"]
        columns += [[*coef, linear["intercept"][output]]]
        if "p_values" in linear:
            header += ["std. error", "p-value"]
            columns += [linear["standard_errors"][output], linear["p_values"][output]]
    names = [*linear["feature_names"], "(intercept)"]
    more = []
    shown = list(range(len(names) - 1))
    if len(shown) > MOST_COEFFICIENTS and "p_values" not in linear:
        more = [[f"and {len(shown) - MOST_COEFFICIENTS:,} smaller ones: see --json"]]
        shown.sort(key=lambda at: -max(abs(coef[at]) for coef in linear["coef"]))
        del shown[MOST_COEFFICIENTS:]
    body = [
        [names[at], *("" if column[at] is None else f"{column[at]: .6g}" for column in columns)]
        for at in (-1, *shown)
    ]
    return [header, *body, *more]
