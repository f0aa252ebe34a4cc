"""Plain state: dataclasses of numbers, text and arrays, written without pickle.

Models and checkpoints are both stored this way: a JSON tree, and the arrays that it names.
Reading builds only classes that were registered with `@plain`.
"""

import dataclasses
import json
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
from scipy import sparse

T = TypeVar("T", bound=type)

_classes: dict[str, type] = {}
_names: dict[type, str] = {}


def plain(name: str) -> Callable[[T], T]:
    """Register a dataclass, so that it can be checkpointed and stored without pickle.

    Its fields hold numbers, text, arrays and other such classes. A class with other fields converts
    them in `to_plain` and `of_plain`.

    Parameters
    ----------
    name : str
        Its name in stored files. The names of its fields are stored too.

    Returns
    -------
    callable
        The class decorator.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> @mapfit.plain("running_mean")
    ... @dataclass
    ... class RunningMean:
    ...     total: float = 0.0
    """

    def register(cls: T) -> T:
        _classes[name] = cls
        _names[cls] = name
        return cls

    return register


def flatten(value: Any, arrays: dict[str, np.ndarray], path: str) -> Any:
    """`value` as a JSON tree. Its numeric arrays are added to `arrays`, named by their path."""

    def children(items: dict[str, Any]) -> dict[str, Any]:
        return {key: flatten(item, arrays, f"{path}.{key}") for key, item in items.items()}

    if isinstance(value, np.generic):
        value = value.item()
    if type(value) in _names:
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        fields = value.to_plain() if hasattr(value, "to_plain") else fields
        return {"$type": _names[type(value)], **children(fields)}
    if sparse.issparse(value):
        parts = {"data": value.data, "indices": value.indices, "indptr": value.indptr}
        return {"$csr": list(value.shape), **children(parts)}
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OU":
            return {"$texts": value.tolist()}
        arrays[path] = np.require(value, requirements="C")
        return {"$array": path}
    if isinstance(value, dict):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return children(value)
        return {"$pairs": flatten(list(value.items()), arrays, path)}
    if isinstance(value, list | tuple):
        return [flatten(item, arrays, f"{path}.{index}") for index, item in enumerate(value)]
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise TypeError(f"{path} is a {type(value).__name__}, which is not plain state")


def rebuild(tree: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The inverse of `flatten`. Tuples come back as lists."""
    if isinstance(tree, list):
        return [rebuild(item, arrays) for item in tree]
    if not isinstance(tree, dict):
        return tree
    fields = {key: rebuild(item, arrays) for key, item in tree.items() if not key.startswith("$")}
    match tree:
        case {"$type": name}:
            return getattr(_classes[name], "of_plain", _classes[name])(**fields)
        case {"$csr": shape}:
            parts = (fields["data"], fields["indices"], fields["indptr"])
            matrix = sparse.csr_matrix(parts, shape=tuple(shape))
            matrix.check_format()
            return matrix
        case {"$texts": texts}:
            return np.array(texts, dtype=object)
        case {"$array": path}:
            return arrays[path]
        case {"$pairs": pairs}:
            return dict(rebuild(pairs, arrays))
        case {"$float": text}:
            return float(text)
    return fields


def dumps(value: Any) -> bytes:
    """Plain state as one safetensors file, in which the tree is one more array."""
    arrays: dict[str, np.ndarray] = {}
    tree = json.dumps(flatten(value, arrays, "state"))
    return safetensors.numpy.save(arrays | {"tree": np.frombuffer(tree.encode(), np.uint8)})


def loads(data: bytes) -> Any:
    arrays = safetensors.numpy.load(data)
    return rebuild(json.loads(arrays["tree"].tobytes()), arrays)
