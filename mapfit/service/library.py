"""The models in the store: listing, serving, adding and removing them.

The store is the truth. What jobs publish is read from it on every request. What the service adds
goes to the store first, and then into an index, which is repaired wherever the two differ.
"""

import logging
import os
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from mapfit.core import files
from mapfit.core.errors import InputError, MapfitError, quote
from mapfit.core.manifest import MANIFEST, ONNX
from mapfit.metrics import ALL_METRICS
from mapfit.models.model import Model
from mapfit.service import tables
from mapfit.service.database import Database
from mapfit.service.datasets import is_within
from mapfit.service.errors import Conflict, NotFound
from mapfit.service.home import Home
from mapfit.service.limits import MAX_MODELS
from mapfit.service.messages import Reference
from mapfit.store import StoredModel, Version, entries

log = logging.getLogger("mapfit")

COPY_SECONDS = 3_600
"""A local copy of a model's file is dropped when nobody has asked for it for this long."""


class Library:
    def __init__(self, home: Home, database: Database) -> None:
        self._home = home
        self._database = database
        self._changing = threading.Lock()
        (home.scratch / "copies").mkdir(exist_ok=True)

    def listed(self, owner: tables.Dataset | None, every: bool, limit: int) -> list[dict[str, Any]]:
        """Jobs' live versions, or `every` one, then all of the service's. The newest are first."""
        indexed = self.mend()
        query = select(tables.Model.summary, tables.Dataset.name).join(tables.Dataset)
        query = query.where(tables.Dataset.id == owner.id) if owner else query
        query = query.order_by(tables.Model.id.desc()).limit(limit)
        with self._database() as records:
            models = [summary | {"dataset": name} for summary, name in records.execute(query)]
        from_jobs = set() if owner else set(self._names()) - indexed
        live = {name: self._live(name) for name in from_jobs | {entry["name"] for entry in models}}
        for name in from_jobs:
            stored = self._stored_model(name)
            number = live[name]
            for version in stored.versions() if every or not number else [Version(stored, number)]:
                with suppress(InputError):  # `mapfit models` reports what is damaged.
                    models.append(_summary(version, "job") | {"dataset": None})
        models.sort(key=lambda entry: (entry["dataset"] is None, entry["created"]), reverse=True)
        del models[limit:]
        return [entry | {"live": live[entry["name"]] == entry["version"]} for entry in models]

    def version(self, wanted: Reference) -> Version:
        if wanted.name not in self._names():
            raise NotFound(f"there is no model named {quote(wanted.name)}")
        stored_model = self._stored_model(wanted.name)
        number = wanted.version or self._live(wanted.name)
        if number is None:
            raise NotFound(f"{quote(wanted.name)} has no live version: name a version")
        folder = f"{stored_model.uri}/{number}"
        if MANIFEST not in entries(folder) or not is_within(self._home, f"{folder}/{MANIFEST}"):
            raise NotFound(f"{quote(wanted.name)} has no version {number}")
        return Version(stored_model, number)

    def copy(self, version: Version, file: str) -> tuple[Path, str]:
        """A checked copy of one of its files on local disk, and its SHA-256."""
        if file == ONNX and not version.runs_on_phones:
            raise NotFound(f"{version} has no ONNX graph: {version.manifest['onnx']['error']}")
        checksum = version.checksum(file)
        path = self._home.scratch / "copies" / checksum
        try:
            os.utime(path)
        except FileNotFoundError:
            for old in path.parent.iterdir():
                with suppress(FileNotFoundError):
                    if old.stat().st_mtime < time.time() - COPY_SECONDS:
                        old.unlink()
            files.write(str(path), version.file(file))
        return path, checksum

    def add(self, owner: tables.Dataset, kind: str, model: Model) -> tuple[dict[str, Any], bool]:
        """Store a model, unless an equal one is there. Returns its summary, and if it is new."""
        stored_model = self._stored_model(f"{owner.uid}.{kind}")
        has_name = tables.Model.name == stored_model.name
        same = select(tables.Model.summary).where(
            has_name, tables.Model.fingerprint == model.training["fingerprint"]
        )
        with self._changing, self._database.begin() as records:
            self._mend(records, owner, stored_model)
            if known := records.scalar(same):
                return known | {"dataset": owner.name}, False
            if (records.scalar(select(func.count()).where(has_name)) or 0) >= MAX_MODELS:
                raise Conflict(f"{stored_model.name} holds the limit of {MAX_MODELS:,} models")
            records.add(row := _row(owner, stored_model.add(model)))
        return row.summary | {"dataset": owner.name}, True

    def promote(self, name: str, number: int) -> None:
        stored_model = self._stored_model(name)
        stored_model.promote(Version(stored_model, number))

    def remove(self, version: Version) -> None:
        stored_model = version.stored_model
        with self._changing:
            if version == stored_model.live() and len(stored_model.versions()) > 1:
                raise Conflict(f"{version} is live: promote another first, or remove the others")
            stored_model.remove(version)
        self.mend()

    def mend(self) -> set[str]:
        """Make the index agree with the store. Returns the names that it covers."""
        with self._changing, self._database.begin() as records:
            owners = {record.uid: record for record in records.scalars(select(tables.Dataset))}
            known = records.scalars(select(tables.Model.name).distinct())
            names = {n for n in (*self._names(), *known) if n.rpartition(".")[0] in owners}
            for name in sorted(names):
                self._mend(records, owners[name.rpartition(".")[0]], self._stored_model(name))
        return names

    def _mend(self, records: Session, owner: tables.Dataset, stored_model: StoredModel) -> None:
        has_name = tables.Model.name == stored_model.name
        indexed = set(records.scalars(select(tables.Model.version).where(has_name)))
        stored = set(stored_model.numbers())
        if gone := indexed - stored:
            records.execute(delete(tables.Model).where(has_name, tables.Model.version.in_(gone)))
        for number in sorted(stored - indexed):
            with suppress(InputError):  # It is damaged, or on S3 not yet whole.
                records.add(_row(owner, Version(stored_model, number)))

    def _names(self) -> list[str]:
        store = self._home.store
        visible = (name for name in entries(store) if not name.startswith("."))
        return [name for name in visible if is_within(self._home, f"{store}/{name}")]

    def _stored_model(self, name: str) -> StoredModel:
        return StoredModel(f"{self._home.store}/{name}", name)

    def _live(self, name: str) -> int | None:
        try:
            live = self._stored_model(name).live()
        except MapfitError as error:
            log.warning("%s", error)
            return None
        return live.number if live else None


def _row(owner: tables.Dataset, version: Version) -> tables.Model:
    manifest = version.manifest
    name = version.stored_model.name
    return tables.Model(
        dataset_id=owner.id,
        name=name,
        version=version.number,
        fingerprint=manifest["training"].get("fingerprint", manifest["checksum"]),
        summary=_summary(version, name.rpartition(".")[2].partition("-")[0]),
    )


def _summary(version: Version, kind: str) -> dict[str, Any]:
    manifest = version.manifest
    return {
        "name": version.stored_model.name,
        "version": version.number,
        "kind": kind,
        **{key: manifest[key] for key in ("learner", "task", "label", "created", "files")},
        **{key: manifest["training"].get(key) for key in ("rows", "by", "transform")},
        "metrics": {key: value for key, value in manifest["metrics"].items() if key in ALL_METRICS},
    }
