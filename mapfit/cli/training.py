"""The commands that start from data: train and shard, and the job scripts that submit them."""

import dataclasses
import importlib.metadata
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import mapfit
from mapfit import store
from mapfit.cli import console, options, summary
from mapfit.core.errors import InputError, quote
from mapfit.learners.catalogue import LEARNERS, estimator_class
from mapfit.metrics import HIGHER_IS_BETTER, LOWER_IS_BETTER

if TYPE_CHECKING:
    from mapfit.learners.base import Estimator
    from mapfit.models.model import Model

NOT_PROMOTED = 3


@click.command(short_help="Fit a model and publish it.")
@click.argument("learner", type=click.Choice(list(LEARNERS)))
@options.data
@click.option(
    "--model",
    metavar="URI",
    required=True,
    help="DIR/NAME: publish the next version of NAME there.",
)
@click.option(
    "-p",
    "--param",
    metavar="NAME=VALUE",
    multiple=True,
    help="A parameter of the estimator, such as C=10.",
)
@options.label
@options.choice_of_columns
@options.weight
@options.categorical
@click.option(
    "--scale",
    type=click.Choice(["none", "standard", "minmax", "maxabs"]),
    help="How to scale numbers.",
)
@options.file_format
@click.option("--test", metavar="DATA", help="Score the model on this data.")
@click.option(
    "--holdout",
    type=float,
    metavar="SHARE",
    help="Score the model on this share of the rows, left out of training.",
)
@click.option(
    "--split-by",
    metavar="COL",
    help="Hold out the rows with the latest values of COL, not random ones.",
)
@click.option(
    "--seed", type=click.IntRange(0), default=0, metavar="N", help="The seed of a random hold-out."
)
@click.option(
    "--threshold",
    type=float,
    metavar="P",
    help="Predict the second class when its probability is above P.",
)
@click.option(
    "--promote-if-better",
    type=click.Choice(sorted(HIGHER_IS_BETTER | LOWER_IS_BETTER)),
    metavar="METRIC",
    help="Go live only on beating the live model; otherwise exit with status 3.",
)
@options.running
@options.as_json
def train(learner: str, data: tuple[str, ...], **given: Any) -> int:
    """Fit a model to DATA, and publish it as a new live version.

    DATA is any number of files, folders, globs or URIs: LIBSVM text, CSV, TSV, Parquet or Arrow.
    """
    from mapfit.learners import scoring

    began = time.perf_counter()
    estimator = _estimator(
        learner, given["param"], click.get_current_context().meta.get("params", {}), given["shards"]
    )
    _check_scoring(learner, given)
    shelf = store.Shelf(given["model"])
    shelf.check_writable()
    rows, test, origin = options.dataset(data, given), None, f"of {given['test']}"
    if given["test"]:
        test = options.dataset([given["test"]], given)
        test.open()
    elif given["holdout"] is not None:
        rows, test = rows.split(given["holdout"], given["split_by"], given["seed"])
        origin = (
            f"held out, the latest by {given['split_by']}"
            if given["split_by"]
            else "held out at random"
        )

    with options.connected(given) as session:
        model = _with_threshold(
            estimator.set_params(engine=session).fit(rows).model_, given["threshold"]
        )
        gate = None
        if test:

            def score(candidate: "Model") -> dict[str, Any]:
                return scoring.evaluate(session, candidate, test, given["shards"])

            model = dataclasses.replace(model, metrics=score(model) | {"origin": origin})
            gate = _gate(given["promote_if_better"], model, score)
        version, objection = shelf.publish(model, gate)

    seconds = time.perf_counter() - began
    if given["as_json"]:
        outcome = {
            "model": str(version),
            "live": objection is None,
            **model.training,
            "seconds": round(seconds, 3),
        }
        console.print_json(outcome | ({"test": model.metrics} if test else {}))
    else:
        state = "live" if objection is None else "stored, not live"
        scored = (
            summary.scores(model.metrics, origin)
            if test
            else [("scored", "no rows: see --holdout and --test")]
        )
        console.print_rows(
            [("model", f"{version}, {state} ({seconds:.1f} s)"), *summary.describe(model), *scored]
        )
    if objection:
        console.note(f"{version} is stored but not live: {objection}")
    elif not version.runs_on_phones:
        console.note(f"phones cannot run {version}: {version.manifest['onnx']['error']}")
    is_superseded = (live := shelf.live()) is not None and live.number > version.number
    return NOT_PROMOTED if objection and not is_superseded else 0


def _estimator(
    learner: str, flags: tuple[str, ...], from_file: dict[str, Any], shards: int | None
) -> "Estimator":
    estimator = estimator_class(LEARNERS[learner])()
    if bare := [flag for flag in flags if "=" not in flag]:
        raise InputError(f"-p takes NAME=VALUE, not {quote(bare[0])}")
    parameters = from_file | dict(flag.split("=", 1) for flag in flags)
    known = sorted(estimator.get_params().keys() - {"engine"})
    if unknown := parameters.keys() - known:
        remedy = (
            ". For a penalty, use the ridge learner"
            if learner == "linear" and "alpha" in unknown
            else ""
        )
        raise InputError(
            f"{learner} has no parameter {quote(min(unknown))}. It has {', '.join(known)}{remedy}"
        )
    estimator.set_params(
        **{name: _value(text) for name, text in parameters.items()}
        | ({"n_shards": shards} if shards else {})
    )
    estimator.check_parameters()
    return estimator


def _value(text: Any) -> Any:
    """A parameter as typed: a number, true, false, none, a word, or a map such as {spam: 5}."""
    if isinstance(text, str) and text.startswith("{"):
        import yaml

        with suppress(yaml.YAMLError):
            text = yaml.load(text, yaml.BaseLoader)
    if isinstance(text, dict):
        return {key: _value(item) for key, item in text.items()}
    for number in (int, float):
        with suppress(ValueError, TypeError):
            return number(text)
    return {"true": True, "false": False, "none": None, "null": None}.get(str(text).lower(), text)


def _check_scoring(learner: str, given: options.Options) -> None:
    metric, has_holdout = given["promote_if_better"], given["holdout"] is not None
    if given["test"] and has_holdout:
        raise InputError("give either --test or --holdout, not both")
    if given["split_by"] and not has_holdout:
        raise InputError("--split-by needs --holdout")
    if metric and not (given["test"] or has_holdout):
        raise InputError("--promote-if-better needs rows to compare on: give --holdout or --test")
    is_regression = learner in ("linear", "ridge")
    if metric and (
        (metric in ("rmse", "mae", "r2")) != is_regression
        or (metric, learner) == ("log_loss", "svc")
    ):
        raise InputError(f"{learner} is not scored by {metric}")
    if given["threshold"] is not None and (learner != "logistic" or not 0 < given["threshold"] < 1):
        raise InputError(
            "--threshold takes a probability between 0 and 1, and needs the logistic learner"
        )


def _with_threshold(model: "Model", threshold: float | None) -> "Model":
    if (
        threshold is not None
        and model.encoding.classes is not None
        and len(model.encoding.classes) != 2
    ):
        raise InputError(
            f"--threshold needs two classes, and the label has {len(model.encoding.classes)}"
        )
    return dataclasses.replace(model, threshold=threshold)


def _gate(
    metric: str | None, model: "Model", score: Callable[["Model"], dict[str, Any]]
) -> Callable[[store.Version], str | None] | None:
    if metric is None:
        return None
    if (new := model.metrics.get(metric)) is None:
        raise InputError(
            f"{metric} is not defined for these labels, so it cannot decide what goes live"
        )

    def gate(live: store.Version) -> str | None:
        try:
            old = score(live.load()).get(metric)
        except InputError as error:
            return f"{live} cannot be scored on the same rows: {error}"
        if old is None:
            return f"{live} has no {metric} to compare with"
        # Two fits of one problem differ by rounding, which is not an improvement.
        gain = (new - old if metric in HIGHER_IS_BETTER else old - new) - 1e-9 * abs(old)
        return None if gain > 0 else f"its {metric} of {new:.6g} does not beat {old:.6g} of {live}"

    return gate


@click.command(short_help="Shuffle data into files that need no parsing.")
@options.data
@click.option("--output", metavar="DIR", required=True, help="A new or empty folder.")
@click.option(
    "--seed", type=click.IntRange(0), default=0, metavar="N", help="The seed of the shuffle."
)
@options.choice_of_columns
@options.categorical
@options.file_format
@options.running
def shard(data: tuple[str, ...], **given: Any) -> None:
    """Shuffle DATA, and write it as Arrow files that later jobs read without parsing."""
    from mapfit.learners.shuffle import write_shuffled

    with options.connected(given) as session:
        rows, count = write_shuffled(
            session, options.dataset(data, given), given["output"], given["shards"], given["seed"]
        )
    console.print_rows(
        [
            (
                f"{summary.counted(rows, 'row')} in {summary.counted(count, 'file')}:"
                f" {given['output']}",
            )
        ]
    )


@click.command(short_help="Copy the scripts for spark-submit and mrjob.")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def jobs(folder: Path) -> None:
    """Copy the scripts for spark-submit and mrjob to FOLDER/jobs, and example settings to
    FOLDER/conf."""
    installed = [
        Path(str(file.locate()))
        for file in importlib.metadata.files("mapfit") or ()
        if "share" in file.parts
    ]
    checkout = Path(mapfit.__file__).parents[1]
    originals = installed or [
        file for part in ("jobs", "conf") for file in (checkout / part).iterdir()
    ]
    copies = {
        folder / file.parent.name / file.name: file.read_bytes()
        for file in originals
        if file.is_file() and file.suffix != ".pyc"
    }
    if changed := [
        copy for copy, content in copies.items() if copy.exists() and copy.read_bytes() != content
    ]:
        raise InputError(f"{changed[0]} exists with other content, and nothing is overwritten")
    for copy, content in sorted(copies.items()):
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)
        console.print_rows([(copy,)])
