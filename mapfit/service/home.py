"""The service's private folder on local disk.

secret                 signs the tokens
tokens/ID              one file for each token that has not been revoked
service.db             the database, unless a URL names another
datasets/UID/          a data set's rows, its transforms, and the weights of its rounds
scratch/               what can be made again; emptied at each start
"""

import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from mapfit.core import files
from mapfit.core.errors import InputError
from mapfit.core.files import PathLike
from mapfit.store import StoredModel, atomic


@dataclass(frozen=True)
class Home:
    store: str
    path: Path

    @classmethod
    def of(cls, store: PathLike, folder: PathLike | None = None) -> "Home":
        """By default it is `.service` in a local store, and else among the user's own data."""
        uri = files.absolute(store)
        atomic.check_scheme(uri)
        if folder is not None:
            if files.scheme(os.fspath(folder)) != "file":
                raise InputError(f"{folder}: the service's own folder must be on local disk")
            path = Path(files.absolute(folder))
        elif files.scheme(uri) == "file":
            path = Path(uri, ".service")
        else:
            digest = hashlib.sha256(uri.encode()).hexdigest()[:16]
            path = platformdirs.user_data_path("mapfit") / f"service-{digest}"
        if files.scheme(uri) == "file" and os.path.isfile(uri):
            raise InputError(f"{store} is a file, and a store is a folder of models")
        if files.scheme(uri) == "file" and StoredModel(uri).versions():
            raise InputError(f"{store} is one model: name the folder that holds it")
        for private in (path, path / "tokens", path / "datasets"):
            private.mkdir(mode=0o700, parents=True, exist_ok=True)
        return cls(uri, path)

    @property
    def scratch(self) -> Path:
        return self.path / "scratch"

    def dataset(self, uid: str) -> Path:
        return self.path / "datasets" / uid

    @contextmanager
    def occupied(self) -> Iterator[None]:
        """Lock the folder against other services, so that locks within this process suffice."""
        with (self.path / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another mapfit serve is using {self.path}") from None
            shutil.rmtree(self.scratch, ignore_errors=True)
            self.scratch.mkdir(mode=0o700)
            yield


def write_durably(path: Path, content: bytes, replace: bool = True) -> None:
    """A file that only this user can read. It is whole, and on disk, when this returns."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(prefix=".", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        atomic.sync(draft)
        (os.replace if replace else os.link)(draft, path)
        atomic.sync(path.parent)
    finally:
        Path(draft).unlink(missing_ok=True)
