"""A Spark cluster's size, from its settings alone.

The executors that have registered so far are no guide. The default number of shards follows from
the size, and names checkpoints, so it must be the same in every run.
"""

import re
from collections.abc import Callable

Settings = Callable[[str], str | None]
"""Gives the value of one of Spark's settings, or None."""

UNKNOWN_SLOTS = 32
"""What is planned for where the settings set no limit."""


def is_dynamic(setting: Settings) -> bool:
    is_enabled = (setting("spark.dynamicAllocation.enabled") or "").lower() == "true"
    return is_enabled and not re.fullmatch(r"local(\[.*)?", setting("spark.master") or "")


def task_cores(setting: Settings) -> int:
    return int(setting("spark.task.cpus") or 1)


def capacity(setting: Settings) -> int | None:
    """How many tasks can run at once at most, if the settings say."""
    master = setting("spark.master") or ""
    cores = int(setting("spark.executor.cores") or 1)
    if local := re.match(r"local-cluster\[\s*(\d+)\s*,\s*(\d+)", master):
        total = int(local[1]) * int(local[2])
    elif is_dynamic(setting) and (most := setting("spark.dynamicAllocation.maxExecutors")):
        total = int(most) * cores
    elif master.startswith(("yarn", "k8s")) and not is_dynamic(setting):
        total = int(setting("spark.executor.instances") or 2) * cores
    elif master.startswith("spark:") and (most := setting("spark.cores.max")):
        total = int(most)
    else:
        return None
    return max(1, total // task_cores(setting)) if total < 1 << 20 else None


def slots(setting: Settings) -> int:
    """How many tasks to plan for."""
    if parallelism := setting("spark.default.parallelism"):
        return max(1, int(parallelism) // task_cores(setting))
    return capacity(setting) or UNKNOWN_SLOTS
