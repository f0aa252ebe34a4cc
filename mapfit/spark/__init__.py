"""mapfit's learners as pyspark.ml estimators, for use in a `Pipeline`."""

from mapfit.core.errors import require

require("pyspark", "spark")

from mapfit.spark.estimators import CascadeSVC, LinearRegression, LogisticRegression, Ridge  # noqa: E402
from mapfit.spark.model import MapfitModel  # noqa: E402

__all__ = ["CascadeSVC", "LinearRegression", "LogisticRegression", "MapfitModel", "Ridge"]
