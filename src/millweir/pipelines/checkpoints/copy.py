"""A stream's checkpoint in a bucket, for a Spark that has no jar for buckets.

Spark works in a local directory, which is saved to the bucket before each batch's rows are
committed. So the bucket always has the offsets of the last committed batch and the state before
it, and another machine repeats that batch, which the sink then throws away.

A save puts the changed files into packs, and then swaps a manifest that lists every file. The
manifest names the directory that owns it: once another has taken over, every save fails.
"""

import fcntl
import os
import shutil
import uuid
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from millweir.buckets.bucket import Bucket
from millweir.buckets.opening import require_conditional_writes
from millweir.failure import MillweirError
from millweir.tables.versioned import decoded

CHECKPOINT_URL = "_checkpointUrl"
"""An option that we set ourselves, where `checkpointLocation` has become the local directory."""
MANIFEST = "millweir-checkpoint.json"
_PACKS = "packs"
_PACK_BYTES = 2**20
"""Small, since a pack stays for as long as any file in it does."""
_VERSION = 1


class _File(msgspec.Struct, array_like=True):
    pack: str
    start: int
    size: int
    modified_ns: int
    crc: int


class _Manifest(msgspec.Struct):
    version: int
    owner: str = ""
    takes_state: bool = True
    saves: int = 0
    files: dict[str, _File] = {}

    @property
    def packs(self) -> set[str]:
        return {each.pack for each in self.files.values()}


@dataclass(frozen=True)
class CheckpointCopy:
    directory: Path
    """Its name is unique, and identifies this run in the manifest."""
    bucket: Bucket

    def take_over(self, *, takes_state: bool) -> None:
        """Fences the earlier owner, and fills the directory. State is saved only if the executors
        write it into this very directory.
        """
        require_conditional_writes(self.bucket, _PACKS)
        with self._locked():
            while True:
                # Listed first, so that none of them is a later owner's.
                packs = {each.key for each in self.bucket.list(_PACKS)}
                old, version = self._manifest()
                if old.owner == self.directory.name and (self.directory / "metadata").exists():
                    return
                if version is None and self.bucket.stat("metadata"):
                    raise MillweirError(
                        f"Spark itself wrote the checkpoint {self.bucket}, and this Spark has no"
                        " jar for it; add Hadoop's connector for that store again"
                    )
                # It is ours only once it is whole, so a download that fails is begun again.
                new = _Manifest(_VERSION, uuid.uuid4().hex, takes_state, old.saves + 1, old.files)
                if version := self.bucket.swap(MANIFEST, msgspec.json.encode(new), version):
                    break
            self._download(new.files)
            new.owner = self.directory.name
            self._swap(new, version)
            self.bucket.delete(packs - new.packs)

    def save(self) -> None:
        with self._locked():
            old, version = self._manifest()
            if old.owner != self.directory.name:
                raise self._fenced()
            found = dict(self._listing())
            if "metadata" not in found:  # saving what is left would destroy the copy
                raise MillweirError(
                    f"the working directory of the checkpoint {self.bucket} was deleted; nothing"
                    " was written. Start the job again"
                )
            if not old.takes_state and any(name.startswith("state/") for name in found):
                raise MillweirError(
                    "this query has state, which a cluster's executors cannot keep in a bucket"
                    " without Hadoop's connector; name a directory that they all see, or add the"
                    " jar org.apache.hadoop:hadoop-aws and name a new checkpoint at s3a://"
                )
            same = {
                name: file
                for name, file in old.files.items()
                if found.get(name) == (file.size, file.modified_ns)
            }
            changed = {name: status[1] for name, status in found.items() if name not in same}
            files = same | self._upload(changed)
            if files != old.files:
                new = msgspec.structs.replace(old, saves=old.saves + 1, files=files)
                self._swap(new, version)
                self.bucket.delete(old.packs - new.packs)

    def discard(self) -> None:
        """Removes the directory, so that no save sees a part of it. Spark may still be running."""
        with self._locked():
            shutil.rmtree(self.directory, ignore_errors=True)

    def _listing(self) -> Iterator[tuple[str, tuple[int, int]]]:
        """Spark may be writing. Offsets are listed first, so the state that they need is there."""
        for directory, below, names in os.walk(self.directory):
            below.sort(key=lambda name: (name != "offsets", name != "commits"))
            for path in (Path(directory, name) for name in names if not name.startswith(".")):
                with suppress(FileNotFoundError):  # Spark has cleared it away
                    status = path.stat()
                    yield (
                        str(path.relative_to(self.directory)),
                        (status.st_size, status.st_mtime_ns),
                    )

    def _upload(self, modified: dict[str, int]) -> dict[str, _File]:
        files, pack, key = {}, bytearray(), ""
        for name, modified_ns in modified.items():
            try:
                data = (self.directory / name).read_bytes()
            except FileNotFoundError:
                continue
            if key and len(pack) + len(data) > _PACK_BYTES:
                self.bucket.put(key, pack)
                pack, key = bytearray(), ""
            key = key or f"{_PACKS}/{uuid.uuid4().hex}"
            files[name] = _File(key, len(pack), len(data), modified_ns, zlib.crc32(data))
            pack += data
        if key:
            self.bucket.put(key, pack)
        return files

    def _download(self, files: dict[str, _File]) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)
        self.directory.mkdir()
        packs = defaultdict(list)
        for name, file in files.items():
            packs[file.pack].append(name)
        for key, names in packs.items():
            pack = self.bucket.get(key)
            for name in names:
                file, path = files[name], self.directory / name
                data = pack.data[file.start : file.start + file.size] if pack else None
                is_inside = path.resolve().is_relative_to(self.directory.resolve())
                if data is None or zlib.crc32(data) != file.crc or not is_inside:
                    raise MillweirError(
                        f"the checkpoint {self.bucket} is damaged: {key} lacks the file {name}; put"
                        " that object back, or start over with a new checkpoint and a new target"
                    )
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
                os.utime(path, ns=(file.modified_ns, file.modified_ns))

    def _manifest(self) -> tuple[_Manifest, str | None]:
        if (found := self.bucket.get(MANIFEST)) is None:
            return _Manifest(_VERSION), None
        return decoded(found.data, _Manifest, _VERSION, f"{self.bucket}/{MANIFEST}"), found.version

    def _swap(self, manifest: _Manifest, version: str | None) -> None:
        if self.bucket.swap(MANIFEST, msgspec.json.encode(manifest), version) is None:
            raise self._fenced()

    def _fenced(self) -> MillweirError:
        return MillweirError(
            f"another run has taken over the checkpoint {self.bucket}, or it was deleted; nothing"
            " was written. Run one job on a checkpoint at a time"
        )

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """The user's process saves, and so does each commit's."""
        with self.directory.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
