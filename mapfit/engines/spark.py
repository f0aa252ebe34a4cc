"""Rounds on Spark. Tasks get shard numbers and read the files themselves: no row enters the JVM."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mapfit.core import files
from mapfit.core.docstrings import documented
from mapfit.core.errors import MapfitError
from mapfit.engines import remote, spark_size, spark_worker
from mapfit.engines.base import Workers
from mapfit.engines.cluster import MOST_WORKERS, ClusterEngine, ClusterWorkers, say_job_per_round
from mapfit.engines.spark_session import (
    active_session,
    check_master,
    collect,
    for_thread,
    is_connect,
    on_workers,
)

if TYPE_CHECKING:
    from mapfit.engines.channel import Invitation

FAN_IN = 16
"""With a job for each round, the most partials that the driver, or any one task, merges."""
IDLE_SECONDS = 5.0
YIELD_SECONDS = 0.25
"""Idle workers leave after IDLE_SECONDS, or after this long if the application has other jobs."""


@documented
@dataclass(frozen=True, kw_only=True)
class SparkEngine(ClusterEngine):
    """Runs rounds in the active Spark session, or in one that it starts by Spark's settings.

    Examples
    --------
    >>> model = mapfit.Ridge(engine=mapfit.SparkEngine(work_dir="hdfs:///tmp/mapfit"))
    """

    @contextmanager
    def connect(self, scratch: Path) -> Iterator[Workers]:
        spark = active_session()
        kind = _ConnectExecutors if is_connect(spark) else _Executors
        workers = kind(spark, scratch.name, self)
        try:
            yield workers
        finally:
            with suppress(Exception):
                workers.release()


def write_parquet(frame: Any, columns: Sequence[str | None], folder: str) -> None:
    """Write a data frame where mapfit's tasks can read it. With a `features` vector, only that and
    the other `columns` are needed."""
    kinds = dict(frame.dtypes)
    if kinds.get("features") == "vector":
        kinds = {name: kinds[name] for name in kinds if name in {"features", "label", *columns}}
        frame = frame.select([_quoted(name) for name in kinds])
    # Before Spark 4.1, Parquet has no type for a column of nothing but nulls.
    if void := [name for name in kinds if kinds[name] == "void"]:
        frame = frame.withColumns({name: frame[_quoted(name)].cast("double") for name in void})
    uri = (
        f"file://{folder}" if files.scheme(folder) == "file" else folder.replace("s3://", "s3a://")
    )
    frame.write.parquet(uri)


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


class _Executors(ClusterWorkers):
    worth_a_round = 1e9
    ending_seconds = 5.0

    def __init__(self, spark: Any, name: str, engine: SparkEngine) -> None:
        self._spark = spark
        self._context = context = spark.sparkContext
        self._name = name
        self._setting = setting = context.getConf().get
        self.on_this_machine = context.master.startswith("local")
        if context.master == "local[*]":
            check_master(context._jvm.System.getProperty("sun.java.command", ""))
        default = context._jsc.hadoopConfiguration().get("fs.defaultFS")
        if default.startswith("hdfs://") and not self.on_this_machine:
            self.work_dir = f"{default.rstrip('/')}/user/{context.sparkUser()}/.mapfit"
        self._executor = spark_worker.Executor(
            name,
            int((engine.cache_mb or 0) * 2**20),
            spark_size.task_cores(setting),
            None if self.on_this_machine else context.sparkUser(),
        )
        self._capacity = spark_size.capacity(setting)
        self.slots = spark_size.slots(setting)
        if re.fullmatch(r"local(\[.*)?", context.master):
            self.slots = self._capacity = self._registered()
        elif spark_size.is_dynamic(setting):  # Only a backlog of tasks brings more executors.
            self._capacity = self._capacity or MOST_WORKERS
        self._anchors: dict[int, Any] = {}
        if not engine.job_per_round:
            self.keep_workers(self)

    def _registered(self) -> int:
        return max(1, int(self._context.defaultParallelism) // self._executor.cores)

    def most_workers(self) -> int:
        return self._capacity or self._registered()

    def address(self) -> tuple[str, str]:
        if self.on_this_machine:
            return "127.0.0.1", "127.0.0.1"
        host = self._setting("spark.driver.host")
        bind = self._setting("spark.driver.bindAddress")
        return host if bind in (None, "0.0.0.0", "::") else bind, host

    def job(self, invitation: "Invitation", number: int, workers: int) -> Callable[[], object]:
        from mapfit.engines.pool import Cancelled

        # The keys travel inside the task's code, which no log or page of Spark's shows.
        fields = remote.dumps(invitation)
        serving = on_workers(self._spark, spark_worker.serve, self._executor, fields, number)

        def run() -> None:
            self._context.addJobTag(f"mapfit-{self._name}-{number}")
            try:
                collect(self._context.parallelize([], workers).mapPartitions(serving))
            except MapfitError as error:
                if re.search(r"Job \d+ cancelled", str(error)):
                    raise Cancelled("the fit's Spark job was cancelled") from error
                raise

        return for_thread(self._spark, run)

    def cancel(self, number: int) -> None:
        self._context.cancelJobsWithTag(f"mapfit-{self._name}-{number}")

    def wants_slots_back(self, idle_seconds: float, jobs: int) -> bool:
        if YIELD_SECONDS < idle_seconds < IDLE_SECONDS:
            with suppress(Exception):  # Spark may have been stopped.
                return len(self._context.statusTracker().getActiveJobsIds()) > jobs
        return idle_seconds > YIELD_SECONDS

    def run_job(self, task: remote.Task) -> Any:
        # Each task maps one whole subtree, so it sends back one partial however many shards it has.
        level = task.level(max(self.slots, self.most_workers()))
        tasks = -(-len(task.shards) >> level)
        mapping = on_workers(self._spark, spark_worker.map_subtree, self._executor, task, level)
        if tasks not in self._anchors:
            # Spark sends a task to the executor that has cached its partition, even an empty one.
            self._anchors[tasks] = self._context.parallelize([], tasks).cache()
        nodes = self._anchors[tasks].mapPartitionsWithIndex(mapping)
        while tasks > FAN_IN:
            tasks = -(-tasks // FAN_IN)
            nodes = nodes.partitionBy(tasks, lambda index: index // FAN_IN)
            nodes = nodes.mapPartitionsWithIndex(
                on_workers(self._spark, spark_worker.combine, task)
            )
        received = [node for _, node in collect(nodes)]
        self.sent += mapping.size  # type: ignore[attr-defined]
        self.received += sum(len(data) for _, data in received)
        return task.result(received)

    def release(self) -> None:
        """Free the executors' caches. Spark removes any that these tasks miss when it stops."""
        if not self.end_workers():
            return
        releasing = on_workers(self._spark, spark_worker.release, self._executor)
        anywhere = self._context.parallelize([], self._registered())
        collect(self._anchors.get(max(self._anchors, default=0), anywhere).mapPartitions(releasing))
        for anchor in self._anchors.values():
            anchor.unpersist()


class _ConnectExecutors(ClusterWorkers):
    """Through Spark Connect, tasks run only as functions of a data frame's batches."""

    worth_a_round = 1e9

    def __init__(self, spark: Any, name: str, engine: SparkEngine) -> None:
        self._spark = spark
        master = self._setting("spark.master") or ""
        is_near = spark.client.host in ("localhost", "127.0.0.1")
        self.on_this_machine = is_near and master.startswith("local")
        self.slots = spark_size.slots(self._setting)
        if threads := re.match(r"local\[(\d+)", master):
            self.slots = int(threads[1])
        memory = int((engine.cache_mb or 0) * 2**20)
        self._executor = spark_worker.Executor(name, memory, spark_size.task_cores(self._setting))
        if not engine.job_per_round:
            say_job_per_round("workers cannot reach a client of Spark Connect")

    def _setting(self, name: str) -> str | None:
        from pyspark.errors import PySparkException

        try:
            return self._spark.conf.get(name, None)
        except PySparkException:  # A managed service may hide a setting.
            return None

    def _tasks(self, count: int) -> Any:
        return self._spark.range(0, count, 1, count)

    def run_job(self, task: remote.Task) -> Any:
        level = task.level(self.slots)
        tasks = -(-len(task.shards) >> level)
        mapping = on_workers(self._spark, spark_worker.map_batches, self._executor, task, level)
        nodes = self._tasks(tasks).mapInArrow(mapping, spark_worker.NODES)
        while tasks > FAN_IN:
            tasks = -(-tasks // FAN_IN)
            nodes = nodes.withColumn("task", (nodes["task"] / FAN_IN).cast("long"))
            combining = on_workers(self._spark, spark_worker.combine_batches, task)
            nodes = nodes.repartition(tasks, "task").mapInArrow(combining, spark_worker.NODES)
        received = [((row.level, row.position), row.partial) for row in collect(nodes)]
        self.sent += mapping.size  # type: ignore[attr-defined]
        self.received += sum(len(data) for _, data in received)
        return task.result(received)

    def release(self) -> None:
        releasing = on_workers(self._spark, spark_worker.release, self._executor)
        collect(self._tasks(self.slots).mapInArrow(releasing, spark_worker.NODES))
