"""Peak private memory of whole commands on large inputs. This reads Linux's /proc."""

import itertools
import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from experiments import inputs, timing


def header() -> None:
    timing.header("Work", "Time", "Peak private memory", "Rounds", "Converged")


def train(work: str, *words: str) -> None:
    with tempfile.TemporaryDirectory() as store:
        command = [
            sys.executable,
            "-m",
            "mapfit",
            "train",
            *words,
            "--model",
            f"{store}/m",
            "--json",
            "--quiet",
        ]
        began, peak = time.perf_counter(), 0
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            while process.poll() is None:
                with suppress(OSError, IndexError):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peak = max(peak, int(re.findall(r"RssAnon:\s*(\d+)", status)[0]))
                time.sleep(0.02)
            report = json.loads(process.communicate()[0])
    timing.row(
        work,
        f"{time.perf_counter() - began:.3g} s",
        f"{peak >> 10:,} MB",
        report["rounds"],
        report["converged"],
    )


def logistic() -> None:
    X, score = inputs.correlated(1_000_000, 100)
    with tempfile.TemporaryDirectory() as scratch:
        inputs.write_parquet(Path(scratch), X, inputs.coin_flips(score), 4)
        del X
        capped = ("--cache-mb", "256")
        train("Logistic, 1M x 100, cache of 256 MB", "logistic", scratch, *capped)
        for file, copy in itertools.product(list(Path(scratch).iterdir()), range(9)):
            file.with_stem(f"{file.stem}-{copy}").hardlink_to(file)
        train("Its files under ten names each: 8 GB", "logistic", scratch, *capped)


def svm() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        inputs.write_parquet(Path(scratch), *inputs.waves(500_000))
        train(
            "RBF SVC, 500,000 wave rows",
            "svc",
            scratch,
            "-p",
            "C=10",
            "-p",
            "gamma=2",
            "--scale",
            "none",
        )


ALL = [logistic, svm]
