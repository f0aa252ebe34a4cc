"""`mapfit train`: fit, score and publish. `mapfit tune` shares its options and its steps."""

import dataclasses
import functools
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import click

from mapfit import store
from mapfit.cli import console, options, summary
from mapfit.cli.promote import note_caveats
from mapfit.core import interrupts
from mapfit.core.errors import InputError, MapfitError
from mapfit.learners import parameter_parsing
from mapfit.learners.persistence import model_of
from mapfit.learners.registry import LEARNERS
from mapfit.metrics import ALL_METRICS, METRICS

if TYPE_CHECKING:
    from mapfit.data.dataset import Dataset
    from mapfit.engines import Session
    from mapfit.learners.base import Estimator
    from mapfit.models.model import Model

Fitted = tuple["Model", dict[str, Any]]
"""A model, and more entries for --json."""
NOT_PROMOTED = 3
AFTER_THE_FIT = {
    *("model", "test", "threshold", "promote_if_better", "min_gain"),
    *("as_json", "quiet", "cache_mb", "checkpoint_seconds"),
}
"""The options that cannot change a fit. Its checkpoint is reused even if they change."""

log = logging.getLogger("mapfit")

training_options = options.group(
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
    click.option(
        "--min-gain",
        type=click.FloatRange(0),
        metavar="X",
        help="Go live only on beating the live model's METRIC by at least X.",
    ),
    options.running,
    options.as_json,
)


@click.command(
    short_help="Fit a model and publish it.", epilog=f"LEARNER is {', '.join(LEARNERS)}."
)
@training_options
def train(**args: Any) -> int:
    """Fit a model to DATA, and publish it as a new live version.

    DATA is any number of files, folders, globs or URIs: LIBSVM text, CSV, TSV, Parquet or Arrow.
    """
    return run(args, lambda estimator, rows: (model_of(estimator.fit(rows)), {}))


def run(args: options.Options, fit: Callable[[Any, "Dataset"], Fitted]) -> int:
    """Fit, score and publish, as `train` and `tune` both do. Returns the exit status.

    `fit` takes the estimator or pipeline, and the training rows.
    """
    began = time.perf_counter()
    in_job_file = click.get_current_context().meta.get("params", {})
    parameters = in_job_file | parameter_parsing.assignments(args["param"], "-p")
    name = args["learner"]
    learner = parameter_parsing.parse_estimator(name, LEARNERS[name], parameters)
    stages = [*map(parameter_parsing.parse_step, args["step"]), learner]
    _check_scoring(learner, args)
    stored_model = store.StoredModel(args["model"])
    stored_model.check_writable()
    rows, test, origin = _train_and_test(args)

    with options.connected(args) as session:
        from mapfit.cli.gate import Gate
        from mapfit.driver import comparison, scoring

        gate = Gate(session, test, args) if test and args["promote_if_better"] else None
        for stage in stages:
            stage.set_params(engine=session, n_shards=args["shards"] or stage.n_shards)

        def fit_and_record() -> Fitted:
            session.scans = {}
            model, more = fit(_as_pipeline(stages), rows)
            return comparison.with_provenance(session, model, rows, args["shards"]), more

        if gate and (live := _live(stored_model)):
            gate.check(live)
        job = ({key: args[key] for key in sorted(args.keys() - AFTER_THE_FIT)}, parameters)
        with _checkpointed(session, repr((job, rows.sources)), fit_and_record) as (model, more):
            with interrupts.guarded():
                model = _with_threshold(model, args["threshold"])
                if test:
                    total = scoring.evaluation(session, model, test, args["shards"])
                    metrics = summary.without_overflow(
                        scoring.report(model, total, args["beta"])
                    ) | {"origin": origin}
                    model = dataclasses.replace(model, metrics=metrics)
                if gate:
                    model = gate.judged(model, _live(stored_model))
            version, objection = stored_model.publish(
                model, functools.partial(gate.objection, model) if gate else None
            )

    is_superseded = (live := _live(stored_model)) is not None and live.number > version.number
    seconds = time.perf_counter() - began
    if args["as_json"]:
        outcome = {"model": str(version), "live": objection is None, **model.training, **more}
        console.print_json(
            outcome | {"seconds": round(seconds, 3)} | ({"test": model.metrics} if test else {})
        )
    else:
        state = f"{version}, {'stored, not live' if objection else 'live'} ({seconds:.1f} s)"
        console.print_rows([("model", state), *summary.describe(model), *_scores(model)])
    if objection:
        console.note(f"{version} is stored but not live: {objection}")
    else:
        note_caveats(version)
    return NOT_PROMOTED if objection and not is_superseded else 0


def _live(stored_model: store.StoredModel) -> store.Version | None:
    with store.opening_live():
        return stored_model.live()


@contextmanager
def _checkpointed(session: "Session", identity: str, fit: Callable[[], Fitted]) -> Iterator[Fitted]:
    """The result of `fit`, which is kept as a checkpoint until the block has succeeded."""
    from mapfit.driver.checkpoint import Checkpoint
    from mapfit.models.format import Model  # This module registers every kind of predictor.

    checkpoint = Checkpoint(session, identity.encode(), content=lambda: "")
    if state := checkpoint.load():
        log.warning("resuming from a checkpoint of the finished fit")
    else:
        with interrupts.guarded():
            model, more = fit()
        state = [vars(model), more]
        checkpoint.offer(state)
    try:
        yield Model(**state[0]), state[1]
    except InputError:
        raise
    except (OSError, MapfitError) as error:
        with suppress(OSError, TypeError, InputError):
            checkpoint.save(state)
            raise MapfitError(f"{error}. The fit is kept: run the command again") from error
        raise
    checkpoint.remove()


def _scores(model: "Model") -> list[summary.Row]:
    if not model.metrics:
        return [("scored", "no rows: see --holdout and --test")]
    rows = summary.scores(model.metrics, model.metrics["origin"])
    if "rows" in (gate := model.metrics.get("gate", {})):
        scores = f"{gate['metric']} {gate['score']:.6g} against {gate['live_score']:.6g}"
        unseen = f"{summary.counted(gate['rows'], 'row')} that neither trained on"
        rows.append(("compared", f"{scores} of version {gate['live_version']}, on {unseen}"))
    return rows


def _as_pipeline(stages: list["Estimator"]) -> Any:
    if len(stages) == 1:
        return stages[0]
    from sklearn.pipeline import make_pipeline

    return make_pipeline(*stages)


def _train_and_test(args: options.Options) -> tuple["Dataset", "Dataset | None", str]:
    """The rows to train on, those to score on, and a description of the latter."""
    # The files are listed once, so that every round sees the same ones while their folder grows.
    rows = options.dataset(args["data"], args).opened()
    if args["holdout"] is not None:
        by = args["split_by"]
        origin = f"held out, the latest by {by}" if by else "held out at random"
        return *rows.split(args["holdout"], by, args["seed"]), origin
    if not args["test"]:
        return rows, None, ""
    test = options.dataset([args["test"]], args)
    sources = test.open(expected=[name for name, _ in rows.sources[0].columns])
    return rows, dataclasses.replace(test, sources=tuple(sources)), f"of {args['test']}"


def check_metric(learner: "Estimator", metric: str) -> None:
    lacks_proba = metric == "log_loss" and not hasattr(learner, "predict_proba")
    if metric not in METRICS[learner._task] or lacks_proba:
        raise InputError(f"this {type(learner).__name__} is not scored by {metric}")


def _check_scoring(learner: "Estimator", args: options.Options) -> None:
    has_holdout = args["holdout"] is not None
    threshold = args["threshold"]
    if args["test"] and has_holdout:
        raise InputError("give either --test or --holdout, not both")
    if args["split_by"] and not has_holdout:
        raise InputError("--split-by needs --holdout")
    if metric := args["promote_if_better"]:
        check_metric(learner, metric)
        if not (args["test"] or has_holdout):
            raise InputError(
                "--promote-if-better needs rows to compare on: give --holdout or --test"
            )
    if args["min_gain"] is not None and not (metric and math.isfinite(args["min_gain"])):
        raise InputError("--min-gain takes a finite number, and needs --promote-if-better")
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
