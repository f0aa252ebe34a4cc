"""A hash that is the same in every process, and changes when the user edits their code."""

import functools
import inspect
import os
import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any

from joblib.hashing import NumpyHasher


def fingerprint(value: Any) -> str:
    """A value that cannot be hashed gets a random result, so that no earlier work is reused."""
    try:
        return _CodeHasher().hash(value)
    except Exception:
        return os.urandom(16).hex()


class _CodeHasher(NumpyHasher):
    """Pickle records only the name of a function or class. For the user's, this records the code
    and the values that it refers to."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            state: Any = (value.co_code, value.co_consts, value.co_names)
        elif isinstance(value, frozenset):
            state = set(value)  # joblib sorts only a set.
        elif isinstance(value, ModuleType):
            state = value.__name__ if _is_library(value.__name__) else inspect.getsource(value)
        elif isinstance(value, property | classmethod | staticmethod | functools.cached_property):
            state = [getattr(value, name, None) for name in ("fget", "__func__", "func")]
        elif not isinstance(value, FunctionType | type) or (
            _is_library(value.__module__) and "<" not in value.__qualname__
        ):
            return NotImplemented
        elif isinstance(value, type):
            members = {
                name: member
                for name, member in vars(value).items()
                if callable(member) or not name.startswith(("__", "_abc_"))
            }
            state = (value.__qualname__, value.__bases__, members)
        else:
            used = {name: value.__globals__.get(name) for name in _names(value.__code__)}
            closure = [cell.cell_contents for cell in value.__closure__ or ()]
            state = (value.__code__, value.__defaults__, value.__kwdefaults__, closure, used)
        return object, (), state  # As state, it may refer back to the value.


def _names(code: CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def _is_library(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return "-packages/" in file or module.partition(".")[0] in {*sys.stdlib_module_names, "mapfit"}
