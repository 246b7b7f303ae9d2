"""ShareResume, our own: a coordinator has a leader load a queue that owes dead letters."""

from __future__ import annotations

from millweir.protocol.errors import KafkaError
from millweir.server.node.call import Call, serves
from millweir.server.node.shares.service import ShareService
from millweir.server.shares.messages import ShareResumeRequest, ShareResumeResponse


@serves(ShareResumeRequest, 0, 0)
def handle(call: Call, request: ShareResumeRequest) -> ShareResumeResponse:
    try:
        call.node.service(ShareService).queue(request.group_id, (request.topic_id, request.index))
    except KafkaError as error:
        return ShareResumeResponse(error.code)
    return ShareResumeResponse()
