"""Makes the driver's mapfit importable on a worker that may lack it, or have another version.

This module travels as source, so it imports only the standard library at the top.
"""

import hashlib
import importlib
import io
import os
import shutil
import stat
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path


def user_folder() -> Path:
    """This user's own folder for temporary files on this machine."""
    folder = Path(tempfile.gettempdir(), f"mapfit-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077 or not stat.S_ISDIR(status.st_mode):
        raise PermissionError(f"{folder} is not private to this user: remove it, or set TMPDIR")
    return folder


def archive(package: Path) -> bytes:
    """The package's source as a zip file, whose bytes depend on nothing else."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as zipped:
        for file in sorted([*package.rglob("*.py"), *package.glob("*.pyi")]):
            name = file.relative_to(package.parent).as_posix()
            zipped.writestr(zipfile.ZipInfo(name), file.read_bytes())
    return data.getvalue()


def digest(code: bytes) -> str:
    return hashlib.sha256(code).hexdigest()[:24]


def install(wanted: str, hint: str, fetch: Callable[[], bytes]) -> None:
    """Put the code with this digest first on the path: from the driver's folder `hint`, or
    unpacked.

    It is unpacked once per machine, to a folder in which Numba can keep what it compiles.
    """
    if "mapfit" in sys.modules:
        return
    home = Path(hint).parent
    if not (os.access(hint, os.W_OK) and digest(archive(Path(hint))) == wanted):
        home = user_folder() / f"code-{wanted}"
        if not home.exists():
            draft = tempfile.mkdtemp(dir=home.parent)
            zipfile.ZipFile(io.BytesIO(fetch())).extractall(draft)
            try:
                os.rename(draft, home)
            except OSError:  # Another task was first.
                shutil.rmtree(draft)
    sys.path.insert(0, str(home))
    importlib.invalidate_caches()
    try:
        try:
            importlib.import_module("mapfit")
        finally:
            sys.path.remove(str(home))
        importlib.import_module("mapfit.engines.remote")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"the workers' Python, {sys.executable}, lacks {error.name}. mapfit ships its own code"
            " but not its dependencies: see 'Workers' in docs/clusters.md"
        ) from None
