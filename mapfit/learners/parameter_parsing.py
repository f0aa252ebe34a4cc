"""Estimators and their parameters, as the command line spells them."""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from mapfit.core.errors import InputError, quote
from mapfit.learners.registry import STEPS, estimator_class
from mapfit.learners.unsupported import check_names

if TYPE_CHECKING:
    from mapfit.learners.base import Estimator


def assignments(words: Iterable[str], option: str) -> dict[str, str]:
    pairs = [word.partition("=") for word in words]
    if bare := [name for name, sign, _ in pairs if not sign]:
        raise InputError(f"{option} takes NAME=VALUE, not {quote(bare[0])}")
    return {name.strip(): text for name, _, text in pairs}


def parse_estimator(name: str, class_name: str, parameters: dict[str, Any]) -> "Estimator":
    if name.startswith("alchemy"):
        parameters = dict(parameters)
        estimator = _alchemy(parameters.pop("estimator", None))
    else:
        estimator = estimator_class(class_name)()
    check_names(name, parameters, estimator.get_params().keys() - {"engine"})
    estimator.set_params(**{key: parse_value(text) for key, text in parameters.items()})
    estimator.check_parameters()
    return estimator


def _alchemy(path: str | None) -> "Estimator":
    from sklearn.base import is_classifier

    from mapfit.learners.alchemy.estimators import AlchemyClassifier, AlchemyRegressor, imported

    if not path:
        raise InputError("name the estimator to scale, as in -p estimator=sklearn.svm.SVC")
    member = imported(path)
    return (AlchemyClassifier if is_classifier(member) else AlchemyRegressor)(member)


def parse_step(text: str) -> "Estimator":
    """NAME, or NAME:PARAMETER=VALUE,..."""
    name, _, settings = text.partition(":")
    if name not in STEPS:
        raise InputError(f"--step takes one of {', '.join(STEPS)}, not {quote(name)}")
    return parse_estimator(
        name, STEPS[name], assignments(filter(None, settings.split(",")), "--step")
    )


def parse_value(text: Any) -> Any:
    """A number, true, false, none, a word, a list such as [64, 32], or a map such as {spam: 5}."""
    if isinstance(text, str) and text.startswith(("{", "[", "(")):
        import yaml

        with suppress(yaml.YAMLError):
            text = yaml.load(f"[{text.strip('()')}]" if text[0] == "(" else text, yaml.BaseLoader)
    if isinstance(text, dict):
        return {key: parse_value(item) for key, item in text.items()}
    if isinstance(text, list):
        return [parse_value(item) for item in text]
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return {"true": True, "false": False, "none": None, "null": None}.get(text.lower(), text)
