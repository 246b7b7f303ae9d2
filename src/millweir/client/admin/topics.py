"""Looking at topics and changing them. A change returns once the cluster's metadata shows it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from millweir.client.cluster import EARLIEST, LATEST, Cluster
from millweir.client.errors import Unreachable, check
from millweir.failure import MillweirError, suggestion
from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.create_partitions import (
    CreatePartitionsRequest,
    CreatePartitionsTopic,
)
from millweir.protocol.messages.create_topics import (
    CreatableTopic,
    CreatableTopicConfig,
    CreatableTopicResult,
    CreateTopicsRequest,
)
from millweir.protocol.messages.delete_topics import DeleteTopicsRequest, DeleteTopicState
from millweir.protocol.messages.describe_log_dirs import (
    DescribableLogDirTopic,
    DescribeLogDirsRequest,
    DescribeLogDirsResult,
)
from millweir.protocol.messages.metadata import MetadataResponseTopic
from millweir.protocol.names import topic_name_problem

_TIMEOUT_MS = 30_000
_MAX_METADATA_LAG_S = 5


def look_up(cluster: Cluster, name: str) -> MetadataResponseTopic | None:
    if problem := topic_name_problem(name):
        raise MillweirError(problem)
    [topic] = cluster.metadata([name]).topics
    if topic.error_code == ErrorCode.UNKNOWN_TOPIC_OR_PARTITION:
        return None
    check(topic.error_code, f"look up the topic {name!r}")
    return topic


def find(cluster: Cluster, name: str) -> MetadataResponseTopic:
    if topic := look_up(cluster, name):
        return topic
    known = [each.name or "" for each in cluster.metadata().topics]
    raise MillweirError(f"there is no topic {name!r}{suggestion(name, known)}")


def health(topic: MetadataResponseTopic) -> str:
    if any(each.leader_id < 0 for each in topic.partitions):
        return "offline"
    if any(len(each.isr_nodes) < len(each.replica_nodes) for each in topic.partitions):
        return "under-replicated"
    return "ok"


def replication_factor(topic: MetadataResponseTopic) -> int:
    return min((len(each.replica_nodes) for each in topic.partitions), default=0)


def summary(topic: MetadataResponseTopic) -> dict[str, Any]:
    return {
        "name": topic.name,
        "partitions": len(topic.partitions),
        "replication_factor": replication_factor(topic),
        "state": health(topic),
    }


def partition_rows(cluster: Cluster, topic: MetadataResponseTopic) -> list[dict[str, Any]]:
    """A partition with no leader has no offsets and no size."""
    name = topic.name or ""
    leaders = {p.partition_index: p.leader_id for p in topic.partitions if p.leader_id >= 0}
    starts, ends = (
        cluster.list_offsets({(name, index): point for index in leaders})
        for point in (EARLIEST, LATEST)
    )
    asked = [DescribableLogDirTopic(name, list(leaders))]
    sizes = {
        each.partition_index: each.partition_size
        for node, directory in log_dirs(cluster, set(leaders.values()), asked)
        for found in directory.topics
        for each in found.partitions
        if leaders.get(each.partition_index) == node
    }
    return [
        {
            "partition": (index := each.partition_index),
            "leader": leaders.get(index),
            "replicas": each.replica_nodes,
            "isr": each.isr_nodes,
            "start_offset": starts.get((name, index)),
            "end_offset": ends.get((name, index)),
            "bytes": sizes.get(index),
        }
        for each in topic.partitions
    ]


def log_dirs(
    cluster: Cluster, nodes: Iterable[int], topics: list[DescribableLogDirTopic]
) -> Iterator[tuple[int, DescribeLogDirsResult]]:
    """The data directories of the nodes that answer, and let this user see them."""
    for node in nodes:
        try:
            response = cluster.connection(node).call(DescribeLogDirsRequest(topics))
        except Unreachable:
            continue
        yield from ((node, directory) for directory in response.results)


def create(
    cluster: Cluster, name: str, partitions: int, replicas: int, configs: Mapping[str, str]
) -> CreatableTopicResult:
    """-1 leaves a number to the broker. A refusal is left in the result."""
    if problem := topic_name_problem(name):
        raise MillweirError(problem)
    entries = [CreatableTopicConfig(*each) for each in configs.items()]
    asked = CreatableTopic(name, partitions, replicas, configs=entries)
    [result] = cluster.call_any(CreateTopicsRequest([asked], _TIMEOUT_MS)).topics
    if not result.error_code:
        _await(cluster, name, lambda topic: topic is not None and health(topic) != "offline")
    return result


def grow(cluster: Cluster, name: str, count: int, *, validate_only: bool = False) -> None:
    asked = [CreatePartitionsTopic(name, count, None)]
    [result] = cluster.call_any(CreatePartitionsRequest(asked, _TIMEOUT_MS, validate_only)).results
    check(result.error_code, f"give {name!r} {count} partitions", result.error_message)
    if not validate_only:
        _await(cluster, name, lambda topic: topic is not None and len(topic.partitions) >= count)


def delete(cluster: Cluster, name: str) -> None:
    request = DeleteTopicsRequest([DeleteTopicState(name)], [name], _TIMEOUT_MS)
    [result] = cluster.call_any(request).responses
    check(result.error_code, f"delete the topic {name!r}", result.error_message)
    _await(cluster, name, lambda topic: topic is None)


def _await(
    cluster: Cluster, name: str, shown: Callable[[MetadataResponseTopic | None], bool]
) -> None:
    """So that a script's next command sees the change, which stands even if it is slow to show."""
    deadline = time.monotonic() + _MAX_METADATA_LAG_S
    while time.monotonic() < deadline:
        [topic] = cluster.metadata([name]).topics
        if shown(None if topic.error_code else topic):
            return
        time.sleep(0.02)
