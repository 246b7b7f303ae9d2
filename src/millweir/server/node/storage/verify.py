"""Verify, our own API: check one replica's files, and repair them from the others."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from millweir.protocol.messages.scrub import BEGIN, SUSPECT, VerifyRequest, VerifyResponse
from millweir.security.acls import Operation
from millweir.server.node.call import Call, Reply
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.environment import Environment
from millweir.server.node.guard import CLUSTER_DENIED, Guard
from millweir.server.node.storage.scrubbing import ScrubService
from millweir.server.replica.replicas import Replicas
from millweir.server.tasks import within

_WAIT_MS = 2000


def endpoint(env: Environment, replicas: Replicas, scrubber: ScrubService) -> Endpoint:
    return Endpoint(VerifyRequest, 0, 0, partial(handle, env, replicas, scrubber), authorize)


async def handle(
    env: Environment, replicas: Replicas, scrubber: ScrubService, call: Call, request: VerifyRequest
) -> VerifyResponse:
    replica = replicas.by_id(request.topic_id, request.partition)
    if replica is None:
        return VerifyResponse(problem="the node has no such replica")
    if request.action == SUSPECT:
        scrubber.suspect(replica)
        return VerifyResponse(done=False)
    if request.action == BEGIN:
        scrubber.check(replica)
    with suppress(TimeoutError):
        await within(env.clock, _WAIT_MS, scrubber.checked(replica))
    return scrubber.report(replica)


def authorize(guard: Guard, request: VerifyRequest) -> Reply:
    if guard.cluster(Operation.CLUSTER_ACTION, quiet=True) or guard.cluster(Operation.ALTER):
        return guard.serve(request)
    return VerifyResponse(problem=f"this takes alter on the cluster ({CLUSTER_DENIED.name})")
