"""The catalogue of data sets: adding, finding and removing them."""

import datetime
import os
import re
import secrets
import shutil
import tempfile
from pathlib import Path
from typing import Any

from sqlalchemy import delete, select
from sqlalchemy.exc import IntegrityError

from mapfit.core import files
from mapfit.core.errors import InputError, quote
from mapfit.data import dataset
from mapfit.data.columns import Columns, Task
from mapfit.data.listing import find
from mapfit.data.names import Names, folded
from mapfit.data.rows import Schema
from mapfit.driver.job import job
from mapfit.engines import Session
from mapfit.engines import session as open_session
from mapfit.learners.parameter_parsing import assignments
from mapfit.service import rows
from mapfit.service.database import Database
from mapfit.service.errors import Conflict, Forbidden, NotFound
from mapfit.service.home import Home
from mapfit.service.messages import NewDataset
from mapfit.service.tables import Attribute, Dataset
from mapfit.store import atomic

FEW_CLASSES = 20
"""Unless the task is named, a numeric label with more values than this means regression."""


class Datasets:
    def __init__(self, home: Home, database: Database) -> None:
        self._home = home
        self._database = database

    def all(self, attribute: str | None = None, kind: str | None = None) -> list[Dataset]:
        """Those that have an attribute of this name and type."""
        wanted = {"folded_name": attribute and folded(attribute), "type": kind}
        tests = {column: value for column, value in wanted.items() if value}
        query = select(Dataset).where(Dataset.attributes.any(None, **tests))
        with self._database() as records:
            return list(records.scalars(query.order_by(Dataset.name)))

    def named(self, name: str) -> Dataset:
        with self._database() as records:
            if record := records.scalar(select(Dataset).where(Dataset.name == name)):
                return record
        raise NotFound(f"there is no data set named {quote(name)}")

    def attributes(self, owner: Dataset) -> list[Attribute]:
        with self._database() as records:
            return list(records.merge(owner, load=False).attributes)

    def check_free(self, name: str) -> None:
        if any(record.name == name for record in self.all()):
            raise Conflict(f"there is a data set named {quote(name)} already")

    def add(self, new: NewDataset, upload: Path | None) -> tuple[Dataset, int]:
        """Copy the rows, then record them. Also returns how many had no label."""
        location = str(upload) if upload else self._within_store(new.path or "")
        with (
            tempfile.TemporaryDirectory(dir=self._home.scratch) as scratch,
            open_session() as session,
        ):
            (draft := Path(scratch, "rows")).mkdir()
            try:
                record, unlabelled = _copied(session, new, location, draft)
            except InputError as error:
                hidden = "|".join(map(re.escape, (location, str(draft / rows.TRAINING))))
                message = re.sub(hidden, lambda _: new.path or new.name, str(error))
                raise InputError(message) from error
            atomic.sync(draft)
            folder = draft.rename(self._home.dataset(record.uid))
            atomic.sync(folder.parent)
        try:
            with self._database.begin() as records:
                records.add(record)
        except IntegrityError:
            shutil.rmtree(folder)
            self.check_free(new.name)
            raise
        return record, unlabelled

    def remove(self, record: Dataset) -> None:
        """Its models stay in the store."""
        with self._database.begin() as records:
            records.execute(delete(Dataset).where(Dataset.id == record.id))
        shutil.rmtree(self._home.dataset(record.uid), ignore_errors=True)

    def _within_store(self, path: str) -> str:
        outside = Forbidden(f"{quote(path)} is not a path in the store")
        if not re.fullmatch(r"[^./\\*?\[:][^/\\*?\[:]*(/[^./\\*?\[:][^/\\*?\[:]*)*/?", path):
            raise outside
        location = f"{self._home.store}/{path.rstrip('/')}"
        if not is_within(self._home, location):
            raise outside
        try:
            listed = find(location)
        except (InputError, OSError):
            raise NotFound(f"the store has no data at {quote(path)}") from None
        if not all(is_within(self._home, file.uri) for file in listed):
            raise outside
        return location


def is_within(home: Home, uri: str) -> bool:
    """Whether a URI, with links followed, lies in the store and outside the private folder."""
    if files.scheme(uri) != "file":
        return True
    real = Path(os.path.realpath(uri))
    is_private = real.is_relative_to(home.path.resolve())
    return real.is_relative_to(os.path.realpath(home.store)) and not is_private


def _copied(session: Session, new: NewDataset, location: str, folder: Path) -> tuple[Dataset, int]:
    roles = {"label", "features", "ignore", "categorical", "text"}
    dialect = {"columns", "delimiter", "decimal", "quote", "dates", "header"}
    data = dataset.read(location, **new.model_dump(include=roles | dialect))
    columns = Columns(data)
    schema = columns.for_training(new.task or "classify")
    assert schema.label is not None
    label = schema.label.column
    training, held_out, unlabelled = rows.copy(session, columns, schema, new.holdout, folder)
    if not (training and held_out):
        raise InputError(f"{location}: {training + held_out} rows with a label are too few")
    kept = {*schema.features, label}
    above = schema.label.above
    options: dict[str, Any] = {
        "label": label if above is None else f"{label}>{above!r}",
        "categorical": sorted(columns.declared & kept),
        "text": schema.texts,
    }
    task = _task(session, dataset.read(folder / rows.TRAINING, **options), new.task)
    slug = "-".join(re.findall(r"[a-z0-9]+", new.name.lower()))[:40] or "data"
    record = Dataset(
        name=new.name,
        uid=f"{slug}-{secrets.token_hex(3)}",
        source=new.source,
        description=new.description,
        created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        task=task,
        label=str(schema.label),
        training_rows=training,
        held_out_rows=held_out,
        options=options,
        attributes=_attributes(schema, task, assignments(new.comment, "comment")),
    )
    return record, unlabelled


def _task(session: Session, data: dataset.Dataset, requested: Task | None) -> Task:
    """Survey the rows as a fit would, so that what it would refuse is refused now."""
    try:
        with job(data, task=requested or "classify", engine=session) as surveyed:
            label = surveyed.encoding.schema.label
            n_classes = len(surveyed.profile.class_rows)
        if requested or n_classes <= FEW_CLASSES or (label and label.is_text):
            return requested or "classify"
    except InputError:
        label = Columns(data).for_training("classify").label
        if requested or (label and (label.is_text or label.above is not None)):
            raise
    return _task(session, data, "regress")


def _attributes(schema: Schema, task: Task, comments: dict[str, str]) -> list[Attribute]:
    assert schema.label is not None
    kinds = {} if schema.is_named else {"features": "vector"}
    for kind, names in (
        ("number", schema.numbers),
        ("date", schema.date_features),
        ("category", schema.categories),
        ("text", schema.texts),
    ):
        kinds |= dict.fromkeys(names, kind)
    kinds[schema.label.column] = "category" if task == "classify" else "number"
    columns = Names(list(kinds), "comment")
    comments = {columns.exact(name): text for name, text in comments.items()}
    return [
        Attribute(
            name=name,
            folded_name=folded(name),
            type=kind,
            is_label=name == schema.label.column,
            comment=comments.get(name, ""),
        )
        for name, kind in kinds.items()
    ]


def described(record: Dataset) -> dict[str, Any]:
    fields = ("name", "source", "description", "created", "task", "label")
    return {name: getattr(record, name) for name in (*fields, "training_rows", "held_out_rows")}
