"""ReadCopy, our own API: give another replica the batches that its disk has damaged."""

from __future__ import annotations

from functools import partial

from millweir.protocol.messages.scrub import ReadCopyRequest, ReadCopyResponse
from millweir.server.log.scrub import CopyStatus, read_copy
from millweir.server.node.call import Call
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.guard import nodes_only
from millweir.server.replica.replicas import Replicas


def endpoint(replicas: Replicas) -> Endpoint:
    return Endpoint(ReadCopyRequest, 0, 0, partial(handle, replicas), nodes_only)


def handle(replicas: Replicas, call: Call, request: ReadCopyRequest) -> ReadCopyResponse:
    replica = replicas.by_id(request.topic_id, request.partition)
    if replica is None:
        return ReadCopyResponse(CopyStatus.LATER)
    try:
        copy = read_copy(replica.log, request.first_offset, request.end_offset)
    except OSError:
        replica.log.on_damage()
        return ReadCopyResponse(CopyStatus.LATER)
    return ReadCopyResponse(*copy, replica.high_watermark)
