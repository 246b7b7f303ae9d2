"""The CommitSink request, which ends a batch's transactions and stores its number."""

from collections.abc import Sequence

from millweir.client.cluster import TRANSACTION, Cluster
from millweir.client.errors import check
from millweir.protocol.messages.commit_sink import CommitSinkRequest, SinkMember
from millweir.protocol.names import SINK_PREFIX
from millweir.tables.sink import Batch


def sink_name(batch: Batch) -> str:
    """What the transactional ids of the batch's members start with."""
    return f"{SINK_PREFIX}{batch.writer}/"


def finish(cluster: Cluster, batch: Batch, members: Sequence[SinkMember], *, commit: bool) -> int:
    """End the batch's transactions, and return the number of its writer's last committed batch."""
    number = -1 if batch.number is None else batch.number
    request = CommitSinkRequest(sink_name(batch), number, commit, list(members))

    def attempt() -> int:
        response = cluster.call_coordinator(TRANSACTION, request.sink, request)
        what = "commit the write" if commit else "abort the write"
        check(response.error_code, what, response.error_message)
        return response.last_batch_id

    return cluster.retry(attempt)
