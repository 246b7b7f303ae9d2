"""Transaction markers: one attempt to bring one to the leaders of a transaction's partitions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.write_txn_markers import (
    WritableTxnMarker,
    WritableTxnMarkerTopic,
    WriteTxnMarkersRequest,
    WriteTxnMarkersResponse,
)
from millweir.protocol.nesting import by_topic
from millweir.server.node.environment import Environment
from millweir.server.node.peer import Peers
from millweir.server.node.transactions.wire import CALL_TIMEOUT_MS
from millweir.server.pending import Pending
from millweir.server.transactions.state import Marker, Partition

MAX_PARTITIONS_PER_REQUEST = 50
_DONE = (ErrorCode.NONE, ErrorCode.INVALID_PRODUCER_EPOCH)
"""A partition that has seen a later epoch has had this marker, and would never take it again."""


def send_markers(
    env: Environment,
    peers: Peers,
    marker: Marker,
    coordinator_epoch: int,
    partitions: Sequence[Partition],
) -> Pending[list[Partition]]:
    """Resolves with the partitions that still need the marker. A deleted one needs none."""
    by_leader: dict[int, list[Partition]] = {}
    for name, index in partitions:
        topic = env.image.topics.get(name)
        if topic is not None and index < len(topic.partitions):
            by_leader.setdefault(topic.partitions[index].leader, []).append((name, index))
    left = by_leader.pop(-1, [])
    most = max(map(len, by_leader.values()), default=0)
    # Each leader gets one request a turn.
    rounds = [
        {
            leader: some
            for leader, led in by_leader.items()
            if (some := led[start : start + MAX_PARTITIONS_PER_REQUEST])
        }
        for start in range(0, most, MAX_PARTITIONS_PER_REQUEST)
    ]
    unanswered = sum(map(len, rounds))
    if not unanswered:
        return Pending.of(left)
    attempt: Pending[list[Partition]] = Pending()

    def collect(asked: list[Partition], reply: Pending[WriteTxnMarkersResponse]) -> None:
        nonlocal unanswered
        done = set() if reply.error else _written(reply.result())
        left.extend(partition for partition in asked if partition not in done)
        unanswered -= 1
        if not unanswered:
            attempt.resolve(left)

    def send_round() -> None:
        for leader, asked in rounds.pop().items():
            topics = [WritableTxnMarkerTopic(*each) for each in by_topic(asked).items()]
            version = 2 if marker.fences else 1
            entry = WritableTxnMarker(
                *marker.producer,
                marker.commit,
                topics,
                coordinator_epoch,
                transaction_version=version,
            )
            reply = peers.call(leader, WriteTxnMarkersRequest([entry]), 2, CALL_TIMEOUT_MS)
            reply.then(partial(collect, asked))
        if rounds:
            env.clock.call_soon(send_round)

    send_round()
    return attempt


def _written(response: WriteTxnMarkersResponse) -> set[Partition]:
    return {
        (topic.name, partition.partition_index)
        for marker in response.markers
        for topic in marker.topics
        for partition in topic.partitions
        if partition.error_code in _DONE
    }
