"""NumPy-style docstrings in which each parameter and attribute is written once.

A class describes what it adds or changes. Its docstring is then completed from its base classes,
with the positional parameters first, the most general ones last, and each with its default.
"""

import dataclasses
import inspect
import re
from typing import Any, TypeVar

T = TypeVar("T", bound=Any)
LISTS = ("Parameters", "Attributes")


def sections(docstring: str | None) -> dict[str, str]:
    """The text under each heading. What comes before the first is under ""."""
    parts = re.split(r"(?m)^(\w+)\n-{3,}\n", inspect.cleandoc(docstring or ""))
    return {
        heading: text.strip("\n")
        for heading, text in zip(["", *parts[1::2]], parts[::2], strict=True)
    }


def entries(section: str) -> dict[str, tuple[str, str]]:
    """For each name in a list of parameters or attributes: its type, and its indented text."""
    found = re.findall(r"(?m)^(\S+)(?: : (.*))?((?:\n .*)*)", section)
    return {name: (kind, text) for name, kind, text in found}


def documented(cls: T) -> T:
    """Add what a dataclass inherits to its docstring."""
    own = sections(cls.__doc__)
    parameters, attributes = (_inherited(cls, heading) for heading in LISTS)
    places = {name: place for place, name in enumerate(parameters, 1)}
    lines = []
    for field in sorted(
        dataclasses.fields(cls), key=lambda field: places.get(field.name, 0) if field.kw_only else 0
    ):
        kind, text = parameters.get(field.name, ("", ""))
        default = "" if field.default is dataclasses.MISSING else f", default={field.default!r}"
        lines.append(f"{field.name} : {kind}{default}{text}")
    listed = {
        "Parameters": "\n".join(lines),
        "Attributes": "\n".join(f"{name} : {''.join(entry)}" for name, entry in attributes.items()),
    }
    summary = own.pop("")
    others = {heading: text for heading, text in own.items() if heading not in LISTS}
    headed = (f"{name}\n{'-' * len(name)}\n{text}" for name, text in (listed | others).items())
    cls._own_docstring = cls.__doc__
    cls.__doc__ = "\n\n".join([summary, *headed])
    return cls


def _inherited(cls: type, heading: str) -> dict[str, tuple[str, str]]:
    found: dict[str, tuple[str, str]] = {}
    for base in cls.__mro__:
        if base is cls or base.__module__.startswith("mapfit."):
            written = vars(base).get("_own_docstring", base.__doc__)
            for name, entry in entries(sections(written).get(heading, "")).items():
                found.setdefault(name, entry)
    return found
