"""Fitting an ordinary, serial estimator to a chunk."""

import fcntl
import functools
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mapfit.core import threads
from mapfit.core.block import Block
from mapfit.core.errors import InputError, MapfitError
from mapfit.mappers.chunks import Chunk
from mapfit.models.external import readable
from mapfit.models.trees import Trees

IDLE_SECONDS = 60
_starting = threading.Lock()
FREES_THE_GIL = (
    "mapfit.",
    "sklearn.svm.",
    "sklearn.tree.",
    "sklearn.neighbors.",
    "sklearn.linear_model.",
    "sklearn.ensemble._forest",
    "sklearn.naive_bayes",
)


def last_step(estimator: Any) -> tuple[str, Any]:
    """The prefix of the final estimator's parameters, and that estimator."""
    if not hasattr(estimator, "steps"):
        return "", estimator
    prefix, last = last_step(estimator.steps[-1][1])
    return f"{estimator.steps[-1][0]}__{prefix}", last


def holds_the_gil(estimator: Any) -> bool:
    """Whether its fit holds the GIL. That is assumed of any estimator that is not listed."""
    return not type(last_step(estimator)[1]).__module__.startswith(FREES_THE_GIL)


def uses_global_rng(value: Any) -> bool:
    """Whether an estimator, or one nested in it, may draw from a process-wide random generator.

    LIBLINEAR does, and LIBSVM for probabilities. It is assumed of other libraries' estimators.
    """
    if isinstance(value, list | tuple):
        return any(map(uses_global_rng, value))
    if isinstance(value, type) or not hasattr(value, "get_params"):
        return False
    parameters = value.get_params(deep=False)
    library = type(value).__module__.partition(".")[0]
    return (
        library not in ("sklearn", "mapfit")
        or (library == "sklearn" and type(value).__name__ in ("LinearSVC", "LinearSVR"))
        or parameters.get("solver") == "liblinear"
        or parameters.get("probability") is True
        or uses_global_rng([*parameters.values()])
    )


def needs_own_process(estimator: Any) -> bool:
    """Whether fits on threads would take turns, or disturb each other's random numbers."""
    return holds_the_gil(estimator) or uses_global_rng(estimator)


def with_global_seed(seed: int, function: Callable[[], Any]) -> Any:
    """Call a function with Python's and NumPy's global generators seeded, then restore them."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()  # noqa: NPY002
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    try:
        return function()
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


def in_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in one of a pool of processes, with the caller's budget of threads."""
    try:
        with _starting:
            pool = _process_pool()
        return pool.submit(_with_thread_limit, threads.budget(), function, *arguments).result()
    except BrokenExecutor as error:
        _process_pool.cache_clear()
        raise MapfitError(f"a worker process died, perhaps for lack of memory: {error}") from error


@functools.cache
def _process_pool() -> Any:
    """A pool of our own, since joblib expects to be the only user of loky's shared one."""
    from joblib.externals.loky import ProcessPoolExecutor

    return ProcessPoolExecutor(threads.cores(), timeout=IDLE_SECONDS)


def _with_thread_limit(budget: int, function: Callable[..., Any], *arguments: Any) -> Any:
    with threads.limited(budget), _native_thread_pools().limit(limits=budget):
        return function(*arguments)


@functools.cache
def _native_thread_pools() -> Any:
    import sklearn.utils  # noqa: F401  It loads OpenMP, which must be loaded to be found.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def fit(estimator: Any, rows: Block, is_weighted: bool) -> Any:
    weights = {f"{last_step(estimator)[0]}sample_weight": rows.weight} if is_weighted else {}
    try:
        return estimator.fit(readable(estimator, rows.X), rows.y, **weights)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{type(estimator).__name__} refused a chunk of {len(rows):,} rows: {error}"
        ) from error


@dataclass(frozen=True)
class FitChunks:
    """Fits a task's chunks, one after another. A chunk of one class gets no estimator."""

    make: Callable[[float], Any]
    """An unfitted estimator, for a chunk of this weight."""
    is_weighted: bool
    isolate: bool
    devices: Sequence[Any]
    lock_folder: Callable[[], Path]
    """Gives the private folder of the machine that it is called on."""
    seed: int

    def __call__(self, chunks: list[Chunk]) -> list[tuple[Any, float, np.ndarray | None]]:
        """Each chunk's estimator, weight and classes."""
        return [self._fit(rows) for chunk in chunks if (rows := chunk.rows())]

    def _fit(self, rows: Block) -> tuple[Any, float, np.ndarray | None]:
        weight = float(rows.weight.sum())
        classes = np.unique(rows.y) if rows.y.dtype.kind == "i" else None
        if classes is not None and len(classes) == 1:
            return None, weight, classes
        estimator = self.make(weight)
        work = functools.partial(fit, estimator, rows, self.is_weighted)
        if uses_global_rng(estimator):
            work = functools.partial(with_global_seed, self.seed, work)
        if not self.devices:
            return in_process(work) if self.isolate else work(), weight, classes
        from joblib.externals.loky import ProcessPoolExecutor

        # A library reads this setting once, so each fit gets a new process.
        with (
            _free_device(self.devices, self.lock_folder()) as device,
            ProcessPoolExecutor(1, env={"CUDA_VISIBLE_DEVICES": device}) as process,
        ):
            return process.submit(work).result(), weight, classes


@contextmanager
def _free_device(devices: Sequence[Any], folder: Path) -> Iterator[str]:
    """Wait for a device that none of this user's other chunks is using on this machine."""
    while True:
        for device in map(str, devices):
            with open(f"{folder}/device-{device.encode().hex()}", "w") as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                yield device
                return
        time.sleep(0.05)


def grow(
    tree: Any, class_factors: np.ndarray | None, seed: int, task: tuple[Chunk, range]
) -> list[tuple[int, Trees]]:
    """Some trees of a forest, each on its own bootstrap sample of the chunk.

    Rows are drawn by their weight, times their class's factor. Regression has no factors.
    """
    from scipy import sparse
    from sklearn.base import clone

    chunk, tree_numbers = task
    if not (rows := chunk.rows()):
        return []
    X = readable(tree, rows.X).astype(np.float32)
    X = X.tocsc() if sparse.issparse(X) else X
    weight = rows.weight if class_factors is None else rows.weight * class_factors[rows.y]
    shares = weight / weight.sum()
    outputs = 1 if class_factors is None else len(class_factors)
    grown = []
    for number in tree_numbers:
        rng = np.random.default_rng([seed, number])
        fitted = clone(tree).set_params(random_state=int(rng.integers(2**31)))
        fitted.fit(X, rows.y, rng.multinomial(len(rows), shares).astype(float))
        classes = getattr(fitted, "classes_", np.zeros(1, int))
        grown.append((number, Trees.of(fitted.tree_, classes, outputs)))
    return grown
