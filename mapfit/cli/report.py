"""One self-contained HTML page about a model and its scores."""

import base64
import html
import io
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from mapfit.cli import summary
from mapfit.cli.console import printable
from mapfit.mappers.scoring import Evaluation
from mapfit.models.linear import Linear
from mapfit.models.model import Model

MOST_SHOWN = 20
MOST_POINTS = 1_000
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 68rem; margin: 2rem auto; padding: 0 1rem;
       color: #1c2330 }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums }
td { padding: .2rem 1.2rem .2rem 0; border-bottom: 1px solid #e3e6ec; vertical-align: top }
td:first-child, .headed tr:first-child { color: #5b6577 }
img { width: 33rem; max-width: 100% }
"""
DRAWING: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def page(name: str, model: Model, total: Evaluation, report: dict[str, Any], origin: str) -> str:
    classes = [list(entry.values()) for entry in report.get("per_class", ())]
    header = [key.replace("_", " ") for key in report["per_class"][0]] if classes else []
    title = html.escape(name)
    return "\n".join(
        [
            f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>',
            '<meta name="viewport" content="width=device-width">',
            f"<style>{STYLE}</style><h1>{title}</h1>",
            _table(summary.scores(report, origin)),
            *(_image(caption, draw) for caption, draw in _plots(model, total, report)),
            "<h2>Classes</h2>" + _table([header, *classes], "headed") if classes else "",
            "<h2>Model</h2>" + _table(summary.describe(model)),
            "</html>\n",
        ]
    )


def _table(rows: Sequence[Sequence[Any]], kind: str = "") -> str:
    def cell(value: Any) -> str:
        text = f"{value:,.4f}".removesuffix(".0000") if isinstance(value, float) else str(value)
        return f"<td>{html.escape(text)}</td>"

    body = "".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in rows)
    return f'<table class="{kind}">{body}</table>'


def _image(caption: str, draw: Callable[[Any], object]) -> str:
    svg = io.BytesIO()
    with matplotlib.rc_context(DRAWING):
        figure = Figure((6, 4.4), layout="constrained")
        draw(figure.add_subplot(title=caption))
        figure.savefig(svg, format="svg")
    encoded = base64.b64encode(svg.getvalue()).decode()
    return f'<img alt="{caption}" src="data:image/svg+xml;base64,{encoded}">'


def _plots(
    model: Model, total: Evaluation, report: dict[str, Any]
) -> Iterator[tuple[str, Callable[[Any], object]]]:
    if len(history := model.training.get("history", ())) > 1:
        yield "Convergence", partial(_convergence, history)
    if total.confusion:
        classes = [entry["class"] for entry in report["per_class"]]
        yield "Confusion matrix", partial(_confusion, total.confusion.counts[:-1], classes)
    if total.ranking and report["auc"] is not None:
        yield "ROC", partial(_roc, total.ranking.curve())
    if total.residuals:
        yield "Residuals", partial(_residuals, total.residuals.values)
    if "sizes" in report:
        yield "Cluster sizes", lambda axes: axes.bar(range(len(report["sizes"])), report["sizes"])
    if isinstance(model.predictor, Linear):
        names = model.encoding.feature_names
        yield "Largest coefficients", partial(_coefficients, model.predictor, names)


def _convergence(history: list[Any], axes: Any) -> None:
    if isinstance(history[0], dict):  # An SVM's cascade.
        history = [step["support_vectors"] for step in history]
        axes.set(xlabel="round", ylabel="support vectors")
    else:
        axes.set(xlabel="step", ylabel="objective")
    axes.plot(range(1, len(history) + 1), history, ".-")
    axes.xaxis.get_major_locator().set_params(integer=True)


def _confusion(counts: np.ndarray, classes: list[Any], axes: Any) -> None:
    axes.imshow(counts, cmap="Blues", vmin=0)
    axes.set(xlabel="predicted", ylabel="true")
    if len(classes) <= MOST_SHOWN:
        axes.set_xticks(range(len(classes)), _short(classes), rotation=45, ha="right")
        axes.set_yticks(range(len(classes)), _short(classes))
        style = {"ha": "center", "va": "center", "size": min(11, 80 / len(classes))}
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if count > counts.max() / 2 else "black"
            axes.text(column, row, f"{count:,.0f}", color=colour, **style)


def _roc(curve: np.ndarray, axes: Any) -> None:
    axes.plot(*curve[:, np.linspace(0, curve.shape[1] - 1, MOST_POINTS).astype(int)])
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(xlabel="false positive rate", ylabel="true positive rate")


def _residuals(pairs: np.ndarray, axes: Any) -> None:
    axes.plot(pairs[:, 0], pairs[:, 1] - pairs[:, 0], ".", alpha=0.4)
    axes.axhline(0, color="grey", linestyle=":")
    axes.set(xlabel="predicted", ylabel="true minus predicted")


def _coefficients(linear: Linear, names: list[str], axes: Any) -> None:
    """With several classes, a feature's bar is its coefficient of the largest magnitude."""
    largest = np.take_along_axis(linear.coef, np.abs(linear.coef).argmax(axis=1)[:, None], 1)[:, 0]
    shown = np.argsort(np.abs(largest))[-MOST_SHOWN:]
    axes.barh(range(len(shown)), largest[shown], tick_label=_short([names[at] for at in shown]))


def _short(names: list[Any]) -> list[str]:
    return [printable(name)[:30] for name in names]
