"""Connecting to SQLite, MySQL or MariaDB, and bringing its tables up to date."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import sqlalchemy
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import Session, sessionmaker

from mapfit.core.errors import InputError, MapfitError
from mapfit.service.home import Home

Database: TypeAlias = sessionmaker[Session]


@contextmanager
def connected(home: Home, address: str | None = None) -> Iterator[Database]:
    url = _url(address) if address else sqlalchemy.URL.create("sqlite", database=_file(home))
    settings = {} if url.get_backend_name() == "sqlite" else {"isolation_level": "READ COMMITTED"}
    engine = sqlalchemy.create_engine(url, pool_pre_ping=True, max_overflow=60, **settings)
    if engine.name == "sqlite":
        sqlalchemy.event.listen(engine, "connect", _set_up_sqlite)
    try:
        _migrate(engine)
        yield sessionmaker(engine, expire_on_commit=False)
    finally:
        engine.dispose()


def _file(home: Home) -> str:
    (path := home.path / "service.db").touch(mode=0o600)
    return str(path)


def _url(text: str) -> sqlalchemy.URL:
    try:
        url = sqlalchemy.make_url(text)
    except (ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("sqlite", "mysql", "mariadb"):
        raise InputError("--database takes mysql://USER:PASSWORD@HOST/NAME, or sqlite:///FILE")
    if url.database in (None, "", ":memory:"):
        raise InputError("--database must name a database that outlives the service")
    return url.set(drivername="mysql+pymysql") if url.get_backend_name() != "sqlite" else url


def _set_up_sqlite(connection: Any, _: Any) -> None:
    for pragma in ("busy_timeout=30000", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _migrate(engine: sqlalchemy.Engine) -> None:
    config = Config()
    scripts = str(Path(__file__).with_name("migrations"))
    config.set_main_option("script_location", scripts.replace("%", "%%"))
    try:
        with engine.begin() as connection:
            if engine.name == "sqlite":  # Python's driver would commit each table on its own.
                connection.exec_driver_sql("BEGIN")
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    except CommandError as error:
        raise InputError(f"{engine.url} needs a newer mapfit: {error}") from error
    except DBAPIError as error:
        raise MapfitError(f"cannot use the database {engine.url}: {error.orig}") from error
