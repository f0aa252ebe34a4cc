"""Writes docs/api.md from the docstrings, and the estimators' lines in mapfit/__init__.pyi."""

import inspect
import re
from pathlib import Path
from typing import Any

import mapfit
from mapfit.core.docstrings import entries, sections
from mapfit.learners.base import Estimator
from mapfit.learners.registry import ESTIMATORS, REGISTRY
from mapfit.learners.unsupported import ADVICE

ROOT = Path(__file__).parents[1]
INTRODUCTION = """\
# API reference

`make docs` writes this page from the docstrings, which `help()` shows too. Examples assume
`import mapfit`. A parameter means what it does in scikit-learn, unless its entry says otherwise.
Those that only scikit-learn has are [refused](#parameters-that-are-refused), with advice.
"""


def table(heading: str, rows: dict[str, tuple[str, str]]) -> str:
    lines = [f"| {heading} | Type | Meaning |", "|---|---|---|"]
    for name, (kind, text) in rows.items():
        cells = (f"`{name}`", kind, " ".join(text.split()))
        lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(lines)


def described(title: str, item: Any, shared: dict[str, str]) -> str:
    """One entry, without the parameters and attributes that `shared` has as well."""
    parts = [f"### {title}"]
    for heading, text in sections(item.__doc__).items():
        common = entries(shared.get(heading, ""))
        if heading == "Examples":
            parts.append(f"```pycon\n{text}\n```")
        elif not heading:
            parts.append(text)
        elif own := {name: row for name, row in entries(text).items() if common.get(name) != row}:
            parts.append(table(heading, own))
    return "\n\n".join(parts)


def reference() -> str:
    shared = sections(Estimator.__doc__)
    others = [name for name in mapfit.__all__ if name not in ESTIMATORS]
    advice: dict[str, list[str]] = {}
    for name, text in ADVICE.items():
        advice.setdefault(text, []).append(f"`{name}`")
    refused = (
        f"| {', '.join(names)} | {text[0].upper()}{text[1:]} |" for text, names in advice.items()
    )
    parts = [
        INTRODUCTION,
        "## All estimators",
        *(table(heading, entries(shared[heading])) for heading in ("Parameters", "Attributes")),
        *(described(name, getattr(Estimator, name), {}) for name in ("fit", "evaluate")),
        "## Estimators",
        *(described(name, getattr(mapfit, name), shared) for name in ESTIMATORS),
        "## Everything else",
        *(
            described(name, item, {})
            for name in others
            if not inspect.ismodule(item := getattr(mapfit, name))
        ),
        "## Parameters that are refused",
        "\n".join(["| Where an estimator lacks | Do this |", "|---|---|", *refused]),
    ]
    return "\n\n".join(part.strip() for part in parts) + "\n"


def stub() -> str:
    """Type checkers cannot read the registry, so the stub repeats it."""
    head, _, text = (ROOT / "mapfit/__init__.pyi").read_text().partition("from . import")
    lines = f"from . import{text}".splitlines()
    lines = [line for line in lines if not re.match(r"from \.learners\.\S+ import [A-Z]", line)]
    lines += [
        f"from .learners.{one.module} import {one.class_name} as {one.class_name}"
        for one in REGISTRY
    ]
    lines.sort(key=lambda line: (line.split()[1], line.split()[3].islower(), line.lower()))
    return head + "\n".join(lines) + "\n"


def outputs() -> dict[Path, str]:
    return {ROOT / "docs/api.md": reference(), ROOT / "mapfit/__init__.pyi": stub()}


if __name__ == "__main__":
    for path, content in outputs().items():
        path.write_text(content)
