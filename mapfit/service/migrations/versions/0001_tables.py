"""Data sets, their attributes and models, and training rounds."""

from typing import Any

from alembic import op
from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Integer,
    String,
    Text,
    UniqueConstraint,
)

revision, down_revision = "0001", None


def _table(name: str, owner: str | None, /, *more: Any, **required: Any) -> None:
    parent = ForeignKey(f"{owner}.id", ondelete="CASCADE")
    op.create_table(
        name,
        Column("id", Integer, primary_key=True),
        *[Column(f"{owner}_id", Integer, parent, nullable=False, index=True)] * bool(owner),
        *(Column(column, kind, nullable=False) for column, kind in required.items()),
        *more,
        sqlite_autoincrement=True,
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )


def upgrade() -> None:
    _table(
        "dataset",
        None,
        UniqueConstraint("name"),
        UniqueConstraint("uid"),
        name=String(100),
        uid=String(60),
        source=Text,
        description=Text,
        created=Text,
        task=Text,
        label=Text,
        training_rows=BigInteger,
        held_out_rows=Integer,
        options=JSON,
    )
    _table(
        "attribute",
        "dataset",
        name=Text,
        folded_name=Text,
        type=Text,
        is_label=Boolean,
        comment=Text,
    )
    _table(
        "model",
        "dataset",
        UniqueConstraint("name", "version"),
        Column("fingerprint", String(64), nullable=False, index=True),
        name=String(100),
        version=Integer,
        summary=JSON,
    )
    _table(
        "training",
        "dataset",
        UniqueConstraint("uid"),
        uid=String(8),
        plan=JSON,
        transform=Text,
        round=Integer,
        state=Text,
        weights=Text,
        loss=Double,
        history=JSON,
    )
    _table(
        "lease",
        "training",
        UniqueConstraint("key"),
        Column("weights", Text),
        Column("rows_used", Integer),
        Column("loss", Double),
        key=String(32),
        device=Text,
        round=Integer,
        slot=Integer,
        state=Text,
        expires=Double,
    )
