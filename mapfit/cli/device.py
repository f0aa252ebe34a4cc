"""`mapfit device`: lend this machine's processor to a service."""

import platform
from typing import TYPE_CHECKING, Any

import click

from mapfit.cli import console, options, summary
from mapfit.cli.serve import FILE, require_extra
from mapfit.core.errors import InputError
from mapfit.metrics import ALL_METRICS

if TYPE_CHECKING:
    from mapfit.service.client import Client

_SETTINGS = "hidden", "activation", "optimiser", "learning_rate", "alpha", "epochs", "batch", "seed"
_RECIPE = ("columns", "scale", "step", "sampling", "vocabulary")


@click.command(short_help="Train for a service, as a phone does.")
@click.argument("url")
@click.option("--token", envvar="MAPFIT_TOKEN", show_envvar=True, help="Unless URL holds one.")
@click.option("--ca", type=FILE, help="A certificate to trust.")
@click.option("--name", help="What to call this device. By default, its host name.")
@click.option("--training", type=int, metavar="N", help="Join only this training.")
@click.option("--dataset", metavar="NAME", help="Train a model on a slice of this data set.")
@click.option("--rows", type=int, metavar="N", help="The slice's size. By default, 10000.")
@click.option("--slice-seed", type=int, metavar="N", help="Which rows. By default, new ones.")
@click.option("--columns", type=options.NameList(), help="Use only these columns.")
@click.option("--scale", help="none, standard, minmax or maxabs.")
@click.option("--step", multiple=True, metavar="NAME[:K=V,...]", help="As for train.")
@click.option("--vocabulary", type=int, metavar="N", help="Words. By default, 1000.")
@click.option("--sampling", help="uniform (the default) or balanced.")
@click.option("--hidden", type=options.NameList(), metavar="N,M", help="Layers. By default, 32.")
@click.option("--activation", help="relu (the default), tanh or logistic.")
@click.option("--optimiser", help="adam (the default), momentum or sgd.")
@click.option("--learning-rate", type=float, help="By default, 0.01.")
@click.option("--alpha", type=float, help="The L2 penalty. By default, 0.0001.")
@click.option("--epochs", type=int, help="By default, 10.")
@click.option("--batch", type=int, help="By default, 64.")
@click.option("--seed", type=int, help="For the first weights. By default, 0.")
@click.option("--no-upload", is_flag=True, help="Only score the model.")
@click.option("--quiet", is_flag=True, help="Show no progress.")
@options.as_json
def device(url: str, **args: Any) -> None:
    """Take part in the training rounds that are running at URL, until they end.

    With --dataset, train a model on a slice instead, score it, and upload it.
    """
    require_extra()
    from mapfit.service.client import Client

    chosen = {
        name: args[name]
        for name in (*_SETTINGS, *_RECIPE, "rows", "slice_seed", "no_upload")
        if args[name] not in (None, ()) and args[name] is not False
    }
    if args["dataset"] and args["training"]:
        raise InputError("give either --dataset or --training, not both")
    if chosen and not args["dataset"]:
        raise InputError(f"--{min(chosen).replace('_', '-')} needs --dataset: rounds set their own")
    name = args["name"] or platform.node() or "device"
    with Client(url, args["token"], args["ca"]) as client, console.progress(args["quiet"]):
        if args["dataset"]:
            _train(client, args, chosen, name)
        else:
            _join(client, args, name)


def _train(client: "Client", args: options.Options, chosen: options.Options, name: str) -> None:
    from pydantic import ValidationError

    from mapfit.service import device
    from mapfit.service.messages import Settings

    try:
        settings = Settings(**{key: chosen[key] for key in _SETTINGS if key in chosen})
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"--{str(first['loc'][0]).replace('_', '-')}: {first['msg']}") from None
    recipe = {key: chosen[key] for key in _RECIPE if key in chosen}
    data_slice = client.slice(
        args["dataset"], chosen.get("rows", 10_000), seed=args["slice_seed"], **recipe
    )
    for warning in data_slice[1]["warnings"]:
        console.note(f"warning: {warning}")
    upload, metrics = device.train(data_slice, settings, name)
    stored = {} if args["no_upload"] else client.post("/model/save-model", **upload)
    if args["as_json"]:
        console.print_json({"rows": upload["rows"], "test": metrics, "stored": stored or None})
        return
    reports = {"of the slice": metrics} | ({"held out": stored["metrics"]} if stored else {})
    scored = [f"{summary.counted(report['rows'], 'row')} {key}" for key, report in reports.items()]
    rows = [
        ("model", f"{stored['name']}@{stored['version']}" if stored else "not uploaded"),
        ("trained", f"on {summary.counted(upload['rows'], 'row')}"),
        ("scored", *scored),
    ]
    for metric in ALL_METRICS:
        values = [report.get(metric) for report in reports.values()]
        if None not in values:
            rows.append((metric, *(f"{value:.4f}" for value in values)))
    console.print_rows(rows)


def _join(client: "Client", args: options.Options, name: str) -> None:
    from mapfit.service import device

    trainings = client.get("/round/list")
    running = [entry["training"] for entry in trainings if entry["state"] == "running"]
    numbers = [args["training"]] if args["training"] else sorted(running)
    if not numbers:
        raise InputError("no training is running: start one, or train alone with --dataset")
    verdicts = []
    for number in numbers:
        for verdict in device.join(client, number, name):
            verdicts.append(verdict | {"training": number})
            if not args["as_json"]:
                loss = f"held-out loss {verdict['loss']:.5g}" if verdict["loss"] else ""
                where = f"training {number}, round {verdict['round']}"
                console.print_rows([(where, verdict["state"], loss, verdict.get("reason") or "")])
    if args["as_json"]:
        console.print_json({"results": verdicts})
