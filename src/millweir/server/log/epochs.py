"""The leader epoch cache (KIP-101): where each epoch starts. It ends where the next starts.

Epochs and their starts both ascend strictly. Only the last epoch can be without records.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

UNKNOWN = (-1, -1)


class Epochs:
    __slots__ = ("_epochs", "_starts", "latest")

    def __init__(self, entries: Iterable[tuple[int, int]] = ()) -> None:
        self._epochs: list[int] = []
        self._starts: list[int] = []
        self.latest = -1
        for epoch, start in entries:
            self.assign(epoch, start)

    def entries(self) -> list[tuple[int, int]]:
        return list(zip(self._epochs, self._starts, strict=True))

    def starts(self) -> list[int]:
        return list(self._starts)

    def assign(self, epoch: int, start: int) -> None:
        if epoch == self.latest or epoch < 0:
            return
        self._keep(min(bisect_right(self._epochs, epoch), bisect_left(self._starts, start)))
        if epoch != self.latest:
            self._epochs.append(epoch)
            self._starts.append(start)
            self.latest = epoch

    def at(self, offset: int) -> int:
        number = bisect_right(self._starts, offset)
        return self._epochs[number - 1] if number else -1

    def next_start(self, offset: int) -> int:
        """Where the epoch after that of `offset` starts, or else past every offset."""
        number = bisect_right(self._starts, offset)
        return self._starts[number] if number < len(self._starts) else 1 << 63

    def end_of(self, epoch: int, start_offset: int, end_offset: int) -> tuple[int, int]:
        """The greatest epoch up to `epoch`, and the offset after its last record."""
        if not 0 <= epoch <= self.latest:
            return UNKNOWN
        if epoch == self.latest:
            return epoch, end_offset
        number = bisect_right(self._epochs, epoch)
        found = self._epochs[number - 1] if number else epoch
        return found, max(self._starts[number], start_offset)

    def drop_from(self, offset: int) -> None:
        self._keep(bisect_left(self._starts, offset))

    def drop_before(self, offset: int) -> None:
        """Forget the epochs that end at or before `offset`."""
        gone = max(bisect_right(self._starts, offset) - 1, 0)
        del self._epochs[:gone], self._starts[:gone]

    def _keep(self, count: int) -> None:
        del self._epochs[count:], self._starts[count:]
        self.latest = self._epochs[-1] if self._epochs else -1
