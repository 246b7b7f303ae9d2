"""Directories that hold records or keys, and so are their owner's alone."""

import os
import stat
from pathlib import Path

_GROUP_AND_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def make_private(directory: Path) -> bool:
    """Make `directory` if it is missing, and close it to all but its owner. False if it stays open.

    Its parents follow the umask. A directory that serves more than us keeps its mode: another
    user's, a shared one such as /tmp, the home directory and those above it. What is put there
    must be private itself.
    """
    directory.mkdir(mode=stat.S_IRWXU, parents=True, exist_ok=True)
    found = directory.stat()
    if not found.st_mode & _GROUP_AND_OTHERS:
        return True
    home = Path(os.path.expanduser("~")).resolve()
    if (
        found.st_uid != os.geteuid()
        or found.st_mode & stat.S_ISVTX
        or home.is_relative_to(directory.resolve())
    ):
        return False
    try:
        directory.chmod(stat.S_IMODE(found.st_mode) & ~_GROUP_AND_OTHERS)
    except OSError:  # Some file systems have no modes.
        return False
    return True
