"""Exponential back-off: how long to wait before another try. The caller does the waiting."""

from collections.abc import Iterator
from itertools import count


def delay_after(failures: int, first: float, limit: float) -> float:
    """`first` after one failure, twice as long after each further one, and at most `limit`."""
    return min(first * 2.0 ** min(failures - 1, 64), limit)


def delays(first: float, limit: float) -> Iterator[float]:
    """The delays after the first failure, the second, and so on without end."""
    return (delay_after(failures, first, limit) for failures in count(1))
