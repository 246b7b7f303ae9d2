"""ShareProgress, our own: a partition's leader claims or stores a share group's progress."""

from __future__ import annotations

from functools import partial

from millweir.security.acls import Operation
from millweir.server.groups.coordinator import GroupCoordinator
from millweir.server.node.call import Call
from millweir.server.node.endpoint import Endpoint
from millweir.server.node.groups.service import GroupService
from millweir.server.node.guard import needs_cluster
from millweir.server.pending import Pending
from millweir.server.shares.messages import ShareProgressRequest, ShareProgressResponse
from millweir.server.shares.stored import ProgressKey


def endpoint(groups: GroupService) -> Endpoint:
    return Endpoint(
        ShareProgressRequest, 0, 0, partial(handle, groups), needs_cluster(Operation.CLUSTER_ACTION)
    )


def handle(
    groups: GroupService, call: Call, request: ShareProgressRequest
) -> Pending[ShareProgressResponse]:
    key, progress = ProgressKey(request.group_id, request.topic_id, request.index), request.progress

    def operate(coordinator: GroupCoordinator) -> ShareProgressResponse:
        if not progress.claim:
            claimed = coordinator.shares.claim(key, progress.leader_epoch)
            return ShareProgressResponse(progress=claimed)
        coordinator.shares.save(key, progress)
        return ShareProgressResponse()

    # The connection is shared by all the queues of a node, whose writes can commit together.
    call.exclusive = False
    return groups.ask(request.group_id, operate, lambda error: ShareProgressResponse(error.code))
