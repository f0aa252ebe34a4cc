"""The command that trains: fit, score, publish."""

import dataclasses
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from mapfit import store
from mapfit.cli import console, options, summary
from mapfit.core.errors import InputError
from mapfit.learners import spelling
from mapfit.learners.catalogue import LEARNERS, model_of
from mapfit.metrics import ALL_METRICS, LOWER_IS_BETTER, METRICS

if TYPE_CHECKING:
    from mapfit.data.dataset import Dataset
    from mapfit.learners.base import Estimator
    from mapfit.models.model import Model

NOT_PROMOTED = 3

training_options = options.together(
    click.argument("learner", type=click.Choice(list(LEARNERS)), metavar="LEARNER"),
    options.data,
    click.option(
        "--model",
        metavar="URI",
        required=True,
        help="DIR/NAME: publish the next version of NAME there.",
    ),
    click.option(
        "-p",
        "--param",
        metavar="NAME=VALUE",
        multiple=True,
        help="A parameter of the estimator, such as C=10.",
    ),
    options.label,
    options.choice_of_columns,
    options.weight,
    options.categorical,
    click.option("--text", type=options.NameList(), help="Read these columns as free text."),
    click.option(
        "--text-mode", type=click.Choice(["tfidf", "counts", "hashing"]), help="By default, tfidf."
    ),
    click.option(
        "--vocabulary",
        type=int,
        metavar="N",
        help="The most words, or hash buckets, of a text column.",
    ),
    click.option(
        "--scale",
        type=click.Choice(["none", "standard", "minmax", "maxabs"]),
        help="How to scale numbers.",
    ),
    click.option(
        "--step",
        metavar="NAME[:K=V,...]",
        multiple=True,
        help="A fitted step before the learner, such as bins:n_bins=8.",
    ),
    options.file_format,
    click.option("--test", metavar="DATA", help="Score the model on this data."),
    click.option(
        "--holdout",
        type=float,
        metavar="SHARE",
        help="Score the model on this share of the rows, left out of training.",
    ),
    click.option(
        "--split-by",
        metavar="COL",
        help="Hold out the rows with the latest values of COL, not random ones.",
    ),
    options.seed,
    click.option(
        "--threshold",
        type=float,
        metavar="P",
        help="Predict the second class when its probability is above P.",
    ),
    options.beta,
    click.option(
        "--promote-if-better",
        type=click.Choice(ALL_METRICS),
        metavar="METRIC",
        help="Go live only on beating the live model; otherwise exit with status 3.",
    ),
    options.running,
    options.as_json,
)


@click.command(
    short_help="Fit a model and publish it.", epilog=f"LEARNER is {', '.join(LEARNERS)}."
)
@training_options
def train(**given: Any) -> int:
    """Fit a model to DATA, and publish it as a new live version.

    DATA is any number of files, folders, globs or URIs: LIBSVM text, CSV, TSV, Parquet or Arrow.
    """
    return run(given, lambda estimator, rows: (model_of(estimator.fit(rows)), {}))


def run(
    given: options.Options, fit: Callable[[Any, "Dataset"], tuple["Model", dict[str, Any]]]
) -> int:
    """`fit` takes the estimator or pipeline. It gives the model, and more entries for --json."""
    from mapfit.learners import scoring

    began = time.perf_counter()
    parameters = click.get_current_context().meta.get("params", {}) | spelling.assignments(
        given["param"], "-p"
    )
    learner = spelling.made(given["learner"], LEARNERS[given["learner"]], parameters)
    stages = [*map(spelling.step, given["step"]), learner]
    _check_scoring(learner, given)
    shelf = store.Shelf(given["model"])
    shelf.check_writable()
    rows, test, origin = _sides(given)

    with options.connected(given) as session:

        def score(candidate: "Model") -> dict[str, Any]:
            assert test is not None
            return scoring.report(
                candidate,
                scoring.evaluation(session, candidate, test, given["shards"]),
                given["beta"],
            )

        for stage in stages:
            stage.set_params(engine=session, n_shards=given["shards"] or stage.n_shards)
        model, more = fit(_chained(stages), rows)
        model = _with_threshold(model, given["threshold"])
        if test:
            model = dataclasses.replace(model, metrics=score(model) | {"origin": origin})
        version, objection = shelf.publish(model, _gate(given["promote_if_better"], model, score))

    seconds = time.perf_counter() - began
    if given["as_json"]:
        outcome = {"model": str(version), "live": objection is None, **model.training, **more}
        console.print_json(
            outcome | {"seconds": round(seconds, 3)} | ({"test": model.metrics} if test else {})
        )
    else:
        state = f"{version}, {'stored, not live' if objection else 'live'} ({seconds:.1f} s)"
        unscored = [("scored", "no rows: see --holdout and --test")]
        scored = summary.scores(model.metrics, origin) if test else unscored
        console.print_rows([("model", state), *summary.describe(model), *scored])
    if objection:
        console.note(f"{version} is stored but not live: {objection}")
    elif not version.runs_on_phones:
        console.note(f"phones cannot run {version}: {version.manifest['onnx']['error']}")
    is_superseded = (live := shelf.live()) is not None and live.number > version.number
    return NOT_PROMOTED if objection and not is_superseded else 0


def _chained(stages: list["Estimator"]) -> Any:
    if len(stages) == 1:
        return stages[0]
    from sklearn.pipeline import make_pipeline

    return make_pipeline(*stages)


def _sides(given: options.Options) -> tuple["Dataset", "Dataset | None", str]:
    """The rows to train on, those to score on, and words for where the latter came from."""
    rows, by = options.dataset(given["data"], given), given["split_by"]
    if given["holdout"] is not None:
        origin = f"held out, the latest by {by}" if by else "held out at random"
        return *rows.split(given["holdout"], by, given["seed"]), origin
    test = options.dataset([given["test"]], given) if given["test"] else None
    if test:
        test.open()  # A wrong name should not cost a fit.
    return rows, test, f"of {given['test']}"


def check_metric(learner: "Estimator", metric: str) -> None:
    if metric not in METRICS[learner._task] or (
        metric == "log_loss" and not hasattr(learner, "predict_proba")
    ):
        raise InputError(f"this {type(learner).__name__} is not scored by {metric}")


def _check_scoring(learner: "Estimator", given: options.Options) -> None:
    has_holdout, threshold = given["holdout"] is not None, given["threshold"]
    if given["test"] and has_holdout:
        raise InputError("give either --test or --holdout, not both")
    if given["split_by"] and not has_holdout:
        raise InputError("--split-by needs --holdout")
    if metric := given["promote_if_better"]:
        check_metric(learner, metric)
        if not (given["test"] or has_holdout):
            raise InputError(
                "--promote-if-better needs rows to compare on: give --holdout or --test"
            )
    if threshold is not None and not (hasattr(learner, "predict_proba") and 0 < threshold < 1):
        raise InputError(
            "--threshold takes a number between 0 and 1, and needs a learner with probabilities,"
            " such as logistic, or svc with -p probability=true"
        )


def _with_threshold(model: "Model", threshold: float | None) -> "Model":
    classes = model.encoding.classes
    if threshold is not None and classes is not None and len(classes) != 2:
        raise InputError(f"--threshold needs two classes, and the label has {len(classes)}")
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
        gain = (old - new if metric in LOWER_IS_BETTER else new - old) - 1e-9 * abs(old)
        return None if gain > 0 else f"its {metric} of {new:.6g} does not beat {old:.6g} of {live}"

    return gate
