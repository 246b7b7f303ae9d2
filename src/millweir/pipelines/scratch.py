"""Directories under TMPDIR for Spark's temporary files, which hold records."""

import atexit
import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

_SCRATCH = "millweir-scratch-"
_IN_USE = ".in-use"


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
