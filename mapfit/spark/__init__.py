"""Each of mapfit's estimators, under its own name, as a stage for a pyspark.ml `Pipeline`."""

from mapfit.core.errors import require

require("pyspark", "spark")

from mapfit.learners.registry import ESTIMATORS  # noqa: E402
from mapfit.spark.estimators import stage  # noqa: E402
from mapfit.spark.model import MapfitModel  # noqa: E402
from mapfit.spark.tuning import CrossValidator  # noqa: E402

__all__ = ["CrossValidator", "MapfitModel"]
for _name in ESTIMATORS:
    globals()[_name] = stage(_name)
    __all__ += [_name]
