"""ShareResume, our own: a coordinator has a leader load a queue that owes dead letters."""

from __future__ import annotations

from functools import partial

from millweir.protocol.errors import KafkaError
from millweir.security.acls import Operation
from millweir.server.node.call import Call
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.guard import needs_cluster
from millweir.server.node.shares.service import ShareService
from millweir.server.shares.messages import ShareResumeRequest, ShareResumeResponse


def endpoint(shares: ShareService) -> Endpoint:
    return Endpoint(
        ShareResumeRequest, 0, 0, partial(handle, shares), needs_cluster(Operation.CLUSTER_ACTION)
    )


def handle(shares: ShareService, call: Call, request: ShareResumeRequest) -> ShareResumeResponse:
    try:
        shares.queue(request.group_id, (request.topic_id, request.index))
    except KafkaError as error:
        return ShareResumeResponse(error.code)
    return ShareResumeResponse()
