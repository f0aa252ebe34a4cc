from pathlib import Path

import pandas as pd
import pytest

import mapfit
from tests import samples


def test_the_command_ranks_writes_and_publishes(cli):
    samples.table().assign(once=["rare"] + ["usual"] * 299).to_csv("data.csv", index=False)
    words = (
        "tune",
        "ridge",
        "data.csv",
        "--label",
        "spent",
        "--model",
        "m",
        "--step",
        "bins",
        "--grid",
        "alpha=-1,1,1e4",
        "--grid",
        "bins.n_bins=2,8",
    )
    outcome = cli(
        *words, "--results", "all.csv", "--plot", "all.png", "--holdout", 0.2, "--time-by", "age"
    )
    table = pd.read_csv("all.csv")
    assert (
        outcome.out.startswith("rank  alpha")
        and table["rmse"][:4].is_monotonic_increasing
        and "alpha must be" in table["error"][5]
    )
    assert (
        cli(*words, "--json").json["best"] == {"alpha": 1, "bins.n_bins": 8}
        and mapfit.load("m").alpha == 1
    )
    Path("job.yaml").write_text(
        "grid: {alpha: [1e4, 2]}\nholdout: 0.3\nsplit-by: income\ngroup-by: age\n"
    )
    assert cli(*words[:7], "--conf", "job.yaml", "--json").json["best"] == {"alpha": 2}
    assert Path("all.png").read_bytes().startswith(b"\x89PNG")
    assert "no parameter" in cli(*words, "--grid", "gamma=1").refusal


@pytest.mark.parametrize(
    "options",
    ["forest --label bought -p n_estimators=8", "als --label spent -p user=age -p item=city"],
)
def test_chunk_counts_are_compared_by_time_and_error(options, cli):
    samples.table().to_csv("data.csv", index=False)
    candidates = cli(
        "tune",
        *options.split(),
        "data.csv",
        "--grid",
        "n_chunks=1,4",
        "--folds",
        3,
        "--model",
        "m",
        "--json",
    ).json["candidates"]
    assert {one["n_chunks"] for one in candidates} == {"1", "4"} and all(
        one["fit_seconds"] > 0 for one in candidates
    )
