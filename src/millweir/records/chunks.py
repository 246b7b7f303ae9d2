"""Bytes on their way to a socket: in memory, or still in a file."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, TypeAlias

Bytes: TypeAlias = bytes | bytearray | memoryview


class FileSlice(Protocol):
    """A range of a file that stays readable, even if the file is deleted, while referenced."""

    is_intact: Callable[[bytes], bool] | None
    """Checks the bytes, in a background job, if a sender has to read them from the disk again."""

    def __len__(self) -> int: ...

    def read(self) -> bytes:
        """The bytes, fewer if the file was truncated since. Safe in a background job."""


Chunk: TypeAlias = Bytes | FileSlice
