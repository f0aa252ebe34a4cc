"""The commands that look into the store, and change what is live."""

import re
from typing import TYPE_CHECKING, Any

import click

from mapfit import store
from mapfit.cli import console, options, summary
from mapfit.core import files
from mapfit.core.errors import InputError
from mapfit.core.manifest import ONNX
from mapfit.learners.catalogue import ESTIMATORS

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
    is_live = version == version.shelf.live()
    linear = _coefficients(loaded)
    if as_json:
        facts = {
            key: manifest[key]
            for key in (
                "format_version",
                "created",
                "learner",
                "parameters",
                "label",
                "classes",
                "threshold",
                "metrics",
                "onnx",
            )
        }
        console.print_json(
            {"model": str(version), "live": is_live, **facts, **loaded.training, **linear}
        )
        return
    scored = summary.scores(loaded.metrics, loaded.metrics["origin"]) if loaded.metrics else []
    phones = ONNX if version.runs_on_phones else f"no graph: {manifest['onnx']['error']}"
    state = f"{version}{', live' * is_live}, published {manifest['created']}"
    console.print_rows([("model", state), *summary.describe(loaded), *scored, ("phones", phones)])
    if linear:
        click.echo()
        console.print_rows(_coefficient_table(linear, manifest["classes"]))


def _coefficients(model: "Model") -> dict[str, Any]:
    """A linear model's coefficients. Among standard errors and p-values, the intercept's come
    last, and those that were not estimated are None."""
    import numpy as np

    from mapfit.models.predictors import Linear

    if not isinstance(linear := model.predictor, Linear):
        return {}
    found = {
        "feature_names": model.encoding.feature_names,
        "coef": linear.coef.T.tolist(),
        "intercept": linear.intercept.tolist(),
    }
    for key, values in (("standard_errors", linear.errors), ("p_values", linear.p_values)):
        if values is not None:
            found[key] = np.where(
                np.isfinite(values), values.astype(object), np.array(None)
            ).T.tolist()
    return found


def _coefficient_table(linear: dict[str, Any], classes: list[Any] | None) -> list[list[Any]]:
    header = ["feature"]
    columns = []
    for place, coef in enumerate(linear["coef"]):
        header += [classes[place] if classes and len(classes) > 2 else "coefficient"]
        columns += [[*coef, linear["intercept"][place]]]
        if "p_values" in linear:
            header += ["std. error", "p-value"]
            columns += [linear["standard_errors"][place], linear["p_values"][place]]
    names = [*linear["feature_names"], "(intercept)"]
    more = []
    shown = list(range(len(names) - 1))
    if len(shown) > MOST_COEFFICIENTS and "p_values" not in linear:
        more = [[f"and {len(shown) - MOST_COEFFICIENTS:,} smaller ones: see --json"]]
        shown = sorted(shown, key=lambda at: -max(abs(coef[at]) for coef in linear["coef"]))[
            :MOST_COEFFICIENTS
        ]
    body = [
        [names[at], *("" if column[at] is None else f"{column[at]: .6g}" for column in columns)]
        for at in (-1, *shown)
    ]
    return [header, *body, *more]


@click.command(short_help="List a store's models and versions.")
@click.argument("location", metavar="STORE")
@options.as_json
def models(location: str, as_json: bool) -> None:
    """List the versions of each model in STORE, the folder that holds them."""
    entries = []
    for shelf in store.shelves(location):
        live = shelf.live()
        for version in shelf.versions():
            entry = {
                "name": shelf.uri.rpartition("/")[2],
                "version": version.number,
                "live": version == live,
            }
            try:
                manifest = version.manifest
                entry |= {key: manifest[key] for key in ("learner", "created", "metrics")}
                entry |= {"rows": manifest["training"]["rows"], "scores": _headline(manifest)}
            except InputError as error:
                entry["error"] = str(error)
            entries.append(entry)
    if as_json:
        console.print_json({"models": entries})
    elif entries:
        console.print_rows(
            [("model", "live", "learner", "published", "rows", "score"), *map(_listing, entries)]
        )
    else:
        console.note(f"there are no models in {location}")


def _headline(manifest: dict[str, Any]) -> dict[str, float | None]:
    """The test scores that the version was gated and tuned on, or else its task's usual one."""
    metrics = manifest["metrics"]
    chosen = [metrics.get("gate", {}).get("metric"), manifest["training"].get("metric")]
    usual = [name for name in ("accuracy", "rmse", "distortion") if name in metrics]
    return {name: metrics.get(name) for name in [*filter(None, chosen)] or usual}


def _listing(entry: dict[str, Any]) -> tuple[str, ...]:
    start = (f"{entry['name']}@{entry['version']}", "live" * entry["live"])
    if "error" in entry:
        return (*start, entry["error"])
    score = ", ".join(
        f"tuned on {name}" if value is None else f"{name} {value:.4g}"
        for name, value in entry["scores"].items()
    )
    return (*start, entry["learner"], entry["created"], f"{entry['rows']:,}", score)


@click.command(short_help="Make a version live.")
@click.argument("model", metavar="MODEL@N")
def promote(model: str) -> None:
    """Make version N of a model the live one. An earlier version rolls back."""
    if not re.search(r"@[0-9]+$", model):
        raise InputError(f"name the version to promote, as in {model}@2")
    version = store.resolve(model)
    for name in version.manifest["files"]:
        version.file(name)  # A damaged version must not go live.
    version.shelf.promote(version)
    console.print_rows([(f"{version} is live",)])
    note_caveats(version)


def note_caveats(version: store.Version) -> None:
    """Say who cannot use a version that has just gone live."""
    if not version.runs_on_phones:
        console.note(f"phones cannot run {version}: {version.manifest['onnx']['error']}")
    if version.needs_trust:
        console.note(version.needs_trust)
    if (learner := version.manifest["learner"]) not in ESTIMATORS:
        console.note(f"mapfit.load cannot open {version}: {learner} is not one of its estimators")


@click.command(short_help="Write a model as ONNX or for LIBSVM's tools.")
@click.argument("model")
@click.option(
    "--format",
    "kind",
    type=click.Choice(["onnx", "libsvm"]),
    default="onnx",
    help="By default, onnx.",
)
@click.option("--output", metavar="FILE", required=True, help="Where to write.")
def export(model: str, kind: str, output: str) -> None:
    """Write MODEL as an ONNX graph, or as a model file for svm-predict.

    For LIBSVM, a model that scales its input also gets FILE.range, for `svm-scale -r`.
    """
    version = store.resolve(model)
    target = files.output(output)
    if kind == "onnx":
        if not version.runs_on_phones:
            raise InputError(f"{version} has no ONNX graph: {version.manifest['onnx']['error']}")
        files.write(target, version.file(ONNX))
        for place, offset in version.manifest["onnx"]["subtract"]:
            console.note(
                f"subtract {offset!r} from column {place} of `numbers` before casting it to float32"
            )
        return
    from mapfit.models import libsvm_export

    loaded = version.load()
    text = libsvm_export.model_text(loaded)
    ranges = libsvm_export.range_text(loaded)
    files.write(target, text.encode())
    if ranges:
        files.write(f"{target}.range", ranges.encode())
        console.note(f"scale the input first: svm-scale -r {output}.range DATA")
    if (classes := version.manifest["classes"]) and classes != libsvm_export.labels(loaded):
        console.note(
            "svm-predict will give "
            + summary.listed([f"{n} for {name}" for n, name in enumerate(classes)])
        )
