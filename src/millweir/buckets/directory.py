"""A local directory as a bucket. obstore's own neither syncs nor compares versions."""

import errno
import fcntl
import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from millweir.buckets.bucket import BucketError, Data, Listed, NoSuchObject, Versioned


class DirectoryBucket:
    """A killed write leaves `.KEY.RANDOM.tmp`, which is listed, so that a sweep finds it."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()

    def __repr__(self) -> str:
        return self.url

    @property
    def url(self) -> str:
        return str(self.path)

    def get(self, key: str) -> Versioned | None:
        with suppress(NoSuchObject), self._asking("read", key) as path:
            data = path.read_bytes()
            return Versioned(data, _version(data))
        return None

    def read(self, key: str, start: int, size: int) -> memoryview:
        with self._asking("read", key) as path, path.open("rb") as file:
            file.seek(start)
            return memoryview(file.read(size))

    def stat(self, key: str) -> Listed | None:
        with suppress(NoSuchObject), self._asking("read", key) as path:
            status = path.stat()
            return Listed(key, status.st_size, status.st_mtime_ns // 1_000_000)
        return None

    def put(self, key: str, data: Data) -> None:
        with self._asking("write", key) as path, _written(path, data) as unfinished:
            unfinished.replace(path)
            sync(path.parent)

    def swap(self, key: str, data: Data, expected: str | None) -> str | None:
        with self._asking("write", key) as path, _written(path, data) as unfinished:
            with _locked(path.parent):
                found = self.get(key)
                if (found and found.version) != expected:
                    return found.version if found and found.data == data else None
                if expected is not None:
                    unfinished.replace(path)
                elif not _create(unfinished, path):
                    return None
            sync(path.parent)
        return _version(data)

    def list(self, directory: str = "", after: str = "") -> Iterator[Listed]:
        for name in self._names(directory):
            key = f"{directory.rstrip('/')}/{name}".lstrip("/")
            if name.endswith("/"):
                yield from self.list(key, after)
            elif key > after and (found := self.stat(key)):
                yield found

    def objects(self, directory: str = "") -> Iterator[Listed]:
        names = (name for name in self._names(directory) if not name.endswith("/"))
        keys = (f"{directory.rstrip('/')}/{name}".lstrip("/") for name in names)
        return filter(None, map(self.stat, keys))

    def copy(self, key: str, to: str) -> None:
        with self._asking("copy", key) as path:
            data = path.read_bytes()
        self.put(to, data)

    def move(self, key: str, to: str) -> None:
        with self._asking("move", key) as path, self._asking("write", to) as target:
            _make_parents(target)
            path.replace(target)
            sync(target.parent)
            sync(path.parent)

    def directories(self, directory: str = "") -> Iterator[str]:
        return (name[:-1] for name in self._names(directory) if name.endswith("/"))

    def delete(self, keys: Iterable[str]) -> None:
        changed = set()
        for key in keys:
            with suppress(NoSuchObject), self._asking("delete", key) as path:
                path.unlink()
                changed.add(key.rpartition("/")[0])
        for directory in changed:
            with suppress(NoSuchObject), self._asking("delete in", directory) as path:
                sync(path)

    def _names(self, directory: str) -> Iterable[str]:
        """A directory's has a slash at its end, and so sorts as its keys do."""
        with suppress(NoSuchObject), self._asking("list", directory) as path:
            return sorted(each.name + "/" * each.is_dir() for each in os.scandir(path))
        return ()

    @contextmanager
    def _asking(self, verb: str, key: str) -> Iterator[Path]:
        path = self.path / key
        try:
            if key.startswith("/") or ".." in key.split("/"):
                raise BucketError(f"cannot {verb} {key}, which is outside {self.path}")
            yield path
        except OSError as error:
            kind = NoSuchObject if isinstance(error, FileNotFoundError) else BucketError
            raise kind(f"cannot {verb} {path}: {error.strerror or error}") from None


def sync(path: Path) -> None:
    """Makes a file's bytes, or a directory's names, survive a power loss."""
    with _descriptor(path) as descriptor:
        os.fsync(descriptor)


def _make_parents(path: Path) -> None:
    new = [each for each in path.parents if not each.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    for each in new:
        sync(each.parent)


def _create(unfinished: Path, path: Path) -> bool:
    """A link fails if the name is taken, also by a program that does not heed our lock."""
    try:
        os.link(unfinished, path)
    except FileExistsError:
        return False
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
            raise
        unfinished.replace(path)  # a mount without hard links
    return True


@contextmanager
def _written(path: Path, data: Data) -> Iterator[Path]:
    """A durable file beside `path`, which is removed unless it is renamed."""
    _make_parents(path)
    unfinished = path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}.tmp")
    try:
        unfinished.write_bytes(data)
        sync(unfinished)
        yield unfinished
    finally:
        unfinished.unlink(missing_ok=True)


@contextmanager
def _locked(directory: Path) -> Iterator[None]:
    """A file system has no call that compares and renames, so the two are made one step here."""
    with _descriptor(directory) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextmanager
def _descriptor(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _version(data: Data) -> str:
    return hashlib.sha256(data).hexdigest()
