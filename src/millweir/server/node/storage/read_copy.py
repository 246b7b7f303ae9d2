"""ReadCopy, our own API: give another replica the batches that its disk has damaged."""

from __future__ import annotations

from millweir.protocol.messages.scrub import ReadCopyRequest, ReadCopyResponse
from millweir.server.log.scrub import CopyStatus, read_copy
from millweir.server.node.call import Call, serves


@serves(ReadCopyRequest, 0, 0)
def handle(call: Call, request: ReadCopyRequest) -> ReadCopyResponse:
    replica = call.node.replicas.by_id(request.topic_id, request.partition)
    if replica is None:
        return ReadCopyResponse(CopyStatus.LATER)
    try:
        copy = read_copy(replica.log, request.first_offset, request.end_offset)
    except OSError:
        replica.log.on_damage()
        return ReadCopyResponse(CopyStatus.LATER)
    return ReadCopyResponse(*copy, replica.high_watermark)
