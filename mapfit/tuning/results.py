"""A search's outcomes as scikit-learn's `cv_results_`."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning

from mapfit.core.errors import InputError
from mapfit.core.plain import plain

Results = dict[str, Any]


@plain("outcome")
@dataclass(frozen=True)
class Outcome:
    """The result of one candidate on one split."""

    candidate: int
    split: int
    scores: list[float]
    fit_seconds: float = 0.0
    score_seconds: float = 0.0
    error: str | None = None
    converged: bool = True

    @classmethod
    def failed(cls, candidate: int, split: int, error: Exception) -> "Outcome":
        message = " ".join(str(error).split())
        return cls(candidate, split, [], error=f"{type(error).__name__}: {message}")


def tabulate(
    grid: list[Results], scorers: list[str], splits: int, outcomes: list[Outcome]
) -> Results:
    names = ["fit_time", "score_time", *(f"test_{name}" for name in scorers)]
    table = np.full((len(names), len(grid), splits), np.nan)
    errors: list[str | None] = [None] * len(grid)
    for outcome in sorted(outcomes, key=lambda outcome: outcome.split):
        values = [outcome.fit_seconds, outcome.score_seconds, *outcome.scores]
        table[: len(values), outcome.candidate, outcome.split] = values
        errors[outcome.candidate] = errors[outcome.candidate] or outcome.error
    results: Results = {"params": grid, "error": errors}
    for number, parameters in enumerate(grid):
        for name, value in parameters.items():
            if (key := f"param_{name}") not in results:
                results[key] = np.ma.MaskedArray(np.empty(len(grid), object), True)
            results[key][number] = value
    for name, scores in zip(names, table, strict=True):
        means = scores.mean(axis=1)
        results |= {f"mean_{name}": means, f"std_{name}": scores.std(axis=1)}
        if name.startswith("test_"):
            results |= {f"split{split}_{name}": scores[:, split] for split in range(splits)}
            ranks = stats.rankdata(np.nan_to_num(-means, nan=np.inf), "min")
            results[f"rank_{name}"] = ranks.astype(np.int32)
    return results


def report_failures(results: Results, scorer: str, outcomes: list[Outcome]) -> None:
    """Warn if some candidates failed, and raise if all did. A score of NaN is a failure."""
    errors = results["error"]
    is_undefined = np.isnan(results[f"mean_test_{scorer}"])
    for number in np.flatnonzero(is_undefined).tolist():
        errors[number] = errors[number] or "its score is not defined on some fold"
    if is_undefined.all():
        raise InputError(f"every candidate failed: {errors[0]}")
    if failed := list(filter(None, errors)):
        message = f"{len(failed)} of {len(errors)} candidates failed, and rank last: {failed[0]}"
        warnings.warn(message, FitFailedWarning, stacklevel=4)
    if unconverged := sum(not outcome.converged for outcome in outcomes):
        message = f"{unconverged} of the search's fits did not converge"
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
