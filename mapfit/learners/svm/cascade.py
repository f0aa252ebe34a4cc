"""The cascade (Graf, Cosatto, Bottou, Durdanovic and Vapnik, 2004), as a state that asks for
rounds.

Each shard trains on its own rows and sends its support vectors. The driver solves their union,
and sends that model to all shards, which answer with the rows that violate it. When none does, the
model is the optimum over all rows, however they were split.

In Harp's scheme, every shard instead retrains on its rows plus all gathered support vectors, until
that set stops changing. That certifies nothing, so a last round measures the gap.
"""

import dataclasses
import functools
import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mapfit.core.block import Block, join
from mapfit.core.plain import plain
from mapfit.core.rounds import Round
from mapfit.learners.svm import kernel_products
from mapfit.mappers import svm
from mapfit.reducers import add, concatenate
from mapfit.reducers.selections import Extremes, Lowest, Union
from mapfit.solvers.svm.trainer import Machines, Trainer

log = logging.getLogger("mapfit")

FEWEST_VIOLATORS = 4_096
"""A round may send as many violators as the driver holds rows, and never has to send fewer than
this."""


@plain("cascade")
@dataclass
class Cascade:
    trainer: Trainer
    scheme: str
    max_rounds: int
    stage: str
    """Starts at "gather" (one solve of all rows), "lend" or "train"; goes on to "check" and
    "done"."""
    pool: Block | None = None
    """The rows that the driver holds."""
    machines: Machines | None = None
    solves: int = 0
    has_every_row: bool = False
    history: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def finished(cls, trainer: Trainer, rows: Block, machines: Machines) -> "Cascade":
        """The state after one solve of all these rows, holding only the support vectors."""
        kept = dataclasses.replace(machines, beta=machines.beta[machines.is_support])
        return cls(trainer, "cascade", 1, "done", rows[machines.is_support], kept, solves=1)

    @property
    def progress(self) -> str:
        held = 0 if self.machines is None else int(self.machines.is_support.sum())
        return {
            "gather": "gathering the rows",
            "lend": "lending each shard rows of every class",
            "train": "training each shard",
        }.get(self.stage, f"checking rows against {held:,} support vectors")

    def ask(self) -> Round[Any] | None:
        match self.stage:
            case "gather":
                return Round(functools.partial(svm.everything, self.trainer), concatenate)
            case "lend":
                return Round(functools.partial(svm.lend, self.trainer), add)
            case "train":
                return Round(functools.partial(svm.support_vectors, self.trainer, self.pool), add)
            case "check":
                return Round(self._check(), add)
        return None

    def tell(self, result: Any) -> None:
        match self.stage:
            case "gather":
                self._solve_all(join(result), None)
            case "lend":
                self.pool = result.rows
                self.stage = "train"
            case "train":
                self._gathered(result)
            case "check":
                self._checked(*result or (None, None))

    def continued(self, trainer: Trainer) -> "Cascade":
        """A cascade for fewer rows or other bounds, which starts from this finished one."""
        assert self.pool is not None and self.machines is not None
        other = Cascade(trainer, "cascade", self.max_rounds, "check")
        solve = other._solve_all if self.has_every_row else other._solve
        solve(self.pool, self.machines.beta)
        return other

    @property
    def support(self) -> tuple[Block, np.ndarray]:
        """The support vectors and their multipliers: by class if there are classes, then by
        position."""
        assert self.pool is not None and self.machines is not None
        chosen = np.flatnonzero(self.machines.is_support)
        classes = self.pool.y[chosen] * (len(self.trainer.C) > 1)
        chosen = chosen[np.lexsort((self.pool.position[chosen], classes))]
        return self.pool[chosen], self.machines.beta[chosen]

    def _solve_all(self, rows: Block, start: np.ndarray | None) -> None:
        self._solve(rows, start)
        self._record()
        self.stage = "done"
        self.has_every_row = True

    def _gathered(self, union: Union) -> None:
        rows = join(union.rows)
        if self.scheme == "harp":
            is_stable = self.pool is not None and np.array_equal(rows.position, self.pool.position)
            self.history.append({"support_vectors": len(rows), "rows": len(rows), "gap": None})
            self.pool = rows
            if not is_stable and len(self.history) < self.max_rounds:
                return
        self._solve(rows, np.concatenate(union.betas))
        self.stage = "check"

    def _solve(self, rows: Block, start: np.ndarray | None) -> None:
        log.info("solving for %s rows", f"{len(rows):,}")
        self.pool = rows
        self.machines = self.trainer.train(
            kernel_products.space(self.trainer.kernel, rows.X), rows, start
        )
        self.solves += 1

    def _check(self) -> svm.Check:
        assert self.pool is not None and self.machines is not None
        machines = self.machines
        with np.errstate(invalid="ignore"):
            middle = (machines.highest + machines.lowest) / 2
        # A pair of which the driver lacks one class has no middle, so its bias is the level.
        level = np.where(np.isfinite(middle), middle, np.nan_to_num(machines.bias))
        limit = max(FEWEST_VIOLATORS, len(self.pool)) // min(len(self.trainer.C), 8)
        limit *= self.scheme != "harp"
        return svm.Check(self.trainer, *self.support, level, self.pool.position, limit)

    def _checked(self, outside: Extremes | None, violators: Lowest | None) -> None:
        assert self.pool is not None and self.machines is not None
        own = self.machines
        every = add(Extremes(own.highest, own.lowest), outside)
        gaps = every.highest - every.lowest
        # With no free multiplier the bias may lie anywhere between the extremes, so take the
        # middle.
        is_open = np.isfinite(gaps) & (own.highest < own.lowest)
        with np.errstate(invalid="ignore"):
            bias = np.where(is_open, (every.highest + every.lowest) / 2, own.bias)
        self.machines = dataclasses.replace(
            own, bias=bias, highest=every.highest, lowest=every.lowest
        )
        self._record()
        is_stable = (gaps <= np.maximum(self.trainer.tol, own.highest - own.lowest)).all()
        if is_stable or violators is None or not violators.rows or self.solves >= self.max_rounds:
            self.stage = "done"
        else:
            start = np.pad(own.beta, ((0, len(violators.rows)), (0, 0)))
            self._solve(join([self.pool, violators.rows]), start)

    def _record(self) -> None:
        assert self.pool is not None and self.machines is not None
        support = int(self.machines.is_support.sum())
        gap = self.machines.gap
        self.history.append({"support_vectors": support, "rows": len(self.pool), "gap": gap})
        log.info("%s support vectors, gap %.3g", f"{support:,}", gap)
