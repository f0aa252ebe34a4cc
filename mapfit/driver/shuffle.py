"""Shuffling a data set into Arrow files, which later jobs read without parsing."""

import functools

from mapfit.core import files
from mapfit.core.errors import InputError
from mapfit.core.files import PathLike
from mapfit.core.rounds import Round
from mapfit.data.columns import Columns
from mapfit.data.copying import Copier
from mapfit.data.dataset import Dataset
from mapfit.data.listing import INCOMPLETE
from mapfit.data.rows import Schema
from mapfit.driver import sharding
from mapfit.engines import Session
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
    copier = Copier(columns, *columns.for_copying())
    shards = sharding.make_shards(session, columns, Schema(), None, positions=True)
    count = count or len(shards)
    scatter = functools.partial(shuffle.scatter, copier, count, seed, session.folder())
    buckets: dict[int, list[str]] = {}
    for bucket, uri in session.run(Round(scatter, concatenate), shards, "scattering") or []:
        buckets.setdefault(bucket, []).append(uri)
    if not buckets:
        raise InputError(f"{data.name}: there are no rows")

    if files.scheme(target) != "s3":
        filesystem.makedirs(path, exist_ok=True)
    files.write(f"{target}/{INCOMPLETE}", b"")
    tasks = [(buckets[bucket], f"{target}/part-{bucket:05}.arrow") for bucket in sorted(buckets)]
    gather = functools.partial(shuffle.gather, copier)
    rows = session.run(Round(gather, add), tasks, "writing shards")
    filesystem.rm_file(f"{path}/{INCOMPLETE}")
    return rows or 0, len(tasks)
