"""Verify, our own API: check one replica's files, and repair them from the others."""

from __future__ import annotations

from contextlib import suppress

from millweir.protocol.messages.scrub import BEGIN, SUSPECT, VerifyRequest, VerifyResponse
from millweir.server.node.call import Call, serves
from millweir.server.node.storage.scrubbing import ScrubService
from millweir.server.tasks import within

_WAIT_MS = 2000


@serves(VerifyRequest, 0, 0)
async def handle(call: Call, request: VerifyRequest) -> VerifyResponse:
    node = call.node
    service = node.service(ScrubService)
    replica = node.replicas.by_id(request.topic_id, request.partition)
    if replica is None:
        return VerifyResponse(problem="the node has no such replica")
    if request.action == SUSPECT:
        service.suspect(replica)
        return VerifyResponse(done=False)
    if request.action == BEGIN:
        service.check(replica)
    with suppress(TimeoutError):
        await within(node.clock, _WAIT_MS, service.checked(replica))
    return service.report(replica)
