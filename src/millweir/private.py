"""Directories that hold records or keys, and so are their owner's alone."""

import atexit
import fcntl
import os
import shutil
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

_GROUP_AND_OTHERS = stat.S_IRWXG | stat.S_IRWXO
_SCRATCH = "millweir-scratch-"
_IN_USE = ".in-use"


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


def scratch_directory() -> Path:
    """A new directory under TMPDIR, which is deleted when this process ends.

    A killed process cannot delete its own, and a job that keeps running out of memory would fill
    the disk. So each process holds a lock in its directory, and deletes those that nobody holds.
    """
    for left in Path(tempfile.gettempdir()).glob(f"{_SCRATCH}*"):
        with suppress(OSError):
            if left.lstat().st_uid == os.geteuid():
                with (left / _IN_USE).open("r+b") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(left)
    directory = Path(tempfile.mkdtemp(prefix=_SCRATCH))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    # The file gets its name only once it is locked. Where TMPDIR has no locks, it never does.
    descriptor, file = tempfile.mkstemp(dir=directory)
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        os.rename(file, directory / _IN_USE)
    return directory
