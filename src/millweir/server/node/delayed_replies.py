"""Delayed replies (Kafka's purgatory): wait for several partitions, up to a request's timeout."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

from millweir.protocol.errors import ErrorCode
from millweir.server.metadata.image import ClusterImage
from millweir.server.pending import Pending
from millweir.server.ports import Clock

T = TypeVar("T")

FSYNC_TIMEOUT_MS = 5000


class PartitionOutcome(Protocol):
    error_code: int


def timeout_with_fsync(image: ClusterImage, timeout_ms: int, names: Iterable[str]) -> int:
    """The timeout to use when a request gives less than `FSYNC_TIMEOUT_MS`.

    Clients mean it for replication, so on topics with one replica Kafka succeeds even in 0 ms.
    Waiting for our fsync must not make such a request fail.
    """
    topics = filter(None, map(image.topics.get, names))
    is_replicated = any(len(topic.partitions[0].replicas) > 1 for topic in topics)
    return timeout_ms if is_replicated else FSYNC_TIMEOUT_MS


def delayed_reply(
    clock: Clock,
    timeout_ms: int,
    waits: list[tuple[PartitionOutcome, Pending[ErrorCode]]],
    finish: Callable[[], T],
) -> Pending[T]:
    """Store each wait's code in its outcome, REQUEST_TIMED_OUT for the late, and then `finish`."""
    reply: Pending[T] = Pending()
    remaining = len(waits)

    def expire() -> None:
        for _, wait in waits:
            wait.resolve(ErrorCode.REQUEST_TIMED_OUT)

    def count(_: object) -> None:
        nonlocal remaining
        remaining -= 1
        if not remaining:
            timer.cancel()
            for outcome, wait in waits:
                outcome.error_code = wait.result()
            reply.resolve(finish())

    timer = clock.call_later(max(timeout_ms, 0), expire)
    for _, wait in waits:
        wait.then(count)
    return reply
