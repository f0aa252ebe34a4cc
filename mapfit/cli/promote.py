"""`mapfit promote`: make a version live."""

import re

import click

from mapfit import store
from mapfit.cli import console
from mapfit.core.errors import InputError
from mapfit.learners.registry import ESTIMATORS


@click.command(short_help="Make a version live.")
@click.argument("model", metavar="MODEL@N")
def promote(model: str) -> None:
    """Make version N of a model the live one. An earlier version rolls back."""
    if not re.search(r"@[0-9]+$", model):
        raise InputError(f"name the version to promote, as in {model}@2")
    version = store.resolve(model)
    for name in version.manifest["files"]:
        version.file(name)  # A damaged version must not go live.
    version.stored_model.promote(version)
    console.print_line(f"{version} is live")
    note_caveats(version)


def note_caveats(version: store.Version) -> None:
    """Warn if phones, or `mapfit.load`, cannot use a version that has just gone live."""
    if not version.runs_on_phones:
        console.note(f"phones cannot run {version}: {version.manifest['onnx']['error']}")
    if version.needs_trust:
        console.note(version.needs_trust)
    if (learner := version.manifest["learner"]) not in ESTIMATORS:
        console.note(f"mapfit.load cannot open {version}: {learner} is not one of its estimators")
