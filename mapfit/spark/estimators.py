"""pyspark.ml estimators. Each has Spark's column parameters and its mapfit estimator's own."""

from typing import Any, ClassVar

from pyspark.ml import Estimator
from pyspark.ml.param import Param, Params
from pyspark.ml.param.shared import HasLabelCol, HasWeightCol
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable

import mapfit
from mapfit.learners.unsupported import check_names
from mapfit.spark.model import Columns, MapfitModel, column


class _Learner(
    Estimator, Columns, HasLabelCol, HasWeightCol, DefaultParamsReadable, DefaultParamsWritable
):
    _native: ClassVar[Any]
    _defaults: ClassVar[dict[str, Any]]
    workDir = Param(Params._dummy(), "workDir", "a folder that the driver and all executors reach")

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._defaults = {
            name: value for name, value in cls._native().get_params().items() if name != "engine"
        }
        for name in cls._defaults:
            setattr(cls, name, Param(Params._dummy(), name, f"as in mapfit.{cls.__name__}"))

    def __init__(self, **parameters: Any) -> None:
        super().__init__()
        self._setDefault(workDir=None, **self._defaults)
        self.setParams(**parameters)

    def setParams(self, **parameters: Any) -> "_Learner":
        check_names(type(self).__name__, parameters, [param.name for param in self.params])
        self._set(**parameters)
        return self

    def _fit(self, dataset: Any) -> MapfitModel:
        weight = self.getWeightCol() if self.isSet(self.weightCol) else None
        if self.isSet(self.featureCols):
            features = [column(name) for name in self.getOrDefault(self.featureCols)]
        else:
            features = [column(self.getFeaturesCol()).alias("features")]
        label = None if self._native._task == "unsupervised" else self.getLabelCol()
        frame = dataset.select(*features, *(column(name) for name in (label, weight) if name))
        engine = mapfit.SparkEngine(work_dir=self.getOrDefault(self.workDir))
        estimator = self._native(
            engine=engine, **{name: self.getOrDefault(name) for name in self._defaults}
        )
        return self._copyValues(MapfitModel(estimator.fit(frame, label, *[weight] * bool(weight))))


def stage(name: str) -> type[_Learner]:
    """The pyspark.ml class for the mapfit estimator of this name."""
    return type(name, (_Learner,), {"_native": getattr(mapfit, name), "__module__": "mapfit.spark"})
