"""pyspark.ml's CrossValidator, without its repeated work."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Semaphore
from typing import Any, NamedTuple

import numpy as np
from pyspark import inheritable_thread_target
from pyspark.ml import Estimator, Pipeline, PipelineModel, tuning

SLOT_FITS = 3
"""Fits in flight for each executor slot. One fit leaves the cluster idle between its jobs."""
MOST_FITS = 32
SMALL_BYTES = 1 << 24
"""Below this, a fit's time goes to sending its plan to every partition in every iteration."""

Results = dict[int, tuple[float, list[Any]]]
"""By a candidate's number, its score and its fitted stages."""


class CrossValidator(tuning.CrossValidator):
    """A drop-in that fits each distinct prefix of a pipeline once for each fold, runs the folds at
    the same time, and chooses `parallelism` unless it is set. The folds and the result are
    pyspark's."""

    def _fit(self, dataset: Any) -> Any:
        estimator, maps = self.getEstimator(), self.getEstimatorParamMaps()
        with ExitStack() as stack:
            search = _Search(self, dataset.sparkSession, _size(stack, dataset) <= SMALL_BYTES)
            numbers = range(len(maps))
            folds = search.in_parallel(
                lambda sides: search.below(numbers, [], *sides), self._kFold(dataset)
            )
            scores = np.array([[fold[number][0] for number in numbers] for fold in folds])
            means, models = scores.mean(axis=0), None
            sign = 1 if self.getEvaluator().isLargerBetter() else -1
            best = estimator.fit(dataset, maps[np.nanargmax(sign * means)])
        if self.getCollectSubModels():
            whole = PipelineModel if isinstance(estimator, Pipeline) else lambda stages: stages[0]
            models = [[whole(fold[number][1]) for number in numbers] for fold in folds]
        model = tuning.CrossValidatorModel(best, means.tolist(), models, scores.std(0).tolist())
        return self._copyValues(model)


def _cached(stack: ExitStack, frame: Any) -> Any:
    """Until the stack closes, unless the user has cached it."""
    if not (frame.storageLevel.useMemory or frame.storageLevel.useDisk):
        stack.callback(frame.cache().unpersist)
    return frame


def _size(stack: ExitStack, frame: Any) -> int:
    """In bytes. Every fold reads the frame, so it stays cached."""
    _cached(stack, frame).count()
    return int(str(frame.select("*")._jdf.queryExecution().optimizedPlan().stats().sizeInBytes()))


class _Stage(NamedTuple):
    stage: Any
    key: str
    """What makes it the same as another."""


def _stages(stage: Any, settings: dict[Any, Any]) -> Iterator[_Stage]:
    if isinstance(stage, Pipeline):
        for inner in settings.get(stage.stages, stage.getStages()):
            yield from _stages(inner, settings)
    else:
        own = {param: value for param, value in settings.items() if param.parent == stage.uid}
        values = sorted((param.name, repr(value)) for param, value in own.items())
        yield _Stage(stage.copy(own), f"{stage.uid}{values}")


class _Search:
    def __init__(self, validator: CrossValidator, spark: Any, is_small: bool) -> None:
        self._spark, self._is_small = spark, is_small
        self._evaluator, self._maps = validator.getEvaluator(), validator.getEstimatorParamMaps()
        self._candidates = [list(_stages(validator.getEstimator(), one)) for one in self._maps]
        self._width = min(SLOT_FITS * spark.sparkContext.defaultParallelism, MOST_FITS)
        if validator.isSet(validator.parallelism):
            self._width = validator.getParallelism()
        self._turns = Semaphore(self._width)

    def in_parallel(self, work: Callable[[Any], Results], items: Sequence[Any]) -> list[Results]:
        with ThreadPoolExecutor(self._width) as pool:
            return list(pool.map(inheritable_thread_target(self._spark)(work), items))

    def below(self, numbers: Sequence[int], fitted: list[Any], train: Any, test: Any) -> Results:
        """Of some candidates, all of which begin with the stages `fitted`."""
        results, groups, depth = {}, dict[str, list[int]](), len(fitted)
        rest = {number: self._candidates[number][depth:] for number in numbers}
        for number, stages in rest.items():
            if stages:
                groups.setdefault(stages[0].key, []).append(number)
            else:
                with self._turns:
                    results[number] = self._evaluator.evaluate(test, self._maps[number]), fitted

        def branch(group: list[int]) -> Results:
            stage = rest[group[0]][0].stage
            with self._turns:
                model = stage.fit(train) if isinstance(stage, Estimator) else stage
            is_last = all(len(rest[number]) == 1 for number in group)
            passed = None if is_last else model.transform(train)
            return self.below(group, [*fitted, model], passed, model.transform(test))

        with ExitStack() as stack:
            if len(groups) > 1:
                if self._is_small and all(map(_ignores_partitions, rest.values())):
                    train, test = train.coalesce(1), test.coalesce(1)
                with self._turns:
                    train, test = self._held(stack, train), self._held(stack, test)
            for found in self.in_parallel(branch, list(groups.values())):
                results |= found
        return results

    def _held(self, stack: ExitStack, frame: Any) -> Any:
        if self._is_small and self._spark.sparkContext.master.partition("[")[0] == "local":
            return frame.localCheckpoint()  # It drops the plan, which a lost executor would need.
        return _cached(stack, frame)


def _ignores_partitions(stages: list[_Stage]) -> bool:
    """A seeded stage draws by partition, and one before the last may break ties by it."""
    return len(stages) == 1 and not stages[0].stage.hasParam("seed")
