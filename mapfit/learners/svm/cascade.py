"""The cascade (Graf, Cosatto, Bottou, Durdanovic and Vapnik, 2004), as a state that asks for
rounds.

Each shard trains on its own rows and sends its support vectors. The driver solves their union,
and sends that model to all shards, which answer with the rows that violate it. When none does, the
model is the optimum over all rows, however they were split.

The driver pauses its solve so that it can be saved. For a kernel product that is too large for it,
it writes its rows once, and a round sends the multipliers that moved.

In Harp's scheme, every shard instead retrains on its rows plus all gathered support vectors, until
that set stops changing. That certifies nothing, so a last round measures the gap.
"""

import functools
import logging
import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mapfit.core import files
from mapfit.core.block import Block, join
from mapfit.core.plain import dumps, plain
from mapfit.core.rounds import PAUSE, Round
from mapfit.driver.job import Job
from mapfit.mappers import svm
from mapfit.reducers import add, concatenate
from mapfit.reducers.selections import Extremes, Lowest, Union
from mapfit.solvers.svm.kernels import KernelMatrix
from mapfit.solvers.svm.trainer import Solution, Trainer, Training

log = logging.getLogger("mapfit")

FEWEST_VIOLATORS = 4_096
"""A round may send this many violators, or as many as the driver holds rows if that is more."""


@plain("cascade")
@dataclass
class Cascade:
    trainer: Trainer
    scheme: str
    max_rounds: int
    stage: str
    """In order: "sample" (if a shard may lack a class), "train", then "solve" and "check" in turn,
    and "done". If the driver holds all rows, there is only "solve"."""
    merged: Block | None = None
    """The rows that the shards have sent."""
    training: Training | None = None
    solution: Solution | None = None
    solves: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._all_rows: Block | None = None
        self._matrix: KernelMatrix | None = None
        self._rows_uri: str | None = None

    def on(self, job: Job, kernel_budget: float | None, all_rows: Block | None) -> "Cascade":
        """Attach what a checkpoint leaves out, since a resumed job makes it again."""
        self._job = job
        self._all_rows = all_rows
        self._budget = kernel_budget or job.session.workers.worth_a_round
        if self.trainer.kernel.name == "linear":  # Its products cost only one pass over the rows.
            self._budget = math.inf
        return self

    @classmethod
    def finished(cls, trainer: Trainer, rows: Block, solution: Solution) -> "Cascade":
        """The state after one solve of all these rows, holding only the support vectors."""
        kept = replace(solution, beta=solution.beta[solution.is_support])
        return cls(trainer, "cascade", 1, "done", rows[solution.is_support], None, kept, solves=1)

    def continued(self, trainer: Trainer) -> "Cascade":
        """A cascade for fewer rows or other bounds, which starts from this finished one."""
        assert self.solution is not None
        training = Training.start(trainer, self.rows, self.solution.beta)
        other = Cascade(trainer, "cascade", self.max_rounds, "solve", self.merged, training)
        return other.on(self._job, self._budget, self._all_rows)

    @property
    def rows(self) -> Block:
        """The rows that the driver holds."""
        rows = self.merged if self._all_rows is None else self._all_rows
        assert rows is not None
        return rows

    @property
    def support(self) -> tuple[Block, np.ndarray]:
        """The support vectors and their multipliers, ordered by class, then by position."""
        assert self.solution is not None
        chosen = np.flatnonzero(self.solution.is_support)
        classes = self.rows.y[chosen] * (len(self.trainer.C) > 1)
        chosen = chosen[np.lexsort((self.rows.position[chosen], classes))]
        return self.rows[chosen], self.solution.beta[chosen]

    @property
    def progress(self) -> str:
        count = 0 if self.solution is None else int(self.solution.is_support.sum())
        return {
            "sample": "sampling rows of every class",
            "train": "training each shard",
            "solve": "kernel products",
        }.get(self.stage, f"checking rows against {count:,} support vectors")

    def ask(self) -> Round[Any] | None:
        match self.stage:
            case "sample":
                return Round(functools.partial(svm.class_samples, self.trainer), add)
            case "train":
                return Round(functools.partial(svm.support_vectors, self.trainer, self.merged), add)
            case "solve":
                if self.training is None or self.training.ready(self._budget):
                    return PAUSE
                return self._kernel_products(self.training)
            case "check":
                return Round(self._kkt_check(), add)
        return None

    def tell(self, result: Any) -> None:
        match self.stage:
            case "sample":
                self.merged = result.rows
                self.stage = "train"
            case "train":
                self._merge(result)
            case "solve":
                self._solve(result)
            case "check":
                self._add_violators(*result or (None, None))

    def _merge(self, union: Union) -> None:
        previous = self.merged
        self.merged = rows = join(union.rows)
        if self.scheme == "harp":
            is_stable = previous is not None and np.array_equal(rows.position, previous.position)
            self.history.append({"support_vectors": len(rows), "rows": len(rows), "gap": None})
            if not is_stable and len(self.history) < self.max_rounds:
                return
        self.training = Training.start(self.trainer, rows, np.concatenate(union.betas))
        self.stage = "solve"

    def _kernel_products(self, training: Training) -> Round[Any]:
        """One round for the product that each unfinished machine waits for."""
        if self._rows_uri is None:
            self._rows_uri = f"{self._job.folder()}/rows"
            files.write(self._rows_uri, dumps([self.trainer.kernel, self.rows.X]))
        updates = [solver.pending[0] for solver in training.running]
        products = [(one.targets, one.sources, one.coefs, one.exact) for one in updates]
        tasks = self._job.session.workers.slots
        mapper = functools.partial(svm.kernel_products, self._rows_uri, products, tasks)
        return Round(mapper, concatenate, tasks)

    def _solve(self, products: list[list[np.ndarray]] | None) -> None:
        """Take the tasks' parts of any kernel products, and solve until a checkpoint is due."""
        self.training = training = self.training or Training.start(self.trainer, self.rows)
        if products:
            for solver, *parts in zip(training.running, *products, strict=True):
                solver.apply(np.concatenate(parts))
        if self._matrix is None:
            log.info("solving for %s rows", f"{len(self.rows):,}")
            self._matrix = KernelMatrix(self.trainer.kernel, self.rows.X)
        seconds = self._job.session.engine.checkpoint_seconds
        training.advance(self._matrix, self.rows, self._budget, seconds)
        if training.is_done:
            self.solution = training.solution()
            self.training = self._matrix = self._rows_uri = None
            self.solves += 1
            self.stage = "check"
            if self._all_rows is not None:
                self._record(self.solution)
                self.stage = "done"

    def _kkt_check(self) -> svm.KKTCheck:
        assert self.solution is not None
        with np.errstate(invalid="ignore"):
            midpoint = (self.solution.highest + self.solution.lowest) / 2
        # There is no midpoint for a pair of which the driver lacks one class.
        bias = np.where(np.isfinite(midpoint), midpoint, np.nan_to_num(self.solution.bias))
        limit = max(FEWEST_VIOLATORS, len(self.rows)) // min(len(self.trainer.C), 8)
        limit *= self.scheme != "harp"
        return svm.KKTCheck(self.trainer, *self.support, bias, self.rows.position, limit)

    def _add_violators(self, outside: Extremes | None, violators: Lowest | None) -> None:
        """`outside` has the extreme gradients among the rows that the driver lacks."""
        own = self.solution
        assert own is not None
        overall = add(Extremes(own.highest, own.lowest), outside)
        gaps = overall.highest - overall.lowest
        # With no free multiplier, any bias between the extremes is optimal. Take the midpoint.
        is_undetermined = np.isfinite(gaps) & (own.highest < own.lowest)
        with np.errstate(invalid="ignore"):
            bias = np.where(is_undetermined, (overall.highest + overall.lowest) / 2, own.bias)
        self.solution = replace(own, bias=bias, highest=overall.highest, lowest=overall.lowest)
        self._record(self.solution)
        is_stable = (gaps <= np.maximum(self.trainer.tol, own.highest - own.lowest)).all()
        if is_stable or violators is None or not violators.rows or self.solves >= self.max_rounds:
            self.stage = "done"
        else:
            self.merged = join([self.rows, violators.rows])
            start = np.pad(own.beta, ((0, len(violators.rows)), (0, 0)))
            self.training = Training.start(self.trainer, self.merged, start)
            self.stage = "solve"

    def _record(self, solution: Solution) -> None:
        count = int(solution.is_support.sum())
        self.history.append({"support_vectors": count, "rows": len(self.rows), "gap": solution.gap})
        log.info("%s support vectors, gap %.3g", f"{count:,}", solution.gap)
