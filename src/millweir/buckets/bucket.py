"""What every object store does. This file does no I/O, so the broker's logic may import it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from millweir.failure import MillweirError

Data = bytes | bytearray | memoryview


class BucketError(MillweirError):
    """The store refused or did not answer. A write that fails so may still happen, even later."""


class NoSuchObject(BucketError):
    pass


class Listed(NamedTuple):
    key: str
    size: int
    modified_ms: int
    """By the store's clock."""


class Versioned(NamedTuple):
    data: bytes
    version: str
    """For `swap`. It may be a hash of the data, so never store the same bytes twice."""


class Bucket(Protocol):
    """The objects under one prefix. Keys are relative to it, with `/` between their parts.

    Every call blocks, is safe on any thread, and may raise `BucketError`. A write is all or
    nothing, and durable once it returns. A pickled bucket carries its credentials; its text never
    shows them.
    """

    @property
    def url(self) -> str:
        """Without a slash at its end. For a local directory, its absolute path."""

    def get(self, key: str) -> Versioned | None: ...

    def read(self, key: str, start: int, size: int) -> memoryview:
        """Less than `size` if the object ends first. Raises `NoSuchObject`."""

    def stat(self, key: str) -> Listed | None: ...

    def put(self, key: str, data: Data) -> None:
        """One request, so a killed writer leaves no parts behind. Keep objects under 256 MiB."""

    def swap(self, key: str, data: Data, expected: str | None) -> str | None:
        """Write if the object has this version, or with None if it is missing.

        Returns the new version, or None if the object is now another. This write may have come
        before that one, with its reply lost: read again, and look for your change.
        """

    def list(self, directory: str = "", after: str = "") -> Iterator[Listed]:
        """All objects in and below the directory whose keys sort behind `after`, in that order."""

    def objects(self, directory: str = "") -> Iterator[Listed]:
        """Those directly in it, in the order of their keys."""

    def copy(self, key: str, to: str) -> None:
        """Within the store. Raises `NoSuchObject`."""

    def move(self, key: str, to: str) -> None:
        """The object takes the place of any at `to` in one step. It may be at both for a while.

        Raises `NoSuchObject`, so a move that comes late undoes nothing once another has returned.
        """

    def directories(self, directory: str = "") -> Iterator[str]:
        """The names of those directly in it."""

    def delete(self, keys: Iterable[str]) -> None:
        """Missing ones are passed over."""
