"""Counts a node's requests, and times them.

Reading the clock twice is a noticeable part of a Produce or a Fetch, so one in 16 of those is
timed. Every request is counted.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from typing import TYPE_CHECKING, Any

from millweir.protocol.messages.fetch import FetchRequest
from millweir.protocol.messages.produce import ProduceRequest
from millweir.server.pending import Pending

if TYPE_CHECKING:
    from millweir.protocol.fields import Request
    from millweir.server.node.call import Call, Reply
    from millweir.server.node.endpoint import Endpoint

BUCKETS_MS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10_000, 30_000)
_FREQUENT = (ProduceRequest.API_KEY, FetchRequest.API_KEY)


class ApiMeter:
    __slots__ = ("buckets", "requests", "total_ms", "untimed")

    def __init__(self, untimed: int) -> None:
        self.requests = 0
        self.untimed = untimed
        """A request is timed when `requests` has none of these bits."""
        self.buckets = [0] * (len(BUCKETS_MS) + 1)
        self.total_ms = 0.0

    def time(self, endpoint: Endpoint, call: Call, request: Request[Any]) -> Reply:
        """Serve a request, and note how long it takes until its reply is ready."""
        clock = call.clock
        began_ms = clock.monotonic_ms()

        def note(_: object = None) -> None:
            took_ms = clock.monotonic_ms() - began_ms
            self.buckets[bisect_left(BUCKETS_MS, took_ms)] += 1
            self.total_ms += took_ms

        reply = endpoint.serve(call, request)
        if isinstance(reply, Pending):
            reply.then(note)
        else:
            note()
        return reply


class Meters(dict[int, ApiMeter]):
    """By API key."""

    def __init__(self) -> None:
        self.throttled: Counter[str] = Counter()
        self.throttled_ms: Counter[str] = Counter()

    def __missing__(self, api_key: int) -> ApiMeter:
        meter = self[api_key] = ApiMeter(15 if api_key in _FREQUENT else 0)
        return meter

    def note_throttle(self, quota: str, throttle_ms: int) -> None:
        if throttle_ms:
            self.throttled[quota] += 1
            self.throttled_ms[quota] += throttle_ms
