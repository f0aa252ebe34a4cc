"""What engines with worker processes share: sending a round there, and running part of it."""

import functools
import inspect
import io
import pickle
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

import mapfit
from mapfit.core import files, scratch, threads
from mapfit.core.errors import MapfitError
from mapfit.core.rounds import Node, Round, Tree
from mapfit.data import cache
from mapfit.engines import bootstrap

PACKAGE = Path(mapfit.__file__).parent


@functools.cache
def code() -> bytes:
    """The package's source, as an archive for the workers."""
    return bootstrap.archive(PACKAGE)


@functools.cache
def installer() -> str:
    """The source of a script that defines `bootstrap.install` without importing mapfit."""
    return inspect.getsource(scratch) + inspect.getsource(bootstrap)


class _Pickler(cloudpickle.Pickler):
    """Sends the user's own functions and classes by value, as the workers cannot import them."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.registered: list[types.ModuleType] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | types.FunctionType):
            module = sys.modules.get(value.__module__)
            if (
                module
                and _is_users(module)
                and module.__name__ not in cloudpickle.list_registry_pickle_by_value()
            ):
                cloudpickle.register_pickle_by_value(module)
                self.registered.append(module)
        return super().reducer_override(value)


@functools.cache
def _is_users(module: types.ModuleType) -> bool:
    file = getattr(module, "__file__", None) or ""
    installed = (
        file.startswith((sysconfig.get_path("stdlib"), f"{PACKAGE}/")) or "-packages/" in file
    )
    return file.endswith(".py") and not installed and not module.__name__.startswith("pyspark")


def dumps(value: Any) -> bytes:
    data = io.BytesIO()
    pickler = _Pickler(data)
    try:
        pickler.dump(value)
    finally:
        for module in pickler.registered:
            cloudpickle.unregister_pickle_by_value(module)
    return data.getvalue()


@dataclass(frozen=True)
class _Failure:
    """A refusal travels as a result: retrying would not help, and its message must arrive whole."""

    error: MapfitError


def _reduce(reducer: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    failure = next((side for side in (left, right) if isinstance(side, _Failure)), None)
    return failure or reducer(left, right)


@dataclass(frozen=True)
class Task:
    """A round with its shards. Its partials come back pickled, each with its node of the tree."""

    round: Round[Any]
    shards: Sequence[Any]
    owners: frozenset[str]
    """The owners whose cache entries the worker should keep."""

    @staticmethod
    def fetch(uri: str) -> "Task":
        """Read a task that the driver wrote to its session's private folder."""
        task: Task = pickle.loads(files.read(uri))
        return task

    def level(self, slots: int) -> int:
        """The height of the subtrees that give each slot one task, or at most two."""
        return max(1, len(self.shards) // slots).bit_length() - 1

    def map(
        self, indices: Iterable[int], rows: cache.Cache, cores: int
    ) -> list[tuple[Node, bytes]]:
        tree = self.tree()
        rows.keep_only(self.owners)
        with cache.using(rows), threads.limited(cores), threads.blas(cores):
            for index in indices:
                try:
                    partial = self.round.mapper(self.shards[index])
                except MapfitError as error:
                    partial = _Failure(error)
                tree.add((0, index), partial)
        return _pickled(tree)

    def combine(self, nodes: Iterable[tuple[Node, bytes]]) -> list[tuple[Node, bytes]]:
        return _pickled(self.tree(nodes))

    def result(self, nodes: Iterable[tuple[Node, bytes]]) -> Any:
        return self.outcome(self.tree(nodes))

    def tree(self, nodes: Iterable[tuple[Node, bytes]] = ()) -> Tree[Any]:
        """The round's merge tree, with these pickled partials in it."""
        tree = Tree(functools.partial(_reduce, self.round.reducer), len(self.shards))
        for node, data in nodes:
            tree.add(node, pickle.loads(data))
        return tree

    @staticmethod
    def outcome(tree: Tree[Any]) -> Any:
        """The result of a complete tree. If a mapper refused its shard, that error is raised."""
        result = tree.result()
        if isinstance(result, _Failure):
            raise result.error
        return result


def _pickled(tree: Tree[Any]) -> list[tuple[Node, bytes]]:
    return [(node, cloudpickle.dumps(partial)) for node, partial in tree.nodes.items()]
