"""A rehearsal of a restore: it reads the real bucket, and writes only to a scratch directory."""

from pathlib import Path

from millweir.buckets.bucket import Bucket, Data, Versioned
from millweir.buckets.directory import DirectoryBucket


class RehearsalBucket(DirectoryBucket):
    """Reads fall through to the real bucket, for the keys that the rehearsal has not written."""

    def __init__(self, real: Bucket, scratch: Path) -> None:
        super().__init__(scratch)
        self._real = real

    @property
    def url(self) -> str:
        return self._real.url

    def get(self, key: str) -> Versioned | None:
        return super().get(key) or self._real.get(key)

    def read(self, key: str, start: int, size: int) -> memoryview:
        if self.stat(key) is None:
            return self._real.read(key, start, size)
        return super().read(key, start, size)

    def swap(self, key: str, data: Data, expected: str | None) -> str | None:
        if expected is not None and self.stat(key) is None:
            # The live cluster may have changed its own since. Nobody competes for this one.
            self.put(key, data)
            found = self.get(key)
            return found.version if found else None
        return super().swap(key, data, expected)
