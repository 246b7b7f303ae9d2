"""Partition reassignments through Kafka's APIs: start, follow and cancel them, and elect leaders.

The cluster holds all the state, so a move goes on if this process ends.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from millweir.cli.admin.freed_space import Segments, segments_of
from millweir.cli.cluster.survey import read_image, read_sizes
from millweir.client.cluster import Cluster, TopicPartition
from millweir.client.errors import check
from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.alter_partition_reassignments import (
    AlterPartitionReassignmentsRequest,
    ReassignablePartition,
    ReassignableTopic,
)
from millweir.protocol.messages.elect_leaders import ElectLeadersRequest, TopicPartitions
from millweir.protocol.nesting import by_topic
from millweir.server.metadata.image import ClusterImage

POLL_S = 0.25
MAX_TOPICS_LOOKED_INTO = 10


class MoveProgress(NamedTuple):
    topic: str
    partition: int
    replicas: list[int]
    """Where the partition will be."""
    adding: list[int]
    removing: list[int]
    copied_bytes: int
    total_bytes: int


def in_progress(cluster: Cluster, image: ClusterImage) -> list[MoveProgress]:
    moving = [
        (topic.name, index, partition)
        for topic in image.topics.values()
        for index, partition in enumerate(topic.partitions)
        if partition.adding or partition.removing
    ]
    sizes = read_sizes(cluster, image) if moving else {}
    found = []
    for name, index, partition in moving:
        by_node = sizes.get((name, index), {})
        size = max(by_node.values(), default=0)
        target = [node for node in partition.replicas if node not in partition.removing]
        copied = sum(by_node.get(node, 0) for node in partition.adding)
        adding, removing = list(partition.adding), list(partition.removing)
        found.append(
            MoveProgress(name, index, target, adding, removing, copied, size * len(adding))
        )
    if not any(broker.bucket for broker in image.brokers.values()):
        return found
    # A new replica skips what is tiered, so it has less to copy than its leader holds.
    largest = sorted(found, key=lambda each: each.copied_bytes - each.total_bytes)
    names = list(dict.fromkeys(each.topic for each in largest))[:MAX_TOPICS_LOOKED_INTO]
    segments = {name: segments_of(cluster, name) for name in names}
    return [_by_offsets(each, segments.get(each.topic) or {}) for each in found]


def _by_offsets(move: MoveProgress, segments: Segments) -> MoveProgress:
    """With a total of what was copied and what follows each new replica's end."""
    held = [(node, each) for (node, index, _), each in segments.items() if index == move.partition]
    left = 0
    for new in move.adding:
        end = max((each.end for node, each in held if node == new), default=0)
        beyond: Counter[int] = Counter()
        for node, (_, base, after, size) in held:
            beyond[node] += size * max(after - max(base, end), 0) // max(after - base, 1)
        left += max(beyond.values(), default=0)
    return move._replace(total_bytes=move.copied_bytes + left) if held else move


def follow(
    cluster: Cluster, since: int, report: Callable[[list[MoveProgress]], object]
) -> ClusterImage:
    """Wait until nothing is moving, in an image that is at position `since` or later."""
    while True:
        image = read_image(cluster)
        moving = in_progress(cluster, image)
        if image.position >= since and not moving:
            return image
        report(moving)
        time.sleep(POLL_S)


def reassign(cluster: Cluster, targets: Mapping[TopicPartition, list[int] | None]) -> None:
    """Start moves, or cancel those whose target is None."""
    topics = [
        ReassignableTopic(name, [ReassignablePartition(i, targets[name, i]) for i in indexes])
        for name, indexes in by_topic(targets).items()
    ]
    response = cluster.call_any(AlterPartitionReassignmentsRequest(topics=topics))
    check(response.error_code, "reassign partitions", response.error_message)
    for topic in response.responses:
        for result in topic.partitions:
            if result.error_code != ErrorCode.NO_REASSIGNMENT_IN_PROGRESS:  # It has just finished.
                what = f"reassign {topic.name}-{result.partition_index}"
                check(result.error_code, what, result.error_message)


def elect(
    cluster: Cluster, kind: int, partitions: Iterable[TopicPartition] | None
) -> dict[TopicPartition, ErrorCode]:
    """The outcome for each partition that needed an election."""
    asked = None
    if partitions is not None:
        asked = [TopicPartitions(*each) for each in by_topic(partitions).items()]
    response = cluster.call_any(ElectLeadersRequest(kind, asked))
    check(response.error_code, "elect leaders")
    return {
        (topic.topic, result.partition_id): ErrorCode(result.error_code)
        for topic in response.replica_election_results
        for result in topic.partition_result
        if result.error_code != ErrorCode.ELECTION_NOT_NEEDED
    }
