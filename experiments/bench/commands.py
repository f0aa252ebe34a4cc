"""Whole commands, from the start of the process to its end."""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from experiments import inputs, timing

BIN, JOBS = Path(sys.executable).parent, Path(__file__).parents[2] / "jobs"
SIZES = (300, 1_000_000)


def header() -> None:
    timing.header("Command", *(f"{rows:,} x 20" for rows in SIZES))


def commands() -> None:
    mapfit, train = BIN / "mapfit", ("logistic", "rows.csv", "--model", "m")
    paths = {"PATH": f"{BIN}:{os.environ['PATH']}", "SPARK_LOCAL_IP": "127.0.0.1"}
    submit = (BIN / "spark-submit", "--conf", "spark.ui.enabled=false", JOBS / "train.py")
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(rows)) for rows in SIZES]
        for rows, folder in zip(SIZES, folders, strict=True):
            folder.mkdir()
            X, score = inputs.correlated(rows, 20)
            frame = pd.DataFrame(X.round(4)).add_prefix("x").assign(label=inputs.coin_flips(score))
            frame.to_csv(folder / "rows.csv", index=False)
        for name, *words in (
            ("`mapfit --help`", mapfit, "--help"),
            ("`mapfit train logistic`, from CSV", mapfit, "train", *train),
            ("`mapfit tune`, 3 values of C", mapfit, "tune", *train, "--grid", "C=0.1,1,10"),
            ("`mapfit predict`", mapfit, "predict", "m", "rows.csv"),
            ("`mapfit evaluate`", mapfit, "evaluate", "m", "rows.csv"),
            ("`mapfit show`", mapfit, "show", "m"),
            ("That training through `spark-submit`", *submit, *train),
            (
                "That training through mrjob's local runner",
                sys.executable,
                JOBS / "mr_train.py",
                *train,
            ),
        ):
            run = functools.partial(
                subprocess.run, words, env=os.environ | paths, check=True, capture_output=True
            )
            if words[0] == mapfit:
                run(cwd=folders[0])  # A machine's first run compiles.
            times = (timing.best_time(functools.partial(run, cwd=folder))[0] for folder in folders)
            timing.row(name, *(f"{seconds:.2g} s" for seconds in times))


ALL = [commands]
