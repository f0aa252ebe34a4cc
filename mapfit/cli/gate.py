"""`--promote-if-better`: whether a new model may replace the live one."""

import dataclasses
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mapfit import store
from mapfit.cli.options import Options
from mapfit.core.errors import InputError, quote
from mapfit.data.columns import Columns
from mapfit.data.dataset import Dataset
from mapfit.data.names import folded
from mapfit.data.rows import Label, spellings
from mapfit.driver.comparison import Comparison
from mapfit.engines import Session
from mapfit.metrics import LOWER_IS_BETTER, METRICS, RATES
from mapfit.models.model import Model

UNGATED = "train once without --promote-if-better"
ROUNDING = 1e-9
"""Two fits of one problem may differ by this share of a score. Such a gain does not count."""


class Gate:
    """Compares a new model with the live one on `test`, and refuses an unfair comparison."""

    def __init__(self, session: Session, test: Dataset, args: Options) -> None:
        self._session = session
        self._test = test
        self._args = args
        self._metric = args["promote_if_better"]
        self._opened: dict[store.Version, tuple[Model, Comparison]] = {}
        self._outcomes: dict[store.Version, dict[str, Any]] = {}

    def check(self, live: store.Version) -> None:
        """Refuse before the fit, if it is already clear that no fair comparison is possible."""
        _, comparison = self._open(live)
        with self._comparing(live):
            comparison.check()

    def judged(self, model: Model, live: store.Version | None) -> Model:
        """The new model, with the comparison among its metrics."""
        if model.metrics.get(self._metric) is None:
            raise InputError(
                f"{self._metric} is not defined for these labels, so it cannot decide what goes"
                " live"
            )
        outcome = self._outcome(model, live) if live else {"metric": self._metric}
        return dataclasses.replace(model, metrics=model.metrics | {"gate": outcome})

    def objection(self, model: Model, live: store.Version) -> str | None:
        """Why the new model should not go live, if it should not."""
        outcome = self._outcome(model, live)
        new, old = outcome["score"], outcome["live_score"]
        gain = old - new if self._metric in LOWER_IS_BETTER else new - old
        rounding = ROUNDING * abs(old)
        wanted = self._args["min_gain"] or 0
        if gain > rounding and gain >= wanted - rounding:
            return None
        margin = f" by {wanted:g}" if wanted else ""
        return f"its {self._metric} of {new:.6g} does not beat {old:.6g} of {live}{margin}"

    def _outcome(self, model: Model, live: store.Version) -> dict[str, Any]:
        if live not in self._outcomes:
            loaded, comparison = self._open(live)
            _check_label(live, loaded, model.encoding.schema.label)
            _check_same_measure(live, loaded, model, self._metric)
            # With fewer training rows than before, the cut in time may have moved back.
            has_shrunk = self._test.holdout and model.training["rows"] < loaded.training["rows"]
            if loaded.provenance is None and has_shrunk:
                raise InputError(_unrecorded(live))
            with self._comparing(live):
                old, new = comparison.reports(model, self._args["beta"])
                if old.get(self._metric) is None or new.get(self._metric) is None:
                    raise InputError(
                        f"{self._metric} is not defined for both models on the {new['rows']:,} rows"
                        " that neither trained on"
                    )
            if not math.isfinite(old[self._metric]):
                raise InputError(
                    f"the predictions of {live} overflow on the test rows, so it has no"
                    f" {self._metric} to beat: {UNGATED}"
                )
            self._outcomes[live] = {
                "metric": self._metric,
                "rows": new["rows"],
                "score": new[self._metric],
                "live_version": live.number,
                "live_score": old[self._metric],
            }
        return self._outcomes[live]

    def _open(self, live: store.Version) -> tuple[Model, Comparison]:
        if live not in self._opened:
            with store.opening_live():
                model = live.load()
            if self._test.label:
                with self._comparing(live):
                    label = Columns(self._test).for_model(model.encoding, labelled=True).label
                _check_label(live, model, label)
            scored = METRICS.get(model.task, METRICS["unsupervised"])
            if self._metric not in scored or (self._metric == "log_loss" and not model.has_proba):
                raise InputError(
                    f"{live} is not scored by {self._metric}: compare by another metric, or"
                    f" {UNGATED}"
                )
            if model.provenance is None and not self._is_test_unseen(model):
                raise InputError(_unrecorded(live))
            with self._comparing(live):
                comparison = Comparison(self._session, model, self._test, self._args["shards"])
            self._opened[live] = model, comparison
        return self._opened[live]

    def _is_test_unseen(self, model: Model) -> bool:
        """Whether a model with no provenance can be assumed not to have trained on the test rows.

        That holds for --test files, and for a hold-out split by the same column as its own.
        """
        holdout = self._test.holdout
        order = model.encoding.schema.order
        return not holdout or bool(holdout.by and order and folded(holdout.by) == folded(order))

    @contextmanager
    def _comparing(self, live: store.Version) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(
                f"cannot compare with {live}: {error}. Give --test rows that are new, or the data"
                f" and hold-out options that it was trained with, or {UNGATED}"
            ) from error


def _unrecorded(live: store.Version) -> str:
    return (
        f"{live} does not record which rows it trained on, as it was saved from Python or by an"
        f" earlier mapfit, so it may have trained on the held-out rows: give --test, or {UNGATED}"
    )


def _check_label(live: store.Version, model: Model, label: Label | None) -> None:
    own = model.encoding.schema.label
    if folded(str(own)) != folded(str(label)):
        raise InputError(
            f"{live} predicts {quote(own)}, not {quote(label)}, so their scores cannot be compared:"
            f" give another --model, or {UNGATED}"
        )


def _check_same_measure(live: store.Version, old: Model, new: Model, metric: str) -> None:
    """Refuse a metric that would measure one thing for the live model, and another for the new."""
    if metric in (*RATES, "auc") and _classes(old) != _classes(new):
        raise InputError(
            f"{live} has other classes than the new model, so their {metric} cannot be compared:"
            f" compare by accuracy, or {UNGATED}"
        )
    if metric == "distortion" and _feature_space(old) != _feature_space(new):
        raise InputError(
            f"{live} has other features, scaling or steps than the new model, so their distortion"
            f" cannot be compared: {UNGATED}"
        )


def _classes(model: Model) -> list[str]:
    return [] if model.encoding.classes is None else spellings(model.encoding.classes)


def _feature_space(model: Model) -> tuple[Any, ...]:
    """What decides the units of distances between rows."""
    encoding = model.encoding
    features = {folded(name) for name in encoding.schema.features}
    return features, model.training["scale"], [type(step) for step in encoding.steps]
