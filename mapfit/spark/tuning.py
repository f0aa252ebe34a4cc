"""pyspark.ml's CrossValidator, without its repeated work."""

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from threading import Semaphore
from typing import Any

import numpy as np
from pyspark.ml import Estimator, Pipeline, PipelineModel, tuning

from mapfit.engines.spark_session import for_thread
from mapfit.tuning import results
from mapfit.tuning.candidates import Candidate
from mapfit.tuning.prefix_tree import Group, SplitRows, walk

SLOT_FITS = 3
"""Fits in flight for each executor slot. One fit leaves the cluster idle between its jobs."""
MOST_FITS = 32
SMALL_BYTES = 1 << 24
"""Below this, a fit's time goes to sending its plan to every partition in every iteration."""


class CrossValidator(tuning.CrossValidator):
    """A drop-in that fits each distinct prefix of a pipeline once for each fold, runs the folds at
    the same time, and chooses `parallelism` unless it is set. The folds and the result are
    pyspark's, except that a candidate that fails gets a metric of NaN and a warning."""

    def _fit(self, dataset: Any) -> Any:
        estimator = self.getEstimator()
        maps = self.getEstimatorParamMaps()
        candidates = []
        for number, settings in enumerate(maps):
            stages, keys = zip(*_stages(estimator, settings), strict=True)
            candidates.append(Candidate(number, list(stages), list(keys), {}))
        with ExitStack() as stack:
            search = _Search(self, dataset.sparkSession, _size(stack, dataset) <= SMALL_BYTES)
            folds = [_FrameRows(k, search, *sides) for k, sides in enumerate(self._kFold(dataset))]
            parts = search.in_parallel(lambda rows: walk(rows, candidates), folds)
            outcomes = [one for part in parts for one in part]
            table = results.tabulate([{}] * len(maps), ["score"], len(folds), outcomes)
            results.report_failures(table, "score", outcomes)
            means = table["mean_test_score"]
            sign = 1 if self.getEvaluator().isLargerBetter() else -1
            best = estimator.fit(dataset, maps[np.nanargmax(sign * means)])
        models = None
        if self.getCollectSubModels():
            models = [
                [search.models.get((k, n)) for n in range(len(maps))] for k in range(len(folds))
            ]
        deviations = table["std_test_score"].tolist()
        return self._copyValues(
            tuning.CrossValidatorModel(best, means.tolist(), models, deviations)
        )


def _cached(stack: ExitStack, frame: Any) -> Any:
    """Until the stack closes, unless the user has cached it."""
    if not (frame.storageLevel.useMemory or frame.storageLevel.useDisk):
        stack.callback(frame.cache().unpersist)
    return frame


def _size(stack: ExitStack, frame: Any) -> int:
    """In bytes. Every fold reads the frame, so it stays cached."""
    _cached(stack, frame).count()
    return int(str(frame.select("*")._jdf.queryExecution().optimizedPlan().stats().sizeInBytes()))


def _stages(stage: Any, settings: dict[Any, Any]) -> Iterator[tuple[Any, str]]:
    """Each stage with its settings, and a key that is equal for equal stages."""
    if type(stage) is Pipeline:
        for inner in settings.get(stage.stages, stage.getStages()):
            yield from _stages(inner, settings)
    else:  # A stage that holds others, such as OneVsRest, passes their settings on.
        holds_others = any(stage.hasParam(name) for name in ("classifier", "estimator", "stages"))
        own = {key: to for key, to in settings.items() if holds_others or key.parent == stage.uid}
        values = sorted((key.parent, key.name, repr(value)) for key, value in own.items())
        yield stage.copy(own), f"{stage.uid}{values}"


class _Search:
    def __init__(self, validator: CrossValidator, spark: Any, is_small: bool) -> None:
        self.validator = validator
        self.is_small = is_small
        self.models: dict[tuple[int, int], Any] = {}
        """The fitted candidates, by fold and number."""
        self._spark = spark
        self._width = min(SLOT_FITS * spark.sparkContext.defaultParallelism, MOST_FITS)
        if validator.isSet(validator.parallelism):
            self._width = validator.getParallelism()
        self.turns = Semaphore(self._width)

    def in_parallel(self, work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        with ThreadPoolExecutor(self._width) as pool:
            return list(pool.map(for_thread(self._spark, work), items))

    def held(self, stack: ExitStack, frame: Any) -> Any:
        if self.is_small and self._spark.sparkContext.master.partition("[")[0] == "local":
            return frame.localCheckpoint()  # It drops the plan, which a lost executor would need.
        return _cached(stack, frame)


@dataclass(frozen=True)
class _FrameRows(SplitRows):
    split: int
    search: _Search
    train: Any
    test: Any
    fitted: tuple[Any, ...] = ()

    def _fit(self, stage: Any) -> Any:
        with self.search.turns:
            return stage.fit(self.train) if isinstance(stage, Estimator) else stage

    def after(self, step: Any) -> "_FrameRows":
        model = self._fit(step)
        train, test = map(model.transform, (self.train, self.test))
        return replace(self, train=train, test=test, fitted=(*self.fitted, model))

    def evaluate(self, group: Group) -> list[results.Outcome]:
        validator = self.search.validator
        model = self._fit(group[0].stages[-1])
        predictions = model.transform(self.test)
        if type(validator.getEstimator()) is Pipeline:
            model = PipelineModel([*self.fitted, model])
        outcomes = []
        for one in group:  # They can differ in the evaluator's settings.
            self.search.models[self.split, one.number] = model
            settings = validator.getEstimatorParamMaps()[one.number]
            with self.search.turns:
                score = validator.getEvaluator().evaluate(predictions, settings)
            outcomes.append(results.Outcome(one.number, self.split, [score]))
        return outcomes

    def fork(self, branch: Callable[..., Any], groups: list[Group]) -> list[Any]:
        """Branches run at the same time, on rows that are computed once."""
        sides = [self.train, self.test]
        rest = [one.stages[len(self.fitted) :] for group in groups for one in group]
        with ExitStack() as stack:
            if len(groups) > 1:
                if self.search.is_small and all(map(_ignores_partitions, rest)):
                    sides = [side.coalesce(1) for side in sides]
                with self.search.turns:
                    sides = [self.search.held(stack, side) for side in sides]
            rows = replace(self, train=sides[0], test=sides[1])
            return self.search.in_parallel(functools.partial(branch, rows), groups)


def _ignores_partitions(stages: list[Any]) -> bool:
    """A seeded stage draws by partition, and one before the last may break ties by it."""
    return len(stages) == 1 and not stages[0].hasParam("seed")
