"""ISR changes, Kafka's AlterPartition: the controller's answer to a leader's proposals.

A proposal with current epochs always uses up its partition epoch, even when it is refused. So the
answer is final: a copy of the proposal that was delayed on its way can never apply later.
"""

from __future__ import annotations

from millweir.protocol.errors import ErrorCode
from millweir.server.controller.commands import AlterIsr, IsrChange, Reply
from millweir.server.controller.decision import Decision, DecisionContext
from millweir.server.controller.partitions import TopicRules
from millweir.server.metadata.image import ClusterImage, PartitionKey
from millweir.server.metadata.records import Partition, Record


def alter_isr(context: DecisionContext, command: AlterIsr) -> Decision:
    image = context.image
    sender = image.brokers.get(command.node_id)
    if sender is None or sender.epoch != command.epoch:
        return Decision(reply=Reply(codes=(ErrorCode.STALE_BROKER_EPOCH,) * len(command.changes)))
    records: dict[PartitionKey, Record] = {}
    codes = []
    for change in command.changes:
        key = (change.topic_id, change.index)
        partition = image.partition(*key)
        if partition is None:
            codes.append(ErrorCode.UNKNOWN_TOPIC_ID)
        elif change.leader_epoch != partition.leader_epoch or partition.leader != sender.id:
            codes.append(ErrorCode.FENCED_LEADER_EPOCH)
        elif change.partition_epoch != partition.partition_epoch or key in records:
            codes.append(ErrorCode.INVALID_UPDATE_VERSION)
        else:
            rules = TopicRules(context, image.topics_by_id[change.topic_id])
            codes.append(_validate(image, partition, change))
            if codes[-1] is ErrorCode.NONE:
                isr = tuple(broker_id for broker_id, _ in change.isr)
                partition = rules.settle(change.index, rules.with_isr(partition, isr))
            records[key] = rules.record(change.index, partition)
    return Decision(list(records.values()), Reply(codes=tuple(codes)))


def _validate(image: ClusterImage, partition: Partition, change: IsrChange) -> ErrorCode:
    members = dict(change.isr)
    if len(members) != len(change.isr) or partition.leader not in members:
        return ErrorCode.INVALID_REQUEST
    for broker_id, epoch in members.items():
        if broker_id not in partition.replicas:
            return ErrorCode.INVALID_REQUEST
        if broker_id not in partition.isr:
            # The fetches that made it look caught up must be from the process that runs now.
            broker = image.brokers.get(broker_id)
            if broker is None or broker.fenced or broker.epoch != epoch:
                return ErrorCode.INELIGIBLE_REPLICA
    return ErrorCode.NONE
