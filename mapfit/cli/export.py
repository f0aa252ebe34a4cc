"""`mapfit export`: write a model as ONNX, or for LIBSVM's tools."""

import click

from mapfit import store
from mapfit.cli import console, summary
from mapfit.core import files
from mapfit.core.errors import InputError
from mapfit.core.manifest import ONNX

FORMATS = click.Choice(["onnx", "libsvm"])


@click.command(short_help="Write a model as ONNX or for LIBSVM's tools.")
@click.argument("model")
@click.option("--format", "kind", type=FORMATS, default="onnx", help="By default, onnx.")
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
        pairs = [f"{number} for {name}" for number, name in enumerate(classes)]
        console.note(f"svm-predict will give {summary.listed(pairs)}")
