"""What values a parameter may take. A name means the same in every estimator that has it."""

import functools
import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, TypeVar, dataclass_transform

import numpy as np

from mapfit.core.docstrings import documented
from mapfit.learners.unsupported import check_names

T = TypeVar("T")


@dataclass_transform(eq_default=False)
def estimator(cls: type[T]) -> type[T]:
    """Write `__init__` from the annotated parameters, and complete the docstring."""
    made: Any = dataclass(eq=False, repr=False)(cls)
    known = {field.name for field in fields(made)}
    initialise = made.__init__

    @functools.wraps(initialise)
    def checked(self: T, *arguments: Any, **parameters: Any) -> None:
        check_names(type(self).__name__, parameters, known)
        initialise(self, *arguments, **parameters)

    made.__init__ = checked
    return documented(cls)


@dataclass(frozen=True)
class Rule:
    text: str
    allows: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.text}, or {other.text}", lambda value: self.allows(value) or other.allows(value)
        )


def number(
    least: float = -math.inf,
    *,
    above: float = -math.inf,
    most: float = math.inf,
    whole: bool = False,
) -> Rule:
    bounds = {"of at least": least, "above": above, "at most": most}
    text = " and ".join(
        f"{words} {bound:g}" for words, bound in bounds.items() if math.isfinite(bound)
    )

    def allows(value: Any) -> bool:
        is_number = isinstance(
            value, numbers.Integral if whole else numbers.Real
        ) and not isinstance(value, bool)
        return is_number and math.isfinite(value) and least <= value <= most and value > above

    return Rule(f"a {'whole ' * whole}number {text}".strip(), allows)


def one_of(*choices: Any) -> Rule:
    listed = ", ".join(map(str, choices))
    return Rule(
        f"one of {listed}" if len(choices) > 1 else listed,
        lambda value: (value is None or np.isscalar(value)) and value in choices,
    )


def list_of(rule: Rule) -> Rule:
    return Rule(
        f"a list, each {rule.text}",
        lambda values: (
            isinstance(values, list | tuple | np.ndarray) and all(map(rule.allows, values))
        ),
    )


COUNT = number(1, whole=True)
POSITIVE = number(above=0)
FLAG = one_of(True, False)
NONE = one_of(None)
RULES = {
    "C": POSITIVE,
    "alpha": number(0),
    "class_weight": one_of(None, "balanced")
    | Rule(
        "a map from classes to weights of at least 0",
        lambda value: isinstance(value, dict) and all(map(number(0).allows, value.values())),
    ),
    "fit_intercept": FLAG,
    "l1_ratio": number(0, most=1),
    "max_iter": COUNT,
    "n_jobs": COUNT | number(most=-1, whole=True) | NONE,
    "n_shards": COUNT | NONE,
    "random_state": number(0, whole=True)
    | NONE
    | Rule("a RandomState", lambda value: isinstance(value, np.random.RandomState)),
    "tol": POSITIVE,
}


def seed(random_state: Any) -> int:
    """None means 0, so that every engine, and a resumed fit, makes the same choices."""
    is_generator = isinstance(random_state, np.random.RandomState)
    return int(random_state.randint(2**31) if is_generator else random_state or 0)
