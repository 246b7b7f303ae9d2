"""The rule for a node's measurements, and for its groups' lag.

The console, `/metrics` and the command line all ask as their user, so this decides what they show.
"""

from __future__ import annotations

from functools import partial

from millweir.protocol.messages.vitals import VitalsRequest
from millweir.security.acls import Operation
from millweir.server.node.call import Reply
from millweir.server.node.monitoring.reports import Locate, ReadLag, ReadNode
from millweir.server.node.monitoring.viewer import Viewer
from millweir.server.node.monitoring.vitals import answer, question_in
from millweir.server.node.security.guard import CLUSTER_DENIED, GROUP_DENIED, Guard, guards, refusal
from millweir.server.tasks import spawn


@guards(VitalsRequest)
def reading(guard: Guard, request: VitalsRequest) -> Reply:
    match question := question_in(request):
        case ReadLag(group=str(group)) if not guard.group(Operation.DESCRIBE, group):
            return refusal(request, GROUP_DENIED)
        case ReadNode() if not guard.cluster(Operation.DESCRIBE):
            return refusal(request, CLUSTER_DENIED)
        case Locate() if not guard.cluster(Operation.CLUSTER_ACTION):
            return refusal(request, CLUSTER_DENIED)
    viewer = Viewer(
        sees_topic=partial(guard.topic, Operation.DESCRIBE, quiet=True),
        sees_group=partial(guard.group, Operation.DESCRIBE, quiet=True),
    )
    return spawn(guard.call.node.clock, answer(guard.call, question, viewer))
