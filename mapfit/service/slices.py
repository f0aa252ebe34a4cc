"""Slices: seeded random samples of a data set's training rows, transformed for a device."""

import secrets
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from mapfit.core.errors import InputError
from mapfit.data.encoding import Encoding
from mapfit.data.rows import Schema
from mapfit.service.limits import MAX_JSON_CELLS, MAX_SLICE_CELLS
from mapfit.service.messages import SliceRequest
from mapfit.service.rows import Stored
from mapfit.service.tables import Dataset
from mapfit.service.transforms import Transform, Transforms

ROWS_PER_FEATURE = 10
ROWS_PER_CLASS = 10
FEW_ROWS = 100

_CLASSES: WeakKeyDictionary[Stored, list[np.ndarray]] = WeakKeyDictionary()


def take(
    transforms: Transforms, owner: Dataset, request: SliceRequest
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The arrays X, y and row, and what a device must know of them."""
    if request.sampling == "balanced" and owner.task != "classify":
        raise InputError("only a data set of classes has balanced slices")
    stored = transforms.rows(owner)
    transform = transforms.fitted(owner, request)
    count = min(request.n, len(stored))
    check_size(transform, count, MAX_JSON_CELLS if request.format == "json" else MAX_SLICE_CELLS)
    seed = secrets.randbits(31) if request.seed is None else request.seed
    random = np.random.default_rng(seed)
    if request.sampling == "balanced":
        numbers = _balanced(random, _classes(stored, transform.encoding), count)
    else:
        numbers = random.choice(len(stored), count, replace=False)
    arrays = transform.apply(stored, numbers)
    about = {"dataset": owner.name, "rows": count, "seed": seed, **transform.about}
    fewer = [f"The data set has only {count:,} training rows."] if count < request.n else []
    about["warnings"] = fewer + warnings(transform, arrays["y"])
    return arrays | {"row": numbers.astype(np.uint32)}, about


def most_rows(transform: Transform, cells: int = MAX_SLICE_CELLS) -> int:
    return cells // transform.encoding.width


def check_size(transform: Transform, rows: int, cells: int = MAX_SLICE_CELLS) -> None:
    if rows > (most := most_rows(transform, cells)):
        width = transform.encoding.width
        more = ", and more with format=safetensors" if cells < MAX_SLICE_CELLS else ""
        raise InputError(f"a slice of {width:,} features has at most {most:,} rows{more}")


def warnings(transform: Transform, y: np.ndarray) -> list[str]:
    """Why these rows may be too few to learn from."""
    width = transform.encoding.width
    messages = []
    if len(y) < (enough := max(FEW_ROWS, ROWS_PER_FEATURE * width)):
        messages.append(
            f"{len(y):,} rows are too few to learn {width:,} features: take {enough:,} or more."
        )
    if (classes := transform.encoding.classes) is not None:
        counts = np.bincount(y, minlength=len(classes))
        if counts.min() < ROWS_PER_CLASS:
            messages.append(
                f"The class {classes[counts.argmin()]} has only {counts.min()} of these rows: take"
                " a larger or a balanced slice."
            )
    return messages


def _classes(stored: Stored, encoding: Encoding) -> list[np.ndarray]:
    """The numbers of each class's rows, found once from the label's column alone."""
    if stored not in _CLASSES:
        parts = stored.read(Schema(label=encoding.schema.label))
        labels = np.concatenate([encoding.targets(rows).astype(np.int16) for rows in parts])
        order = np.argsort(labels, kind="stable").astype(np.uint32)
        _CLASSES[stored] = np.split(order, np.cumsum(np.bincount(labels))[:-1])
    return _CLASSES[stored]


def _balanced(random: np.random.Generator, classes: list[np.ndarray], count: int) -> np.ndarray:
    """The rarest class goes first, so that what it lacks is shared among the others."""
    chosen: list[np.ndarray] = []
    for rows in sorted(classes, key=len):
        share = min(len(rows), count // (len(classes) - len(chosen)))
        chosen.append(random.choice(rows, share, replace=False))
        count -= share
    return random.permutation(np.concatenate(chosen))
