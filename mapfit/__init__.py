"""Train models by map and reduce, on local cores, Spark or Hadoop.

The public names are the estimators in learners/registry.py, and those in __init__.pyi. Each is
imported when first used, so that the command line and the workers start quickly.
"""

from typing import Any

import lazy_loader

from mapfit.learners import registry

__version__ = "0.1.0"
_from_stub, _, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = sorted({*_names, *registry.ESTIMATORS} - {"spark"})


def __getattr__(name: str) -> Any:
    return registry.estimator_class(name) if name in registry.ESTIMATORS else _from_stub(name)


def __dir__() -> list[str]:
    return [*__all__, "spark"]
