"""When the records of one partition reached this node.

A record's own timestamp won't do for lag: last year's orders, sent a second ago, have waited a
second. Old spans are merged, so a week takes a few kilobytes, and an answer is off by at most
an eighth of its age, or one sampling interval.
"""

from __future__ import annotations

from array import array
from bisect import bisect_right

_PRECISION = 8
_MIN_TO_MERGE = 64


class Arrivals:
    """Span `n` holds the offsets from the end of the one before up to `ends[n]`."""

    __slots__ = ("_base", "_ends", "_merge_at", "_since", "_until")

    def __init__(self, base: int) -> None:
        self._base = base
        self._ends, self._since, self._until = array("q"), array("q"), array("q")
        self._merge_at = _MIN_TO_MERGE

    def __len__(self) -> int:
        return len(self._ends)

    def note(self, end: int, since_ms: int, now_ms: int) -> None:
        """The log ends here now, and was last looked at at `since_ms`."""
        while self._ends and self._ends[-1] > end:  # it was truncated
            since_ms = self._since.pop()
            del self._ends[-1], self._until[-1]
        self._base = min(self._base, end)
        if end > (self._ends[-1] if self._ends else self._base):
            self._append(end, since_ms, now_ms)
            if len(self._ends) >= self._merge_at:
                self._merge(now_ms)

    def time_of(self, offset: int, if_newer_ms: int) -> int | None:
        """None for a record that was here before the node started."""
        if offset < self._base:
            return None
        number = bisect_right(self._ends, offset)
        if number == len(self._ends):
            return if_newer_ms
        first = self._ends[number - 1] if number else self._base
        share = (offset + 0.5 - first) / (self._ends[number] - first)
        return self._since[number] + int(share * (self._until[number] - self._since[number]))

    def _append(self, end: int, since_ms: int, until_ms: int) -> None:
        self._ends.append(end)
        self._since.append(since_ms)
        self._until.append(until_ms)

    def _merge(self, now_ms: int) -> None:
        spans = list(zip(self._ends, self._since, self._until, strict=True))
        del self._ends[:], self._since[:], self._until[:]
        for end, since_ms, until_ms in spans:
            if self._ends and (until_ms - self._since[-1]) * _PRECISION <= now_ms - until_ms:
                self._ends[-1], self._until[-1] = end, until_ms
            else:
                self._append(end, since_ms, until_ms)
        self._merge_at = len(self._ends) + _MIN_TO_MERGE
