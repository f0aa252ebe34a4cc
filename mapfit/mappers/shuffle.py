"""A shuffle in two rounds: shards scatter their rows to buckets, then each bucket is sorted."""

import numpy as np
import pyarrow as pa

from mapfit.core import files
from mapfit.core.sampling import uniform_hash
from mapfit.data.columnar import SHUFFLED
from mapfit.data.copying import Copier, joined
from mapfit.data.rows import INDEXED
from mapfit.data.shard import Shard
from mapfit.data.writing import arrow_file

KEY = "mapfit sort key"


def scatter(
    copier: Copier, buckets: int, seed: int, folder: str, shard: Shard
) -> list[tuple[int, str]]:
    """Write the shard's rows, divided at random. Returns each file's bucket and URI."""
    tables = list(copier.tables(shard.pieces))
    if not tables:
        return []
    table = joined(tables)
    table = table.append_column(KEY, [uniform_hash(shard.first + np.arange(len(table)), seed)])
    written = []
    owners = (table[KEY].to_numpy() * buckets).astype(int)
    order = np.argsort(owners, kind="stable")
    groups = np.unique(owners[order], return_index=True, return_counts=True)
    for bucket, start, count in zip(*groups, strict=True):
        written.append((int(bucket), f"{folder}/{bucket}-{shard.index}"))
        files.write(written[-1][1], arrow_file(table.take(order[start : start + count])))
    return written


def gather(copier: Copier, task: tuple[list[str], str]) -> int:
    """Join a bucket's files, sorted by their random keys, under the given URI. Returns its rows."""
    parts, uri = task
    table = joined([pa.ipc.open_file(files.read(part)).read_all() for part in parts])
    table = table.take(np.argsort(table[KEY].to_numpy())).drop_columns(KEY).combine_chunks()
    columns = dict(zip(table.column_names, table.columns, strict=True))
    if INDEXED in columns:  # Each chunk of LIBSVM text had its own width.
        kind, size, *stored = columns[INDEXED].chunk(0).flatten()
        widest = np.full(len(size), size.to_numpy().max())
        columns[INDEXED] = pa.StructArray.from_arrays(
            [kind, widest, *stored], fields=list(table[INDEXED].type)
        )
    files.write(uri, arrow_file(copier.finished(pa.table(columns), {SHUFFLED: b""})))
    return int(table.num_rows)
