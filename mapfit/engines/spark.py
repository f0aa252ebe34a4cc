"""Rounds on Spark. Tasks get shard numbers and read the files themselves: no row enters the JVM."""

import functools
import os
import pickle
import re
import shutil
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from mapfit.core import files
from mapfit.core.errors import MapfitError, require
from mapfit.core.rounds import Round
from mapfit.core.scratch import user_folder
from mapfit.engines import bootstrap, remote, spark_worker
from mapfit.engines.base import Engine, Workers

P = TypeVar("P")

FAN_IN = 16
"""The most partials that the driver, or any one task, merges."""


@dataclass(frozen=True, kw_only=True)
class SparkEngine(Engine):
    """Uses the active Spark session, or starts one as spark-submit or Spark's defaults direct."""

    @contextmanager
    def connect(self, scratch: Path) -> Iterator[Workers]:
        workers = _Executors(active_session(), scratch.name, int((self.cache_mb or 0) * 2**20))
        try:
            yield workers
        finally:
            with suppress(Exception):
                workers.release()


def active_session() -> Any:
    require("pyspark", "spark")
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

    if SparkContext._active_spark_context:
        return SparkSession.builder.getOrCreate()
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        raise MapfitError("Spark needs Java, and there is none on PATH or in JAVA_HOME")
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # About pandas.
        spark = SparkSession.builder.config("spark.ui.showConsoleProgress", "false").getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    return spark


def write_parquet(frame: Any, columns: Sequence[str | None], folder: str) -> None:
    """Write a data frame where mapfit's tasks can read it. With a `features` vector, only that and
    the other `columns` are needed."""
    if dict(frame.dtypes).get("features") == "vector":
        wanted = {"features", "label", *columns}
        frame = frame.select([f"`{name}`" for name in frame.columns if name in wanted])
    uri = (
        f"file://{folder}" if files.scheme(folder) == "file" else folder.replace("s3://", "s3a://")
    )
    frame.write.parquet(uri)


def on_workers(context: Any, function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """`function` with its first arguments, as a closure that brings mapfit's code with it."""
    from pyspark import SparkFiles

    digest = bootstrap.digest(remote.code())
    name = f"mapfit-{digest}.zip"
    if not getattr(context, "_has_mapfit", False):
        path = user_folder() / name
        if not path.exists():
            files.write(str(path), remote.code())
        context.addFile(str(path))
        context._has_mapfit = True
        if context.master.startswith("local") and "PYSPARK_PYTHON" not in os.environ:
            context.pythonExec = sys.executable
    source = remote.installer()
    hint = str(remote.PACKAGE)
    payload = remote.dumps((function, arguments))

    def call(*more: Any) -> Any:
        if "mapfit" not in sys.modules:
            namespace: dict[str, Any] = {}
            exec(source, namespace)
            fetch = Path(SparkFiles.get(name)).read_bytes
            namespace["install"](digest, hint, fetch, "mapfit.engines.spark_worker")
        shipped, first = pickle.loads(payload)
        return shipped(*first, *more)

    call.size = len(payload)  # type: ignore[attr-defined]
    return call


class _Executors(Workers):
    worth_a_round = 1e9

    def __init__(self, spark: Any, name: str, memory: int) -> None:
        self._context = spark.sparkContext
        self._cache = (name, memory)
        self._partitions = functools.cache(functools.partial(self._context.parallelize, []))
        self._cores = int(self._context.getConf().get("spark.task.cpus", "1"))
        self.on_this_machine = self._context.master.startswith("local")
        default = self._context._jsc.hadoopConfiguration().get("fs.defaultFS")
        if default.startswith("hdfs://") and not self.on_this_machine:
            self.work_dir = f"{default.rstrip('/')}/user/{self._context.sparkUser()}/.mapfit"

    @property
    def slots(self) -> int:  # type: ignore[override]
        return max(1, int(self._context.defaultParallelism) // self._cores)

    def run(self, round: Round[P], shards: Sequence[Any], owners: frozenset[str]) -> P | None:
        task = remote.Task(round, shards, owners)
        # Each task maps one whole subtree, so it sends back one partial however many shards it has.
        level = task.level(self.slots)
        tasks = -(-len(shards) >> level)
        mapping = on_workers(
            self._context, spark_worker.map_subtree, task, level, self._cache, self._cores
        )
        nodes = self._partitions(tasks).mapPartitionsWithIndex(mapping)
        while tasks > FAN_IN:
            tasks = -(-tasks // FAN_IN)
            nodes = nodes.partitionBy(tasks, lambda index: index // FAN_IN)
            nodes = nodes.mapPartitionsWithIndex(
                on_workers(self._context, spark_worker.combine, task)
            )
        received = [node for _, node in _collect(nodes)]
        self.sent += mapping.size  # type: ignore[attr-defined]
        self.received += sum(len(data) for _, data in received)
        result: P | None = task.result(received)
        return result

    def release(self) -> None:
        """Free the executors' caches. Spark removes any that these tasks miss when it stops."""
        releasing = on_workers(self._context, spark_worker.release, self._cache[0])
        _collect(self._partitions(self.slots).mapPartitions(releasing))


def _collect(rdd: Any) -> list[Any]:
    from py4j.protocol import Py4JJavaError
    from pyspark.errors import PySparkException

    try:
        return list(rdd.collect())
    except (Py4JJavaError, PySparkException) as error:
        lines = str(getattr(error, "java_exception", error)).strip().splitlines()
        raised = [line for line in lines if re.match(r"[\w.]+(Error|Exception)\b", line)]
        cause = next((line for line in reversed(raised) if not line.startswith("org.")), lines[0])
        raise MapfitError(f"a Spark task failed: {cause}") from error
