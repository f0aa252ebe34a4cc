"""Models and scores, described for people."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mapfit.metrics import ALL_METRICS, METRICS

if TYPE_CHECKING:
    from mapfit.models.model import Model

Row = tuple[str, str]
MOST_LISTED = 12


def listed(names: Sequence[object]) -> str:
    more = f" and {len(names) - MOST_LISTED:,} more" if len(names) > MOST_LISTED else ""
    return ", ".join(map(str, names[:MOST_LISTED])) + more


def without_overflow(report: dict[str, Any]) -> dict[str, Any]:
    """The metrics with None for those that are not finite, which JSON cannot hold."""
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in report.items()
    }


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def repairs(counts: dict[str, int]) -> str:
    return (
        f"{counted(counts['imputed'], 'missing value')} imputed,"
        f" {counted(counts['unseen'], 'value')} unseen in training"
    )


def _left_out(counts: dict[str, Any], lacking: str) -> str:
    return f"; {counts['unlabelled']:,} with no {lacking} left out" if counts["unlabelled"] else ""


def describe(model: "Model") -> list[Row]:
    encoding = model.encoding
    schema = encoding.schema
    training = model.training
    parameters = ", ".join(
        f"{name}={value}" for name, value in model.parameters.items() if value is not None
    )
    rows = [("learner", f"{model.learner}({parameters})")]
    if schema.label:
        label = str(schema.label)
        if encoding.classes is not None:
            label += f", with classes {listed(encoding.classes.tolist())}"
        rows.append(("label", label))
    left_out = _left_out(training, "label or id" if schema.ids else "label")
    rows.append(("rows", f"{training['rows']:,}{left_out}"))
    preprocessing = f", scaled ({training['scale']})" if encoding.scaling.scale is not None else ""
    if training["imputed"]:
        preprocessing += f"; {counted(training['imputed'], 'missing value')} imputed with the mean"
    if numbers := [name for name in schema.numbers if name not in schema.dates]:
        rows.append(("numbers", listed(numbers) + preprocessing))
    if schema.date_features:
        rows.append(("dates", f"{listed(schema.date_features)}, as seconds"))
    if schema.categories:
        sizes = zip(schema.categories, map(len, encoding.categories), strict=True)
        rows.append(("one-hot", listed([f"{name} ({size:,})" for name, size in sizes])))
    for name, words in zip(schema.texts, encoding.vocabularies, strict=True):
        rows.append(("text", f"{name} ({words.mode}, {words.size:,})"))
    if encoding.steps:
        rows.append(("steps", ", ".join(type(step).__name__.lower() for step in encoding.steps)))
    rows.append(("features", f"{encoding.width:,}" + ("" if numbers else preprocessing)))
    if schema.weight:
        rows.append(("weight", schema.weight))
    if model.threshold is not None:
        rows.append(("threshold", f"{model.threshold:g}"))
    outcome = "converged" if training["converged"] else "DID NOT CONVERGE"
    effort = f"{counted(training['rounds'], 'round')} on {counted(training['shards'], 'shard')}"
    solver = f"{training['solver']}, " if "solver" in training else ""
    objective = f", objective {training['objective']:.9g}" if training["objective"] else ""
    rows.append(("fit", training.get("by") or f"{outcome}: {solver}{effort}{objective}"))
    if "chunks" in training:
        rows.append(("chunks", str(training["chunks"])))
    if "variances" in training:
        variances = (f"{name} {value:.4g}" for name, value in training["variances"].items())
        rows.append(("variances", ", ".join(variances)))
    if "gap" in training:
        counts = " > ".join(f"{step['support_vectors']:,}" for step in training["history"])
        final = f"final gap {training['gap']:.2g}; gamma {training['gamma']:.6g}"
        rows.append(("vectors", f"{counts}; {final}"))
    return rows


def scores(report: dict[str, Any], origin: str) -> list[Row]:
    left_out = _left_out(report, "label")
    rows = [("scored", f"{counted(report['rows'], 'row')} {origin}{left_out}")]
    baseline = report.get("baseline", {})
    guess = baseline.get("guess")
    for name, value in report.items():
        is_f1_again = name == "fbeta" and report["beta"] == 1
        if name in ALL_METRICS and value is not None and not is_f1_again:
            text = f"{value:.4f}" if name in (*METRICS["classify"], "r2") else f"{value:.6g}"
            if name in baseline:
                shown = f"{guess:.6g}" if isinstance(guess, float) else guess
                text += f"  (always guessing {shown} scores {baseline[name]:.4g})"
            rows.append((name, text))
    if "sizes" in report:
        rows.append(("clusters", listed([f"{size:,.0f}" for size in report["sizes"]])))
    if report["imputed"] or report["unseen"]:
        rows.append(("values", repairs(report)))
    if report["unseen_labels"]:
        unknown = counted(report["unseen_labels"], "row")
        rows.append(("labels", f"{unknown} of unknown classes, counted as wrong"))
    return rows
