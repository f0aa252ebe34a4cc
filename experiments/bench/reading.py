"""From a file to the rows that a learner starts from, beside other readers."""

import functools
import gzip
import tempfile
from pathlib import Path
from typing import Any

import pyarrow.csv
import pyarrow.parquet as pq
from sklearn.datasets import load_svmlight_file

import mapfit
from experiments import inputs
from experiments.timing import Side, race
from experiments.timing import race_header as header
from mapfit.data import dialect
from mapfit.data.columns import Columns
from mapfit.driver import sharding

__all__ = ["ALL", "header"]


def count_rows(path: object, **options: Any) -> int:
    """All that a job does before its survey: open, cut, parse and keep."""
    dialect.sniff.cache_clear()
    with mapfit.session() as live:
        columns = Columns(mapfit.read(path, **options))
        shards = sharding.make_shards(live, columns, columns.for_training("regress"), None)
        counting = mapfit.Round(lambda shard: sum(map(len, shard.rows())), mapfit.reducers.add)
        return live.run(counting, shards)


def compare(work: str, path: Path, peer: str, read: Any, **options: Any) -> None:
    ours = Side("mapfit", functools.partial(count_rows, path, **options), "{:,} rows".format)
    race(work, ours, Side(peer, lambda: read(str(path)), lambda found: f"{len(found):,} rows"))


def unpacked(name: str, folder: str) -> Path:
    file = Path(folder, Path(name).stem)
    file.write_bytes(gzip.decompress(inputs.path(name).read_bytes()))
    return file


def libsvm() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name in ("mnist", "w8a"):
            file = unpacked(f"libsvm/{name}.gz", folder)
            compare(
                f"LIBSVM text, {name}", file, "scikit-learn", lambda p: load_svmlight_file(p)[1]
            )


def tables() -> None:
    with tempfile.TemporaryDirectory() as folder:
        generated = Path(
            inputs.write_parquet(Path(folder, "x"), *inputs.correlated(1_000_000, 30), 1)
        )
        pyarrow.csv.write_csv(pq.read_table(generated), numbers := Path(folder, "numbers.csv"))
        compare("CSV, 1M x 30", numbers, "PyArrow", pyarrow.csv.read_csv)
        compare("Parquet, 1M x 30 in one row group", generated, "PyArrow", pq.read_table)
        parts = Path(inputs.write_parquet(Path(folder, "parts"), *inputs.correlated(1_000_000, 30)))
        compare("Parquet, 1M x 30 in eight files", parts, "PyArrow", pq.read_table)
        for name, file, label in (
            ("flights", "flights", "arr_delay"),
            ("cover type", "covtype-sample-scaled", "Cover_Type"),
        ):
            text = unpacked(f"tabular/{file}.csv.gz", folder)
            pq.write_table(pyarrow.csv.read_csv(text), typed := text.with_suffix(".parquet"))
            compare(f"CSV, {name}", text, "PyArrow", pyarrow.csv.read_csv, label=label)
            compare(f"Parquet, {name}", typed, "PyArrow", pq.read_table, label=label)


def small_files() -> None:
    """A whole fit, as each file could also cost time in every round."""

    def fit(path: Path) -> float:
        dialect.sniff.cache_clear()
        return float(mapfit.Ridge().fit(mapfit.read(path)).coef_[0])

    with tempfile.TemporaryDirectory() as folder:
        generated = inputs.write_parquet(Path(folder, "x"), *inputs.correlated(1_000_000, 10), 1)
        table = pq.read_table(generated)
        pyarrow.csv.write_csv(table, whole := Path(folder, "whole.csv"))  # It quotes the header.
        (parts := Path(folder, "parts")).mkdir()
        for number in range(5000):
            pyarrow.csv.write_csv(table.slice(200 * number, 200), parts / f"{number:04}.csv")
        sides = (
            Side(name, functools.partial(fit, path), "first slope {:.6f}".format)
            for name, path in (("mapfit", parts), ("mapfit, one file", whole))
        )
        race("Ridge on CSV, 1M x 10 in 5,000 files", *sides)


ALL = [libsvm, tables, small_files]
