"""Transforms: a recipe, fitted once to a data set's training rows, and then the same for all."""

import functools
import hashlib
import threading
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mapfit.core import plain
from mapfit.core.block import dense
from mapfit.core.errors import InputError, quote
from mapfit.core.rounds import fold
from mapfit.data import dataset
from mapfit.data.columns import Task
from mapfit.data.encoding import Encoding
from mapfit.data.names import Names
from mapfit.data.rows import Rows
from mapfit.driver import scoring
from mapfit.driver.job import job
from mapfit.engines import session
from mapfit.learners import parameter_parsing
from mapfit.mappers.scoring import evaluate_rows
from mapfit.models.model import Model
from mapfit.reducers import add
from mapfit.service.errors import Conflict, NotFound
from mapfit.service.home import Home, write_durably
from mapfit.service.limits import MAX_FEATURES, MAX_TRANSFORMS
from mapfit.service.messages import Recipe
from mapfit.service.rows import HELD_OUT, TRAINING, Stored
from mapfit.service.tables import Dataset
from mapfit.solvers.network import loss_for

SCORED_CELLS = 1 << 22


@plain.plain("transform")
@dataclass(frozen=True)
class Transform:
    id: str
    encoding: Encoding
    scale: str
    guess: float
    centre: float
    spread: float
    """Devices get a numeric label as (label - centre) / spread."""

    @property
    def outputs(self) -> int:
        """How many outputs a network needs."""
        classes = self.encoding.classes
        return loss_for(0 if classes is None else len(classes)).outputs

    @cached_property
    def about(self) -> dict[str, Any]:
        classes = self.encoding.classes
        return {
            "transform": self.id,
            "features": self.encoding.feature_names,
            "classes": None if classes is None else classes.tolist(),
            "outputs": self.outputs,
            "label_centre": self.centre,
            "label_spread": self.spread,
        }

    def apply(self, stored: Stored, numbers: np.ndarray) -> dict[str, np.ndarray]:
        """The rows of these numbers, in this order, as a device trains on them."""
        encoding = self.encoding
        order = np.argsort(numbers)
        at = 0
        X = np.empty((len(numbers), encoding.width), np.float32)
        y = np.empty(len(numbers), np.float32 if encoding.classes is None else np.int32)
        for rows in stored.read(encoding.schema, numbers[order]):
            places = order[at : at + len(rows)]
            at += len(rows)
            X[places] = dense(encoding.features(rows))
            y[places] = (encoding.targets(rows) - self.centre) / self.spread
        return {"X": X, "y": y}


class Transforms:
    """The data sets' transforms and rows. The most recently used ones stay open."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._fitting = threading.Lock()
        self._stored = functools.lru_cache(64)(Stored)
        self._loaded = functools.lru_cache(64)(lambda path: plain.loads(path.read_bytes()))

    def forget(self) -> None:
        """Close all files, so that the space of a removed data set is freed."""
        self._stored.cache_clear()

    def rows(self, owner: Dataset, side: str = TRAINING) -> Stored:
        stored = self._stored(self._home.dataset(owner.uid) / side)
        if len(stored) != (owner.training_rows if side == TRAINING else owner.held_out_rows):
            raise NotFound(f"rows of {quote(owner.name)} are missing from the service's folder")
        return stored

    def named(self, owner: Dataset, identifier: str) -> Transform:
        try:
            return self._loaded(self._path(owner, identifier))
        except FileNotFoundError:
            raise NotFound(f"{quote(owner.name)} has no transform {identifier}") from None

    def fitted(self, owner: Dataset, requested: Recipe) -> Transform:
        recipe = self._canonical(owner, requested)
        identifier = hashlib.sha256(f"{owner.uid}{recipe.model_dump()}".encode()).hexdigest()[:16]
        if not (path := self._path(owner, identifier)).exists():
            with self._fitting:
                if not path.exists():
                    if len(list(path.parent.glob("*"))) >= MAX_TRANSFORMS:
                        raise Conflict(f"a data set has at most {MAX_TRANSFORMS} transforms")
                    write_durably(path, plain.dumps(self._fit(owner, recipe, identifier)))
        return self.named(owner, identifier)

    def scored(self, owner: Dataset, model: Model) -> Model:
        """The model, with its metrics on the held-out rows."""
        held_out = self.rows(owner, HELD_OUT).read(model.encoding.schema)
        step = max(64, SCORED_CELLS // model.encoding.width)

        def sums(rows: Rows) -> Any:
            return evaluate_rows(model, replace(rows, position=np.arange(len(rows))))

        parts = (rows[at : at + step] for rows in held_out for at in range(0, len(rows), step))
        with np.errstate(all="ignore"):
            report = scoring.report(model, fold(add, map(sums, parts)))  # type: ignore[arg-type]
        if not np.isfinite(report.get("log_loss", 0) + report.get("rmse", 0)):
            raise InputError("the model's predictions are not finite")
        return replace(model, metrics=report | {"origin": f"held out of {owner.name}"})

    def _path(self, owner: Dataset, identifier: str) -> Path:
        return self._home.dataset(owner.uid) / "transforms" / identifier

    def _canonical(self, owner: Dataset, requested: Recipe) -> Recipe:
        """One spelling for requests that mean the same."""
        stored = self.rows(owner)
        chosen = set(map(Names(stored.names, owner.name).exact, requested.columns))
        words = {"text_mode", "vocabulary"} if owner.options["text"] else set()
        return Recipe(
            columns=[name for name in stored.names if name in chosen],
            scale=requested.scale or ("standard" if stored.is_table else "maxabs"),
            **requested.model_dump(include={"step", *words}),
        )

    def _fit(self, owner: Dataset, recipe: Recipe, identifier: str) -> Transform:
        steps: list[Any] = list(map(parameter_parsing.parse_step, recipe.step))
        folder = self._home.dataset(owner.uid)
        texts = [name for name in owner.options["text"] if name in (recipe.columns or [name])]
        options = owner.options | recipe.model_dump(include={"scale", "text_mode", "vocabulary"})
        options["text"] = texts
        data = dataset.read(folder / TRAINING, features=recipe.columns, **options)
        task: Task = "classify" if owner.task == "classify" else "regress"
        try:
            with session() as engine, job(data, task=task, engine=engine) as surveyed:
                encoding = surveyed.encoding
                for step in steps:
                    if type(step).__name__ != "PCA":  # Only PCA keeps wide rows sparse.
                        _check_width(encoding)
                    step.set_params(engine=engine, n_shards=None).fit(
                        replace(data, through=encoding)
                    )
                    encoding = encoding.then(step.model_.predictor.step)
        except InputError as error:
            raise InputError(str(error).replace(str(folder / TRAINING), owner.name)) from error
        _check_width(encoding)
        profile = surveyed.profile
        centre, spread = 0.0, 1.0
        if profile.target and recipe.scale != "none":
            centre = profile.totals.mean
            spread = float(profile.target.variance[0] ** 0.5) or 1.0
        return Transform(identifier, encoding, surveyed.scale, profile.totals.guess, centre, spread)


def _check_width(encoding: Encoding) -> None:
    if encoding.width > MAX_FEATURES:
        raise InputError(
            f"this makes {encoding.width:,} features, and the limit for devices is"
            f" {MAX_FEATURES:,}: choose fewer columns, words or bins, or begin with a pca step"
        )
