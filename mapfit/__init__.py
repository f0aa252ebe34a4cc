"""Train models by map and reduce, on local cores, Spark or Hadoop.

Names are imported when first used, so that the command line and the workers start quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from mapfit.core.errors import FitWarning, InputError, MapfitError
    from mapfit.core.plain import plain
    from mapfit.core.rounds import Round
    from mapfit.data.dataset import read
    from mapfit.engines import LocalEngine, MrjobEngine, SparkEngine, session
    from mapfit.learners.catalogue import load, save
    from mapfit.learners.job import job
    from mapfit.learners.linear import LinearRegression, Ridge
    from mapfit.learners.logistic import LogisticRegression
    from mapfit.learners.svc import CascadeSVC
    from mapfit.reducers import check_reducer

_HOMES = {
    "CascadeSVC": "learners.svc",
    "FitWarning": "core.errors",
    "InputError": "core.errors",
    "LinearRegression": "learners.linear",
    "LocalEngine": "engines",
    "LogisticRegression": "learners.logistic",
    "MapfitError": "core.errors",
    "MrjobEngine": "engines",
    "Ridge": "learners.linear",
    "Round": "core.rounds",
    "SparkEngine": "engines",
    "check_reducer": "reducers",
    "job": "learners.job",
    "load": "learners.catalogue",
    "plain": "core.plain",
    "read": "data.dataset",
    "save": "learners.catalogue",
    "session": "engines",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("reducers", "spark"):
        return importlib.import_module(f"mapfit.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'mapfit' has no attribute {name!r}")
    return getattr(importlib.import_module(f"mapfit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "reducers", "spark", "__version__"]
