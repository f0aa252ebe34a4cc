"""Shuffling a data set into Arrow files, which later jobs read without parsing."""

import functools

from mapfit.core import files
from mapfit.core.errors import InputError
from mapfit.core.files import PathLike
from mapfit.core.rounds import Round
from mapfit.data.columns import Columns
from mapfit.data.dataset import Dataset
from mapfit.data.files import INCOMPLETE
from mapfit.engines import Session
from mapfit.learners import sharding
from mapfit.mappers import shuffle
from mapfit.reducers import add, concatenate


def write_shuffled(
    session: Session, data: Dataset, output: PathLike, count: int | None, seed: int
) -> tuple[int, int]:
    """Returns the rows and the files written. The order depends only on the input and the seed."""
    target = files.absolute(output)
    session.workers.check_reach(target)
    filesystem, path = files.locate(target)
    if filesystem.exists(path) and (not filesystem.isdir(path) or filesystem.ls(path)):
        raise InputError(f"{output}: this is not an empty folder, and nothing is overwritten")
    columns = Columns(data)
    schema = columns.for_copying()
    shards = sharding.counted(session, sharding.make_shards(session, columns, schema, None))
    count = count or len(shards)
    scatter = functools.partial(shuffle.scatter, count, seed, session.folder())
    buckets: dict[int, list[str]] = {}
    for bucket, uri in session.run(Round(scatter, concatenate), shards, "scattering") or []:
        buckets.setdefault(bucket, []).append(uri)
    if not buckets:
        raise InputError(f"{data.name}: there are no rows")

    if files.scheme(target) != "s3":
        filesystem.makedirs(path, exist_ok=True)
    files.write(f"{target}/{INCOMPLETE}", b"")
    tasks = [(buckets[bucket], f"{target}/part-{bucket:05}.arrow") for bucket in sorted(buckets)]
    flags = {name for name, kind in columns.sources[0].columns if kind == "flag"}
    gather = functools.partial(shuffle.gather, set(schema.categories) - flags)
    rows = session.run(Round(gather, add), tasks, "writing shards")
    filesystem.rm_file(f"{path}/{INCOMPLETE}")
    return rows or 0, len(tasks)
