"""Leader elections on request: of the preferred replica, and unclean ones."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec.structs import replace

from millweir.protocol.errors import ErrorCode, KafkaError
from millweir.protocol.messages.elect_leaders import (
    ElectLeadersRequest,
    ElectLeadersResponse,
    PartitionResult,
    ReplicaElectionResult,
)
from millweir.server.controller.decision import Decision, DecisionContext
from millweir.server.controller.partitions import TopicRules
from millweir.server.metadata.image import Topic
from millweir.server.metadata.records import NO_LEADER, PartitionChanged, Record

PREFERRED, UNCLEAN = 0, 1


def restore_preferred_leaders(context: DecisionContext) -> Decision:
    records: list[Record] = []
    for topic in context.image.topics.values():
        for index, partition in enumerate(topic.partitions):
            preferred = partition.replicas[0]
            if partition.leader != preferred and preferred in partition.isr:
                records.append(_elect(context, topic, index, PREFERRED))
    return Decision(records)


def elect_leaders(
    context: DecisionContext, request: ElectLeadersRequest
) -> tuple[list[Record], ElectLeadersResponse]:
    if request.election_type not in (PREFERRED, UNCLEAN):
        raise KafkaError(
            ErrorCode.INVALID_REQUEST, f"Unknown election type {request.election_type}"
        )
    records: dict[tuple[str, int], Record] = {}
    response = ElectLeadersResponse()
    for name, indexes in _asked_for(context, request):
        results = []
        for index in indexes:
            try:
                topic = find_partition(context, name, index)
                records[name, index] = _elect(context, topic, index, request.election_type)
                results.append(PartitionResult(index, ErrorCode.NONE, None))
            except KafkaError as error:
                # One who asks for every partition hears only of those that needed an election.
                needed = error.code != ErrorCode.ELECTION_NOT_NEEDED
                if needed or request.topic_partitions is not None:
                    results.append(PartitionResult(index, error.code, error.message))
        response.replica_election_results.append(ReplicaElectionResult(name, results))
    return list(records.values()), response


def find_partition(context: DecisionContext, name: str, index: int) -> Topic:
    topic = context.image.topics.get(name)
    if topic is None:
        raise KafkaError(ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, f"No such topic as {name[:300]}")
    if not 0 <= index < len(topic.partitions):
        raise KafkaError(
            ErrorCode.UNKNOWN_TOPIC_OR_PARTITION, f"No such partition as {name}-{index}"
        )
    return topic


def _asked_for(
    context: DecisionContext, request: ElectLeadersRequest
) -> Iterator[tuple[str, list[int]]]:
    if request.topic_partitions is not None:
        return ((asked.topic, asked.partitions) for asked in request.topic_partitions)
    topics = context.image.topics.values()
    return ((topic.name, list(range(len(topic.partitions)))) for topic in topics)


def _elect(context: DecisionContext, topic: Topic, index: int, kind: int) -> PartitionChanged:
    partition, rules = topic.partitions[index], TopicRules(context, topic)
    preferred = partition.replicas[0]
    needed = partition.leader != preferred if kind == PREFERRED else partition.leader == NO_LEADER
    if not needed:
        raise KafkaError(
            ErrorCode.ELECTION_NOT_NEEDED, "Leader election not needed for topic partition."
        )
    if kind == PREFERRED:
        if preferred not in partition.isr:
            raise KafkaError(
                ErrorCode.PREFERRED_LEADER_NOT_AVAILABLE, "The preferred leader was not available."
            )
        return rules.record(index, replace(partition, leader=preferred))
    elected = rules.elect_uncleanly(index, partition)
    if elected.leader == NO_LEADER:
        raise KafkaError(
            ErrorCode.ELIGIBLE_LEADERS_NOT_AVAILABLE,
            "Eligible topic partition leaders are not available.",
        )
    return rules.record(index, rules.settle(index, elected))
