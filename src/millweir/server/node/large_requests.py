"""Serves a request that is too large for one turn of the serving thread.

It is decoded on a thread. If its API declares `Parts`, each part is then authorized and handled on
a turn of its own, in order. The connection reads nothing more until the last part has begun.
"""

from __future__ import annotations

from collections import deque
from functools import partial
from typing import Any

from msgspec.structs import astuple

from millweir.protocol.fields import Response, Struct
from millweir.protocol.framing import decode_request, encode_large_response
from millweir.protocol.messages.produce import ProduceRequest
from millweir.records.chunks import Chunk
from millweir.server.node.call import Call, Hangup
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.monitoring.meters import ApiMeter
from millweir.server.node.side_jobs import SideJobs
from millweir.server.pending import Pending
from millweir.server.tasks import next_turn

_MAX_FREED_AT_ONCE = 1000


class LargeRequest:
    def __init__(self, call: Call, endpoint: Endpoint, meter: ApiMeter, jobs: SideJobs) -> None:
        self._call = call
        self._endpoint = endpoint
        self._meter = meter
        self._jobs = jobs
        self._calls: list[Call] = []
        self._is_abandoned = False
        call.on_abandon(self._abandon)

    async def serve(self, frame: memoryview, position: int) -> Response | None:
        call, endpoint = self._call, self._endpoint
        call.is_large = True
        parts = await self._jobs.messages.run(partial(self._decode, frame, position))
        del frame
        kept = list(parts)  # so that none is freed on the serving thread
        replies: deque[Pending[Any]] = deque()
        try:
            while parts:
                replies.append(self._begin(parts.popleft()))
                if self._calls[-1].exclusive and parts:
                    await replies[-1]
                await next_turn(call.clock)
            if not self._calls[-1].exclusive:
                call.exclusive = False
                call.waits = sum(each.waits for each in self._calls)
                call.connection.reconsider()
            response: Response | None = await replies.popleft()
            while replies:
                more = await replies.popleft()
                if getattr(more, "error_code", 0):
                    response = more
                    break
                if endpoint.parts is not None and response is not None:
                    endpoint.parts.join(response, more)
                await call.step(10)
            return response
        finally:
            call.throttle_ms = max((each.throttle_ms for each in self._calls), default=0)
            call.clear_abandon()
            self._jobs.messages.run(partial(_free, kept))

    def _decode(self, frame: memoryview, position: int) -> deque[Any]:
        endpoint, version = self._endpoint, self._call.version
        request = decode_request(endpoint.request, version, frame, position, endpoint.max_elements)
        return deque([request] if endpoint.parts is None else endpoint.parts.cut(request))

    def _begin(self, request: Any) -> Pending[Any]:
        # A writer with acks=0 may close as soon as it has sent, and counts on being served.
        is_owed = type(request) is ProduceRequest and not request.acks
        if self._jobs.is_stopped or (self._is_abandoned and not is_owed):
            raise Hangup("the connection or the node ended during a large request")
        whole = self._call
        size = 0 if self._calls else whole.size  # so that a quota is charged once
        call = Call(
            whole.clock,
            whole.connection,
            whole.version,
            whole.client_id,
            whole.correlation_id,
            size,
        )
        if self._calls:
            call.spent = self._calls[-1].spent
        self._calls.append(call)
        if len(self._calls) == 1:
            reply = self._meter.time(self._endpoint, call, request)
        else:
            reply = self._endpoint.serve(call, request)
        if not isinstance(reply, Pending):
            return Pending.of(reply)
        reply.then(lambda _: None)  # A task that is watched leaves its error to us.
        return reply

    def _abandon(self) -> None:
        self._is_abandoned = True
        for call in self._calls:
            call.abandon()


def encode_on_thread(jobs: SideJobs, call: Call, response: Response) -> Pending[list[Chunk]]:
    """The response's frame, made on a thread."""
    kept = [response]
    encoded = jobs.messages.run(
        lambda: encode_large_response(kept[0], call.version, call.correlation_id)
    )
    jobs.messages.run(partial(_free, kept))
    return encoded


def _free(values: list[Any]) -> None:
    """Drop messages a little at a time, and change none. At once, a large one keeps the GIL."""
    while values:
        value = values.pop()
        if isinstance(value, Struct):
            values += [each for each in astuple(value) if type(each) is list and each]
        elif type(value) is list:
            if len(value) > _MAX_FREED_AT_ONCE:
                starts = range(0, len(value), _MAX_FREED_AT_ONCE)
                values += [value[start : start + _MAX_FREED_AT_ONCE] for start in starts]
            elif value and isinstance(value[0], Struct):
                values += value
