"""ShareProgress, our own: a partition's leader claims or stores a share group's progress."""

from __future__ import annotations

from millweir.server.groups.coordinator import GroupCoordinator
from millweir.server.node.call import Call, serves
from millweir.server.node.groups.service import ask_coordinator
from millweir.server.pending import Pending
from millweir.server.shares.messages import ShareProgressRequest, ShareProgressResponse
from millweir.server.shares.stored import ProgressKey


@serves(ShareProgressRequest, 0, 0)
def handle(call: Call, request: ShareProgressRequest) -> Pending[ShareProgressResponse]:
    key, progress = ProgressKey(request.group_id, request.topic_id, request.index), request.progress

    def operate(coordinator: GroupCoordinator) -> ShareProgressResponse:
        if not progress.claim:
            claimed = coordinator.shares.claim(key, progress.leader_epoch)
            return ShareProgressResponse(progress=claimed)
        coordinator.shares.save(key, progress)
        return ShareProgressResponse()

    # The connection is shared by all the queues of a node, whose writes can commit together.
    call.exclusive = False
    return ask_coordinator(
        call, request.group_id, operate, lambda error: ShareProgressResponse(error.code)
    )
