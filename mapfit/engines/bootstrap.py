"""Makes the driver's mapfit importable on a worker that may lack it, or have another version.

This module runs there before mapfit can be imported. It travels as source, after that of
`core/scratch.py`, and otherwise uses only the standard library.
"""

import hashlib
import importlib
import io
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

if __package__:
    from mapfit.core.scratch import user_folder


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


def python_version() -> str:
    return f"{sys.version_info.major}.{sys.version_info.minor}"


def check_python(drivers: str) -> None:
    """Functions travel as bytecode, which another minor version of Python would misread."""
    if python_version() != drivers:
        raise RuntimeError(
            f"the workers' Python, {sys.executable}, is {python_version()}, but the driver's is"
            f" {drivers}: see 'Workers' in docs/clusters.md"
        )


def install(wanted: str, hint: str, fetch: Callable[[], bytes], module: str) -> None:
    """Import `module` from the copy of mapfit whose digest is `wanted`.

    That is the driver's own folder, `hint`, if this machine has it. Otherwise `fetch` gives the
    archive, which is unpacked once per machine, to a folder where Numba can keep what it compiles.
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
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"the workers' Python, {sys.executable}, lacks {error.name}. mapfit ships its own code"
            " but not its dependencies: see 'Workers' in docs/clusters.md"
        ) from None
