"""pyspark.ml's CrossValidator, without its repeated work."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Semaphore
from typing import Any

import numpy as np
from pyspark import inheritable_thread_target
from pyspark.ml import Estimator, Pipeline, PipelineModel, tuning

SLOT_FITS = 3
"""Fits in flight for each executor slot. One fit leaves the cluster idle between its jobs."""
MOST_FITS = 32


class CrossValidator(tuning.CrossValidator):
    """A drop-in that fits each distinct prefix of a pipeline once for each fold, runs the folds at
    the same time, and chooses `parallelism` unless it is set. The folds and the result are
    pyspark's."""

    def _fit(self, dataset: Any) -> Any:
        estimator, maps, evaluator = (
            self.getEstimator(),
            self.getEstimatorParamMaps(),
            self.getEvaluator(),
        )
        slots = dataset.sparkSession.sparkContext.defaultParallelism
        parallelism = (
            self.getParallelism()
            if self.isSet(self.parallelism)
            else min(SLOT_FITS * slots, MOST_FITS)
        )
        search = _Search(
            dataset.sparkSession,
            evaluator,
            maps,
            [list(_stages(estimator, one)) for one in maps],
            Semaphore(parallelism),
            parallelism,
        )
        folds = search.in_parallel(
            lambda sides: search.below(range(len(maps)), [], *sides), self._kFold(dataset)
        )
        scores = np.array([[fold[number][0] for number in range(len(maps))] for fold in folds])
        means, models = scores.mean(axis=0), None
        if self.getCollectSubModels():
            whole = PipelineModel if isinstance(estimator, Pipeline) else lambda stages: stages[0]
            models = [[whole(fold[number][1]) for number in range(len(maps))] for fold in folds]
        best = np.nanargmax(means if evaluator.isLargerBetter() else -means)
        return self._copyValues(
            tuning.CrossValidatorModel(
                estimator.fit(dataset, maps[best]),
                means.tolist(),
                models,
                scores.std(axis=0).tolist(),
            )
        )


def _stages(stage: Any, settings: dict[Any, Any]) -> Iterator[tuple[Any, Any]]:
    """Each stage with these settings, and what makes it the same as another."""
    if isinstance(stage, Pipeline):
        for inner in settings.get(stage.stages, stage.getStages()):
            yield from _stages(inner, settings)
    else:
        own = {param: value for param, value in settings.items() if param.parent == stage.uid}
        yield (
            stage.copy(own),
            (stage.uid, sorted((param.name, repr(value)) for param, value in own.items())),
        )


class _Search:
    def __init__(
        self,
        spark: Any,
        evaluator: Any,
        maps: Any,
        candidates: list[Any],
        turns: Semaphore,
        width: int,
    ) -> None:
        self._spark, self._evaluator, self._maps, self._candidates = (
            spark,
            evaluator,
            maps,
            candidates,
        )
        self._turns, self._width = turns, width

    def in_parallel(self, work: Any, items: Sequence[Any]) -> list[Any]:
        with ThreadPoolExecutor(min(self._width, len(items))) as pool:
            return list(pool.map(inheritable_thread_target(self._spark)(work), items))

    def below(
        self, numbers: Sequence[int], fitted: list[Any], train: Any, test: Any
    ) -> dict[int, tuple[float, list[Any]]]:
        """Each candidate's score and stages. All of them begin with the stages `fitted`."""
        results, groups, depth = {}, dict[str, list[int]](), len(fitted)
        for number in numbers:
            if depth < len(self._candidates[number]):
                groups.setdefault(repr(self._candidates[number][depth][1]), []).append(number)
            else:
                with self._turns:
                    results[number] = self._evaluator.evaluate(test, self._maps[number]), fitted

        def branch(group: list[int]) -> dict[int, tuple[float, list[Any]]]:
            stage = self._candidates[group[0]][depth][0]
            with self._turns:
                model = stage.fit(train) if isinstance(stage, Estimator) else stage
            is_last = all(len(self._candidates[number]) == depth + 1 for number in group)
            return self.below(
                group,
                [*fitted, model],
                None if is_last else model.transform(train),
                model.transform(test),
            )

        with ExitStack() as stack:
            for frame in (train, test) if len(groups) > 1 else ():
                stack.callback(frame.cache().unpersist)
            for found in self.in_parallel(branch, list(groups.values())) if groups else ():
                results |= found
        return results
