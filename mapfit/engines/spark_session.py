"""Using a Spark session, whether it has its own JVM or is a client of Spark Connect."""

import functools
import os
import pickle
import re
import shutil
import sys
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mapfit.core import files
from mapfit.core.errors import InputError, MapfitError, require
from mapfit.core.scratch import user_folder
from mapfit.engines import bootstrap, remote


def active_session() -> Any:
    """The active session, or a new one as spark-submit, SPARK_REMOTE or Spark's defaults direct."""
    require("pyspark", "spark")
    from pyspark import SparkContext
    from pyspark.sql import SparkSession
    from pyspark.sql.utils import is_remote

    if is_remote():
        return SparkSession.getActiveSession() or SparkSession.builder.getOrCreate()
    if SparkContext._active_spark_context or "SPARK_REMOTE" in os.environ:
        return SparkSession.builder.getOrCreate()
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        raise MapfitError("Spark needs Java, and there is none on PATH or in JAVA_HOME")
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # About pandas.
        spark = SparkSession.builder.config("spark.ui.showConsoleProgress", "false").getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    return spark


def check_master(command: str) -> None:
    """Refuse to run on one machine by accident. `command` is the one that started the JVM.

    spark-submit's `--properties-file` replaces the cluster's settings, and so drops its master.
    """
    if "--properties-file" not in command or re.search(r"--master|spark\.master=", command):
        return
    folder = os.environ.get("SPARK_CONF_DIR") or f"{os.environ.get('SPARK_HOME')}/conf"
    defaults = Path(folder, "spark-defaults.conf")
    text = defaults.read_text(errors="replace") if defaults.is_file() else ""
    if master := re.search(r"^\s*spark\.master[\s=:]+(?!local)(\w\S*)", text, re.MULTILINE):
        raise InputError(
            f"--properties-file replaced {defaults}, so Spark would run on this machine alone and"
            f" not on {master[1]}: give the settings with --conf, or name a --master"
        )


def is_connect(spark: Any) -> bool:
    """Whether this is a client of Spark Connect, which has no context, JVM or RDD."""
    return ".connect." in type(spark).__module__


def for_thread(spark: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, such that its jobs have the caller's group, pool and tags on any thread."""
    import pyspark

    if pyspark.__version__.startswith("3.") and not is_connect(spark):  # It takes no session.
        return pyspark.inheritable_thread_target(function)
    return pyspark.inheritable_thread_target(spark)(function)


def on_workers(spark: Any, function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """`function` with its first arguments, as a closure that brings mapfit's code with it."""
    digest = _digest()
    fetch = _code_in_closure() if is_connect(spark) else _code_as_file(spark.sparkContext)
    source = remote.installer()
    hint = str(remote.PACKAGE)
    payload = remote.dumps((function, arguments))

    def call(*more: Any) -> Any:
        if "mapfit" not in sys.modules:
            namespace: dict[str, Any] = {}
            exec(source, namespace)
            namespace["install"](digest, hint, fetch, "mapfit.engines.spark_worker")
        shipped, first = pickle.loads(payload)
        return shipped(*first, *more)

    call.size = len(payload)  # type: ignore[attr-defined]
    return call


@functools.cache
def _digest() -> str:
    return bootstrap.digest(remote.code())


@functools.cache
def _code_in_closure() -> Callable[[], bytes]:
    return functools.partial(zlib.decompress, zlib.compress(remote.code()))


def _code_as_file(context: Any) -> Callable[[], bytes]:
    from pyspark import SparkFiles

    name = f"mapfit-{_digest()}.zip"
    if not getattr(context, "_has_mapfit", False):
        path = user_folder() / name
        if not path.exists():
            files.write(str(path), remote.code())
        context.addFile(str(path))
        context._has_mapfit = True
        if context.master.startswith("local") and "PYSPARK_PYTHON" not in os.environ:
            context.pythonExec = sys.executable
    return lambda: Path(SparkFiles.get(name)).read_bytes()


def collect(job: Any) -> list[Any]:
    """The rows of an RDD or a data frame. A task's failure is raised as its one telling line."""
    from py4j.protocol import Py4JJavaError
    from pyspark.errors import PySparkException

    try:
        return list(job.collect())
    except (Py4JJavaError, PySparkException) as error:
        lines = str(getattr(error, "java_exception", error)).strip().splitlines()
        raised = [line for line in lines if re.match(r"[\w.]+(Error|Exception)\b", line)]
        cause = next((line for line in reversed(raised) if not line.startswith("org.")), lines[0])
        raise MapfitError(f"a Spark task failed: {cause}") from error
