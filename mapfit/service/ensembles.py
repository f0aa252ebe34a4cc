"""Ensembles of stored models, which vote or whose predictions are averaged."""

from dataclasses import replace

import numpy as np

from mapfit.core import plain
from mapfit.core.errors import InputError, quote
from mapfit.core.manifest import ARRAYS
from mapfit.data.encoding import Encoding
from mapfit.data.steps import Scaling, Step
from mapfit.models.ensembles import Ensemble, Member
from mapfit.models.model import Model
from mapfit.service.networks import record
from mapfit.service.tables import Dataset
from mapfit.service.transforms import Transforms
from mapfit.store import Version

MOST_BYTES = 1 << 27


def combined(transforms: Transforms, owner: Dataset, versions: list[Version], rule: str) -> Model:
    """Members count equally. They may differ in their scaling and steps, but not their columns."""
    versions = sorted({str(version): version for version in versions}.values(), key=str)
    if len(versions) < 2:
        raise InputError("an ensemble needs two different models")
    if sum(version.manifest["files"][ARRAYS]["bytes"] for version in versions) > MOST_BYTES:
        raise InputError(f"an ensemble's members hold at most {MOST_BYTES >> 20} MB")
    if rule == "vote" and owner.task != "classify":
        raise InputError("only classifiers can vote: average these models")
    models = [version.load() for version in versions]
    first = models[0]
    stored = transforms.rows(owner).names
    columns = plain.dumps(_unscaled(first.encoding))
    for version, model in zip(versions, models, strict=True):
        schema = model.encoding.schema
        is_readable = set(schema.wanted()) <= set(stored) and (schema.is_named or schema.vector)
        if model.task != owner.task or str(schema.label) != owner.label or not is_readable:
            raise InputError(f"{version} is not a model of {quote(owner.name)}")
        if plain.dumps(_unscaled(model.encoding)) != columns:
            raise InputError(
                f"{version} and {versions[0]} encode different columns, categories or words, so"
                " they cannot be combined"
            )
        if rule == "average" and model.task == "classify" and not model.has_proba:
            raise InputError(f"{version} has no probabilities to average: let the models vote")
        if rule == "vote" and model.threshold is not None:
            raise InputError(f"{version} has a threshold, which a vote would lose: average instead")

    is_shared = len({plain.dumps(model.encoding) for model in models}) == 1
    encoding = first.encoding if is_shared else _unscaled(first.encoding)
    classes = None if encoding.classes is None else np.arange(len(encoding.classes))
    members = [
        Member(model.predictor, 1.0, classes, [] if is_shared else _steps(model.encoding))
        for model in models
    ]
    combine = "average" if classes is None else {"vote": "hard", "average": "soft"}[rule]
    training = record(
        min(sum(model.training["rows"] for model in models), owner.training_rows),
        encoding.width,
        first.training["scale"] if is_shared else "none",
        ([version.manifest["checksum"] for version in versions], rule),
        by=f"the {rule} of {len(models)} models",
        chunks=len(models),
        members=list(map(str, versions)),
    )
    ensemble = Model(
        "AlchemyRegressor" if classes is None else "AlchemyClassifier",
        {"combine": combine},
        encoding,
        Ensemble(members, combine, 1 if classes is None else len(classes)),
        first.guess,
        training,
    )
    return transforms.scored(owner, ensemble)


def _unscaled(encoding: Encoding) -> Encoding:
    is_sparse = bool(encoding.vocabularies or encoding.schema.vector)
    return replace(encoding, scaling=Scaling(None, None), steps=[], is_sparse=is_sparse)


def _steps(encoding: Encoding) -> list[Step]:
    """What an encoding does after `_unscaled`. It scales only the numbers, which come first."""
    more = encoding.base_width - len(encoding.mean)
    offset, scale = encoding.scaling.offset, encoding.scaling.scale
    scaling = Scaling(
        None if offset is None else np.append(offset, np.zeros(more)),
        None if scale is None else np.append(scale, np.ones(more)),
    )
    return [scaling, *encoding.steps]
