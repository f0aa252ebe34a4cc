"""`mapfit models`: list the models and versions in a store."""

from typing import Any

import click

from mapfit import store
from mapfit.cli import console, options
from mapfit.core.errors import InputError


@click.command(short_help="List a store's models and versions.")
@click.argument("location", metavar="STORE")
@options.as_json
def models(location: str, as_json: bool) -> None:
    """List the versions of each model in STORE, the folder that holds them."""
    entries = []
    for stored_model in store.stored_models(location):
        live = stored_model.live()
        for version in stored_model.versions():
            entry = {
                "name": stored_model.uri.rpartition("/")[2],
                "version": version.number,
                "live": version == live,
            }
            try:
                manifest = version.manifest
                entry |= {key: manifest[key] for key in ("learner", "created", "metrics")}
                entry |= {"rows": manifest["training"]["rows"], "scores": _main_scores(manifest)}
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


def _main_scores(manifest: dict[str, Any]) -> dict[str, float | None]:
    """The test scores that the version was gated and tuned on, or else its task's usual one."""
    metrics = manifest["metrics"]
    chosen = [metrics.get("gate", {}).get("metric"), manifest["training"].get("metric")]
    usual = [name for name in ("accuracy", "rmse", "distortion") if name in metrics]
    return {name: metrics.get(name) for name in [*filter(None, chosen)] or usual}


def _listing(entry: dict[str, Any]) -> tuple[str, ...]:
    start = (f"{entry['name']}@{entry['version']}", "live" if entry["live"] else "")
    if "error" in entry:
        return (*start, entry["error"])
    score = ", ".join(
        f"tuned on {name}" if value is None else f"{name} {value:.4g}"
        for name, value in entry["scores"].items()
    )
    return (*start, entry["learner"], entry["created"], f"{entry['rows']:,}", score)
