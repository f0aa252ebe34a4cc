"""Where temporary files go. Workers get this file as source, so it imports nothing of mapfit."""

import os
import stat
import tempfile
from pathlib import Path


def user_folder() -> Path:
    """This user's own folder for temporary files on this machine."""
    folder = Path(tempfile.gettempdir(), f"mapfit-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077 or not stat.S_ISDIR(status.st_mode):
        raise PermissionError(f"{folder} is not private to this user: remove it, or set TMPDIR")
    return folder
