"""Train models by map and reduce, on local cores, Spark or Hadoop.

__init__.pyi lists the public names. Each is imported when first used, so that the command line and
the workers start quickly.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name != "spark"]
