"""python -m data_prep.download FOLDER: fetch the experiments' public data.

Each set has its own terms; docs/benchmarks.md credits them. Files that exist are left alone.
"""

import bz2
import gzip
import io
import itertools
import sys
import urllib.request
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from mapfit.core import files

LIBSVM = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets"
R = "https://vincentarelbundock.github.io/Rdatasets/csv"
GITHUB = "https://raw.githubusercontent.com"


class Source(NamedTuple):
    url: str
    convert: Callable[[bytes], bytes] = bytes
    """To the plain text that the experiments read."""


def without_row_names(table: bytes) -> bytes:
    return b"".join(line.partition(b",")[2] for line in io.BytesIO(table))


def first_fares(table: bytes) -> bytes:
    return b"".join(itertools.islice(io.BytesIO(table), 1 + 100_000))


def messages(archive: bytes) -> bytes:
    return zipfile.ZipFile(io.BytesIO(archive)).read("SMSSpamCollection")


SOURCES = {
    **{
        f"libsvm/{name}.gz": Source(f"{LIBSVM}/binary/{name}")
        for name in ("a9a", "a9a.t", "w8a", "mushrooms", "splice")
    },
    "libsvm/svmguide1": Source(f"{LIBSVM}/binary/svmguide1"),
    **{
        f"libsvm/{name}.gz": Source(f"{LIBSVM}/regression/{name}") for name in ("abalone", "cadata")
    },
    **{
        f"libsvm/{name}.gz": Source(f"{LIBSVM}/multiclass/{name}.bz2", bz2.decompress)
        for name in ("mnist", "mnist.t")
    },
    **{
        f"nist/{name}.dat": Source(
            f"https://www.itl.nist.gov/div898/strd/lls/data/LINKS/DATA/{name}.dat"
        )
        for name in ("Norris", "NoInt1", "Longley", "Wampler1", "Wampler3")
    },
    "ratings/InstEval.csv.gz": Source(f"{R}/lme4/InstEval.csv", without_row_names),
    "tabular/flights.csv.gz": Source(f"{R}/nycflights13/flights.csv", without_row_names),
    "tabular/covtype-sample-scaled.csv.gz": Source(
        f"{GITHUB}/ramp-kits/covertype/af435f432b221d5c205209d9331ca3b540a6a3a1/data/test.csv.gz",
        gzip.decompress,
    ),
    "tabular/nyc-taxi-fare-train.csv.gz": Source(
        f"{GITHUB}/dotnet/machinelearning-samples/main/datasets/taxi-fare-train.csv", first_fares
    ),
    "text/SMSSpamCollection.tsv.gz": Source(
        "https://archive.ics.uci.edu/static/public/228/sms+spam+collection.zip", messages
    ),
}


def download(folder: Path, sources: dict[str, Source]) -> list[str]:
    """Returns what failed. One site that is down does not keep the others from being tried."""
    failures = []
    for name, source in sources.items():
        if (target := folder / name).exists():
            continue
        print(f"{name}, from {source.url}", file=sys.stderr)
        try:
            with urllib.request.urlopen(source.url, timeout=60) as response:
                content = source.convert(response.read())
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            failures.append(f"{name}: {error}")
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        files.write(str(target), gzip.compress(content, 6) if name.endswith(".gz") else content)
    return failures


if __name__ == "__main__":
    sys.exit("\n".join(download(Path(sys.argv[1]), SOURCES)) or 0)
