"""Serves a request that is too large for one turn of the serving thread.

It is decoded on a thread. If its API declares `Parts`, each part is then authorized and handled on
a turn of its own, in order. The connection reads nothing more until the last part has begun.
"""

from __future__ import annotations

from collections import deque
from functools import partial
from typing import Any

from millweir.broker.call import Call, Endpoint, Hangup
from millweir.broker.services.side_jobs import SideJobs
from millweir.pending import Pending
from millweir.protocol.fields import Response
from millweir.protocol.framing import decode_request
from millweir.protocol.messages.produce import ProduceRequest
from millweir.tasks import next_turn

MAX_INLINE_FRAME = 2 << 20
"""A larger frame is served here. Its memory is the listener's to keep; a smaller one's is not."""


class LargeRequest:
    def __init__(self, call: Call, endpoint: Endpoint, jobs: SideJobs) -> None:
        self._call = call
        self._endpoint = endpoint
        self._jobs = jobs
        self._calls: list[Call] = []
        self._is_abandoned = False
        call.on_abandon(self._abandon)

    async def serve(self, frame: memoryview, position: int) -> Response | None:
        call, endpoint = self._call, self._endpoint
        call.is_large = True
        parts = await self._jobs.messages.run(partial(self._decode, frame, position))
        del frame
        replies: deque[Pending[Any]] = deque()
        try:
            while parts:
                replies.append(self._begin(parts.popleft()))
                if self._calls[-1].exclusive and parts:
                    await replies[-1]
                await next_turn(call.node.clock)
            if not self._calls[-1].exclusive:
                call.exclusive = False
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
            whole.node, whole.connection, whole.version, whole.client_id, whole.correlation_id, size
        )
        if self._calls:
            call.decompressed = self._calls[-1].decompressed
        self._calls.append(call)
        if len(self._calls) == 1:
            reply = call.node.meters[request.API_KEY].time(self._endpoint, call, request)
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
