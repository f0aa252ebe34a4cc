"""Any fitted mapfit estimator as a pyspark.ml model, which predicts on the executors."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from pyspark.ml import Model as SparkModel
from pyspark.ml.functions import array_to_vector
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.param.shared import (
    HasFeaturesCol,
    HasPredictionCol,
    HasProbabilityCol,
    HasRawPredictionCol,
)
from pyspark.ml.util import (
    DefaultParamsReader,
    DefaultParamsWriter,
    MLReadable,
    MLReader,
    MLWritable,
    MLWriter,
)
from pyspark.sql import functions

import mapfit
from mapfit.core.errors import InputError, quote
from mapfit.data.table import Names
from mapfit.engines.spark import active_session, on_workers
from mapfit.mappers.frames import predict_frames


def column(name: str) -> Any:
    """The column of exactly this name, whatever dots or backticks it holds."""
    return functions.col("`" + name.replace("`", "``") + "`")


class Columns(HasFeaturesCol, HasPredictionCol, HasProbabilityCol, HasRawPredictionCol):
    featureCols = Param(
        Params._dummy(),
        "featureCols",
        "plain columns to use in place of featuresCol",
        TypeConverters.toListString,
    )


class MapfitModel(SparkModel, Columns, MLReadable, MLWritable):
    """`estimator` is the fitted mapfit estimator, such as `mapfit.load` returns."""

    def __init__(self, estimator: Any) -> None:
        super().__init__()
        self.estimator = estimator

    def _transform(self, dataset: Any) -> Any:
        model = self.estimator.model_
        schema, classes = model.encoding.schema, model.encoding.classes
        names = Names(dataset.columns, "the data frame")
        if schema.is_named:
            inputs = [column(names.exact(name)) for name in schema.features]
        elif dict(dataset.dtypes)[vector := names.exact(self.getFeaturesCol())] == "vector":
            inputs = [
                functions.unwrap_udt(column(vector))[part]
                for part in ("type", "size", "indices", "values")
            ]
        else:
            inputs = [column(vector)]
        kind = (
            "double"
            if classes is None
            else {"O": "string", "U": "string", "b": "boolean"}.get(classes.dtype.kind, "double")
        )
        predict = on_workers(dataset.sparkSession.sparkContext, predict_frames, model)

        def batches(frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
            return predict(frames)

        udf = functions.pandas_udf(
            batches, f"prediction {kind}, raw array<double>, chances array<double>"
        )
        result = udf(
            functions.struct(*(value.alias(str(place)) for place, value in enumerate(inputs)))
        )
        outputs = {self.getPredictionCol(): result["prediction"]}
        if model.task == "transform":
            outputs = {self.getPredictionCol(): array_to_vector(result["raw"])}
        if classes is not None:
            outputs[self.getRawPredictionCol()] = array_to_vector(result["raw"])
        if model.has_chances:
            outputs[self.getProbabilityCol()] = array_to_vector(result["chances"])
        if taken := outputs.keys() & set(dataset.columns):
            raise InputError(f"the data frame already has a column {quote(min(taken))}")
        return dataset.withColumns({name: value for name, value in outputs.items() if name})

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader:
        return _Reader()


def _model_uri(path: str) -> str:
    """Where the mapfit model lies. To Spark, a bare path is one on its default file system."""
    context = active_session().sparkContext
    place = context._jvm.org.apache.hadoop.fs.Path(path, "mapfit")
    return str(
        place.getFileSystem(context._jsc.hadoopConfiguration()).makeQualified(place).toString()
    ).removeprefix("file:")


class _Writer(MLWriter):
    def __init__(self, model: MapfitModel) -> None:
        super().__init__()
        self._model = model

    def saveImpl(self, path: str) -> None:
        DefaultParamsWriter.saveMetadata(self._model, path, self.sc)
        mapfit.save(self._model.estimator, _model_uri(path))


class _Reader(MLReader):
    def load(self, path: str) -> MapfitModel:
        metadata = DefaultParamsReader.loadMetadata(path, self.sc)
        model = MapfitModel(mapfit.load(_model_uri(path)))._resetUid(metadata["uid"])
        DefaultParamsReader.getAndSetParams(model, metadata)
        return model
