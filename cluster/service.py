"""`mapfit serve` and MariaDB on loopback, each in a process of its own."""

import getpass
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import pymysql

from cluster.hadoop import free_address
from mapfit.service.access import Role, Tokens
from mapfit.service.client import Client
from mapfit.service.home import Home


class Service:
    """Its log, and unless `store` names another its store, are in `folder`."""

    def __init__(self, folder: Path, *options: object, store: str | None = None) -> None:
        self.store, self.log = store or str(folder / "store"), folder / "service.log"
        self.home = Home.of(self.store, folder / "home" if store else None)
        self._options, self.port = ["--store", self.store, "--home", self.home.path, *options], 0

    def __enter__(self) -> Self:
        """After a stop, it starts again on the same port."""
        words = [sys.executable, "-m", "mapfit", "serve", "--port", self.port, *self._options]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(list(map(str, words)), stderr=log)
        while not (found := re.search(r"at (https?://[\d.]+:(\d+)) ", self.log.read_text())):
            if self.process.poll() is not None:
                raise RuntimeError(self.log.read_text())
            time.sleep(0.05)
        self.address, self.port = found[1], int(found[2])
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def token(self, role: Role = "admin", name: str = "") -> str:
        return Tokens(self.home).issue(role, 86_400, name)[0]

    def client(self, role: Role = "admin", **options: Any) -> Client:
        return Client(self.address, self.token(role), **{"patience": 0} | options)

    def add(self, name: str, content: bytes | str, **options: Any) -> dict[str, Any]:
        """Add a data set."""
        with self.client() as admin:
            query = {"name": name, **options}
            return admin.request("POST", "/data/add-dataset", query, content=content).json()


@contextmanager
def mariadb(folder: Path) -> Iterator[str]:
    """The URL of an empty database."""
    address = free_address()
    shared = ["--no-defaults", f"--datadir={folder / 'data'}", f"--user={getpass.getuser()}"]
    shared.append("--innodb-log-file-size=8M")
    install = ["mariadb-install-db", *shared, "--auth-root-authentication-method=normal"]
    subprocess.run(install, check=True, capture_output=True)
    daemon = shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin") or "mariadbd"
    port = int(address.rpartition(":")[2])
    listening = ["--bind-address=127.0.0.1", f"--port={port}", "--socket=socket"]
    with subprocess.Popen([daemon, *shared, *listening], stderr=subprocess.DEVNULL) as server:
        try:
            while not (folder / "data/socket").exists() and server.poll() is None:
                time.sleep(0.05)
            with pymysql.connect(host="127.0.0.1", port=port, user="root") as connection:
                connection.query("CREATE DATABASE mapfit")
            yield f"mariadb://root@{address}/mapfit"
        finally:
            server.kill()
