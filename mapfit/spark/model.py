"""Any fitted mapfit estimator as a pyspark.ml model, which predicts on the executors."""

from typing import Any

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
from pyspark.sql import functions, types

import mapfit
from mapfit.core.errors import InputError, quote
from mapfit.data.names import Names
from mapfit.engines.spark_session import active_session, on_workers
from mapfit.mappers.spark_batches import predict_batches, prediction_type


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
        outputs = {self.getPredictionCol(): column("prediction")}
        if model.task == "transform":
            outputs = {self.getPredictionCol(): array_to_vector("raw")}
        if model.encoding.classes is not None:
            outputs[self.getRawPredictionCol()] = array_to_vector("raw")
        if model.has_proba:
            outputs[self.getProbabilityCol()] = array_to_vector("probabilities")
        if taken := outputs.keys() & set(dataset.columns):
            raise InputError(f"the data frame already has a column {quote(min(taken))}")

        names = Names(dataset.columns, "the data frame")
        places = list(map(names.index, model.encoding.schema.features or [self.getFeaturesCol()]))
        predict = on_workers(dataset.sparkSession, predict_batches, model, places)
        return _mapped(dataset, predict, prediction_type(model), outputs)

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader:
        return _Reader()


def _mapped(frame: Any, predict: Any, prediction: str, outputs: dict[str, Any]) -> Any:
    """The frame with `outputs`, made of the columns that `predict` adds to its batches."""
    # Under numbers, the frame's own columns can clash neither with ours nor with each other.
    numbered = frame.toDF(*map(str, range(len(frame.columns))))
    # Spark cannot send intervals of months through Arrow, so they travel as numbers.
    months = {
        field.name: field.dataType
        for field in numbered.schema
        if isinstance(field.dataType, types.YearMonthIntervalType)
    }
    sent = _cast(numbered, dict.fromkeys(months, "int"))
    added = f"prediction {prediction}, raw array<double>, probabilities array<double>"
    fields = [*sent.schema, *frame.sparkSession.createDataFrame([], added).schema]
    received = _cast(sent.mapInArrow(predict, types.StructType(fields)), months)
    return received.select(
        *(column(str(place)).alias(name) for place, name in enumerate(frame.columns)),
        *(value.alias(name) for name, value in outputs.items() if name),
    )


def _cast(frame: Any, kinds: dict[str, Any]) -> Any:
    casts = {name: column(name).cast(kind) for name, kind in kinds.items()}
    return frame.withColumns(casts) if casts else frame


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
