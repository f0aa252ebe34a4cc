"""The database's tables. Every change here needs a file in migrations/versions."""

from typing import Any, ClassVar

from sqlalchemy import JSON, BigInteger, Double, ForeignKey, String, Text, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship


class Table(DeclarativeBase):
    type_annotation_map: ClassVar[dict[Any, Any]] = {str: Text, float: Double, dict[str, Any]: JSON}

    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)


def _owner(table: str) -> Mapped[int]:
    return mapped_column(ForeignKey(f"{table}.id", ondelete="CASCADE"), index=True)


class Dataset(Table):
    __tablename__ = "dataset"

    name: Mapped[str] = mapped_column(String(100), unique=True)
    uid: Mapped[str] = mapped_column(String(60), unique=True)
    """Names its folder, and starts the names of its models. It is never given out again."""
    source: Mapped[str]
    description: Mapped[str]
    created: Mapped[str]
    task: Mapped[str]
    label: Mapped[str]
    training_rows: Mapped[int] = mapped_column(BigInteger)
    held_out_rows: Mapped[int]
    options: Mapped[dict[str, Any]]
    """The keywords with which `mapfit.read` reads its folder."""
    attributes: Mapped[list["Attribute"]] = relationship(order_by="Attribute.id")


class Attribute(Table):
    __tablename__ = "attribute"

    dataset_id: Mapped[int] = _owner("dataset")
    name: Mapped[str]
    folded_name: Mapped[str]
    type: Mapped[str]
    is_label: Mapped[bool]
    comment: Mapped[str]


class Model(Table):
    """An index of what the service has put in the store. It can be rebuilt from there."""

    __tablename__ = "model"
    __table_args__ = (UniqueConstraint("name", "version"),)

    dataset_id: Mapped[int] = _owner("dataset")
    name: Mapped[str] = mapped_column(String(100))
    version: Mapped[int]
    fingerprint: Mapped[str] = mapped_column(String(64), index=True)
    summary: Mapped[dict[str, Any]]


class Training(Table):
    __tablename__ = "training"

    dataset_id: Mapped[int] = _owner("dataset")
    dataset: Mapped[Dataset] = relationship(lazy="joined")
    uid: Mapped[str] = mapped_column(String(8), unique=True)
    plan: Mapped[dict[str, Any]]
    transform: Mapped[str]
    round: Mapped[int]
    """The one that is open, from 1."""
    state: Mapped[str]
    weights: Mapped[str]
    """The checksum of the weights that the open round starts from, which names their file."""
    loss: Mapped[float]
    history: Mapped[list[dict[str, Any]]] = mapped_column(JSON)


class Lease(Table):
    __tablename__ = "lease"

    training_id: Mapped[int] = _owner("training")
    key: Mapped[str] = mapped_column(String(32), unique=True)
    """Known only to the device that holds it."""
    device: Mapped[str]
    round: Mapped[int]
    slot: Mapped[int]
    state: Mapped[str]
    """"open", "accepted" or "refused"."""
    expires: Mapped[float]
    weights: Mapped[str | None]
    rows_used: Mapped[int | None]
    loss: Mapped[float | None]
