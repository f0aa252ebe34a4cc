"""Training rounds: devices lease disjoint slices, and what they return is averaged.

All state is in the database and in files that were written before it names them, so a round goes
on after a restart. There is no timer: each request first closes a round that is due.
"""

import math
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from mapfit.core.errors import InputError
from mapfit.models.model import Model
from mapfit.service import networks, slices, tensors
from mapfit.service.averaging import Update, average
from mapfit.service.database import Database
from mapfit.service.errors import Conflict, NotFound
from mapfit.service.home import Home, write_durably
from mapfit.service.library import Library
from mapfit.service.messages import Plan, Result
from mapfit.service.tables import Dataset, Lease, Training
from mapfit.service.transforms import Transforms

DEFAULT_ROWS = 10_000


class Rounds:
    def __init__(
        self, home: Home, database: Database, transforms: Transforms, library: Library
    ) -> None:
        self._home = home
        self._database = database
        self._transforms = transforms
        self._library = library
        self._lock = threading.Lock()

    def start(self, owner: Dataset, plan: Plan) -> dict[str, Any]:
        transform = self._transforms.fitted(owner, plan.recipe)
        share = owner.training_rows // plan.devices
        rows = plan.rows or min(share, DEFAULT_ROWS, slices.most_rows(transform))
        if not 0 < rows <= share:
            raise InputError(
                f"{owner.training_rows:,} training rows make {plan.devices} slices of at most"
                f" {share:,} rows"
            )
        slices.check_size(transform, rows)
        layout = networks.layout_of(transform, plan.settings)
        weights = layout.initial(np.random.default_rng(plan.settings.seed)).astype(np.float32)
        with self._database.begin() as records:
            training = Training(
                dataset=records.merge(owner, load=False),
                uid=secrets.token_hex(3),
                plan=plan.model_dump() | {"rows": rows},
                transform=transform.id,
                round=1,
                state="running",
                history=[],
            )
            training.weights = self._save(training, weights)
            training.loss = self._loss(training, weights)
            records.add(training)
        return _described(training, [])

    def listed(self) -> list[dict[str, Any]]:
        with self._database() as records:
            numbers = records.scalars(select(Training.id).order_by(Training.id.desc())).all()
        trainings = []
        for number in numbers:
            with self._opened(number) as (_, training, leases):
                trainings.append(_described(training, leases))
        return trainings

    def stop(self, number: int) -> dict[str, Any]:
        """What the open round has accepted is averaged first."""
        with self._opened(number) as (records, training, leases):
            if any(lease.state == "accepted" for lease in leases):
                self._close(records, training, leases)
            training.state = "stopped" if training.state == "running" else training.state
        return _described(training, [])

    def lease(self, number: int, device: str) -> dict[str, Any]:
        """A device that asks again gets the lease that it holds."""
        with self._opened(number) as (records, training, leases):
            if training.state != "running":
                return {"state": training.state}
            now = time.time()
            plan = Plan(**training.plan)
            held = [other for other in leases if other.state == "open" and other.expires > now]
            lease = next((other for other in held if other.device == device), None)
            if lease is None:
                taken = {
                    other.slot for other in leases if other in held or other.state == "accepted"
                }
                is_barred = any(
                    other.device == device and other.state == "refused" for other in leases
                )
                if is_barred or len(taken) == plan.devices:
                    return {"state": "wait", "round": training.round}
                lease = Lease(
                    training_id=number,
                    key=secrets.token_hex(16),
                    device=device,
                    round=training.round,
                    slot=min(set(range(plan.devices)) - taken),
                    state="open",
                    expires=now + plan.lease_seconds,
                )
                records.add(lease)
        return {"state": "leased", "round": lease.round, "lease": lease.key}

    def work(self, key: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """A lease's slice, with the weights to start from and the settings to train by."""
        with self._leased(key) as (_, training, _leases, lease):
            if lease.state != "open" or lease.round != training.round:
                raise Conflict("this lease is over: ask for another")
            weights = self._load(training, training.weights)
        plan = Plan(**training.plan)
        owner = training.dataset
        rows = training.plan["rows"]
        transform = self._transforms.named(owner, training.transform)
        random = np.random.default_rng([plan.settings.seed, lease.round])
        by_slot = random.choice(owner.training_rows, (plan.devices, rows), replace=False)
        numbers = by_slot[lease.slot]
        arrays = transform.apply(self._transforms.rows(owner), numbers)
        seed = int(random.integers(2**31, size=plan.devices)[lease.slot])
        about = transform.about | {
            "dataset": owner.name,
            "rows": rows,
            "settings": plan.settings.model_dump() | {"seed": seed},
            "warnings": slices.warnings(transform, arrays["y"]),
        }
        return arrays | {"row": numbers.astype(np.uint32), "weights": weights}, about

    def submit(self, result: Result) -> dict[str, Any]:
        """A late result counts if nobody has done its slice since. A repeated one counts once."""
        with self._leased(result.lease) as (records, training, leases, lease):
            start = self._load(training, training.weights)
            weights = tensors.unsealed(result, len(start))
            checksum = tensors.checksum(weights)
            if lease.state == "accepted" and lease.weights == checksum:
                return {"state": "accepted", "loss": lease.loss}
            accepted = [other for other in leases if other.state == "accepted"]
            is_over = lease.state != "open" or lease not in leases or training.state != "running"
            if is_over or any(other.slot == lease.slot for other in accepted):
                raise Conflict("this lease is over: ask for another")
            if result.rows > training.plan["rows"]:
                raise InputError(f"the slice has only {training.plan['rows']:,} rows")
            lease.loss = self._loss(training, weights)
            lease.state = "refused"
            reason = None
            if checksum in (training.weights, *(other.weights for other in accepted)):
                reason = "these weights are in the round already"
            elif lease.loss > training.loss and lease.loss > self._baseline_loss(training):
                reason = "on held-out rows, it is worse than both its start and a constant guess"
            else:
                lease.state = "accepted"
                lease.rows_used = result.rows
                lease.weights = self._save(training, weights)
                if len(accepted) + 1 == training.plan["devices"]:
                    self._close(records, training, leases)
        return {"state": lease.state, "loss": lease.loss, "reason": reason}

    @contextmanager
    def _opened(self, number: int) -> Iterator[tuple[Session, Training, list[Lease]]]:
        """A training and the leases of its open round, in a transaction."""
        with self._lock:
            with self._database.begin() as records:
                training, leases = _fetched(records, number)
                all_expired = all(lease.expires < time.time() for lease in leases)
                if all_expired and any(lease.state == "accepted" for lease in leases):
                    self._close(records, training, leases)
            with self._database.begin() as records:
                training, leases = _fetched(records, number)
                yield records, training, leases
            self._remove_old_weights(training, leases)

    @contextmanager
    def _leased(self, key: str) -> Iterator[tuple[Session, Training, list[Lease], Lease]]:
        query = select(Lease).where(Lease.key == key)
        with self._database() as records:
            number = getattr(records.scalar(query), "training_id", None)
        if number is not None:
            with self._opened(number) as (records, training, leases):
                if lease := records.scalar(query):
                    yield records, training, leases, lease
                    return
        raise NotFound("there is no such lease, or it ended some rounds ago")

    def _close(self, records: Session, training: Training, leases: list[Lease]) -> None:
        """Publish the average if it beats the current model. Repeating this changes nothing."""
        updates = [
            Update(self._load(training, lease.weights), lease.rows_used, lease.loss)
            for lease in leases
            if lease.weights and lease.rows_used and lease.loss is not None
        ]
        mean, count = average(updates, lambda weights: self._loss(training, weights))
        entry = {"round": training.round, "returned": len(updates), "averaged": count}
        if mean.loss < training.loss:
            by = f"round {training.round}, averaged over {count} of {len(updates)} slices"
            model = self._model(training, mean.weights, mean.rows, by=by, rounds=training.round)
            summary, _ = self._library.add(training.dataset, f"rounds-{training.uid}", model)
            self._library.promote(summary["name"], summary["version"])
            training.weights = self._save(training, mean.weights)
            training.loss = mean.loss
            entry |= {key: summary[key] for key in ("version", "metrics")}
        training.history = [*training.history, entry | {"loss": training.loss}]
        training.state = "running" if training.round < training.plan["rounds"] else "done"
        training.round += 1
        old = (Lease.training_id == training.id) & (Lease.round < training.round - 2)
        records.execute(delete(Lease).where(old))

    def _model(self, training: Training, weights: np.ndarray, rows: int, **more: Any) -> Model:
        transform = self._transforms.named(training.dataset, training.transform)
        model = networks.model_of(transform, Plan(**training.plan).settings, weights, rows, **more)
        return self._transforms.scored(training.dataset, model)

    def _loss(self, training: Training, weights: np.ndarray) -> float:
        metrics = self._model(training, weights, 0).metrics
        return float(metrics["log_loss"] if "log_loss" in metrics else metrics["rmse"])

    def _baseline_loss(self, training: Training) -> float:
        """The loss of giving all classes equal probability, or of always predicting the mean."""
        transform = self._transforms.named(training.dataset, training.transform)
        if (classes := transform.encoding.classes) is not None:
            return math.log(len(classes))
        model = self._model(training, self._load(training, training.weights), 0)
        return float(model.metrics["baseline"]["rmse"])

    def _folder(self, training: Training) -> Path:
        return self._home.dataset(training.dataset.uid) / f"rounds-{training.uid}"

    def _save(self, training: Training, weights: np.ndarray) -> str:
        checksum = tensors.checksum(weights)
        write_durably(self._folder(training) / checksum, weights.astype("<f4").tobytes())
        return checksum

    def _load(self, training: Training, checksum: str) -> np.ndarray:
        return np.fromfile(self._folder(training) / checksum, "<f4")

    def _remove_old_weights(self, training: Training, leases: list[Lease]) -> None:
        needed = {
            training.weights,
            *(lease.weights for lease in leases if lease.round == training.round),
        }
        for path in self._folder(training).glob("*"):
            if path.name not in needed:
                path.unlink(missing_ok=True)


def _fetched(records: Session, number: int) -> tuple[Training, list[Lease]]:
    if (training := records.get(Training, number)) is None:
        raise NotFound(f"there is no training {number}")
    query = select(Lease).where(Lease.training_id == number, Lease.round == training.round)
    return training, list(records.scalars(query.order_by(Lease.slot, Lease.id)))


def _described(training: Training, leases: list[Lease]) -> dict[str, Any]:
    return training.plan | {
        "training": training.id,
        "state": training.state,
        "round": min(training.round, training.plan["rounds"]),
        "returned": sum(lease.state == "accepted" for lease in leases),
        "model": f"{training.dataset.uid}.rounds-{training.uid}",
        "loss": training.loss,
        "history": training.history,
    }
