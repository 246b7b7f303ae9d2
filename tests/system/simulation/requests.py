"""The requests that several workloads make, each retried as a real client would."""

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages import alter_partition_reassignments as moves
from millweir.protocol.messages import create_topics, fetch, list_offsets, offset_fetch, produce
from millweir.protocol.messages import delete_records as deletions
from millweir.protocol.messages.elect_leaders import ElectLeadersRequest
from millweir.protocol.messages.init_producer_id import InitProducerIdRequest
from millweir.records.batch import crc_is_right, headers
from millweir.records.read import read_marker, read_records
from tests.system.simulation.client import TRANSACTION
from tests.system.simulation.violation import Invariant

NONE = ErrorCode.NONE
EARLIEST, LATEST = -2, -1
READ_UNCOMMITTED, READ_COMMITTED = 0, 1
BROKER_TIMEOUT_MS = 1000
SMALL_OFFSETS_TOPIC = {"offsets.topic.num.partitions": "2", "offsets.topic.segment.bytes": "1024"}


def create_request(topic, partitions, configs, replicas=None):
    """`replicas` places a topic of one partition by hand."""
    entries = [create_topics.CreatableTopicConfig(name, str(v)) for name, v in configs.items()]
    creatable = create_topics.CreatableTopic(topic, partitions, -1, [], entries)
    if replicas is not None:
        creatable.num_partitions = -1
        creatable.assignments = [create_topics.CreatableReplicaAssignment(0, replicas)]
    return create_topics.CreateTopicsRequest([creatable], BROKER_TIMEOUT_MS)


async def create_topic(client, topic, partitions, configs=None, replicas=None):
    request = create_request(topic, partitions, configs or {}, replicas)
    while True:
        response = await client.send(client.any_node(), request, 7)
        code = response and response.topics[0].error_code
        if await client.accepts(code, NONE, ErrorCode.TOPIC_ALREADY_EXISTS):
            return


async def reassign(client, topic, index, replicas):
    """One attempt. None cancels."""
    topics = [moves.ReassignableTopic(topic, [moves.ReassignablePartition(index, replicas)])]
    request = moves.AlterPartitionReassignmentsRequest(BROKER_TIMEOUT_MS, True, topics)
    response = await client.send(client.any_node(), request, 0)
    code = response and (response.error_code or response.responses[0].partitions[0].error_code)
    refusals = (ErrorCode.NO_REASSIGNMENT_IN_PROGRESS, ErrorCode.INVALID_REPLICA_ASSIGNMENT)
    await client.accepts(code, NONE, *refusals)


def elect_preferred_leaders(client):
    return client.send(client.any_node(), ElectLeadersRequest(0, None, BROKER_TIMEOUT_MS), 2)


async def new_producer_id(client):
    while True:
        response = await client.send(client.any_node(), InitProducerIdRequest(None), 4)
        if await client.accepts(response and response.error_code, NONE):
            return response.producer_id


async def next_identity(client, request):
    """The producer's id and epoch after an InitProducerId or an EndTxn."""
    while True:
        coordinator = await client.coordinator(request.transactional_id, TRANSACTION)
        response = await client.send(coordinator, request, 5)
        if await client.accepts(response and response.error_code, NONE):
            return response.producer_id, response.producer_epoch


async def delete_before(client, topic, offset):
    """One attempt, on partition 0."""
    leader, _ = await client.leader(topic, 0)
    topics = [deletions.DeleteRecordsTopic(topic, [deletions.DeleteRecordsPartition(0, offset)])]
    request = deletions.DeleteRecordsRequest(topics, BROKER_TIMEOUT_MS)
    response = await client.send(leader, request, 2)
    code = response and response.topics[0].partitions[0].error_code
    await client.accepts(code, NONE, ErrorCode.OFFSET_OUT_OF_RANGE)


def produce_request(topic, index, batch, *, acks=-1, transactional_id=None):
    data = produce.TopicProduceData(
        topic, partition_data=[produce.PartitionProduceData(index, batch)]
    )
    return produce.ProduceRequest(transactional_id, acks, BROKER_TIMEOUT_MS, [data])


def produce_result(response):
    """The error code and base offset for a request of one partition; None twice without a reply."""
    if response is None:
        return None, None
    result = response.responses[0].partition_responses[0]
    return result.error_code, result.base_offset


async def append(client, topic, index, batch, *, acks=-1, transactional_id=None):
    """The base offset once acknowledged. Attempts that failed may have left copies."""
    while True:
        leader, _ = await client.leader(topic, index)
        request = produce_request(topic, index, batch, acks=acks, transactional_id=transactional_id)
        version = 12 if transactional_id else 9
        code, offset = produce_result(await client.send(leader, request, version))
        if await client.accepts(code, NONE):
            return offset


async def offset_at(client, topic, index, timestamp, isolation=READ_UNCOMMITTED):
    """The offset, and the epoch of the leader that gave it."""
    while True:
        leader, epoch = await client.leader(topic, index)
        wanted = [list_offsets.ListOffsetsPartition(index, epoch, timestamp)]
        topics = [list_offsets.ListOffsetsTopic(topic, wanted)]
        response = await client.send(
            leader, list_offsets.ListOffsetsRequest(-1, isolation, topics), 7
        )
        result = response and response.topics[0].partitions[0]
        if await client.accepts(result and result.error_code, NONE):
            return result.offset, epoch


def fetch_request(topic, index, epoch, offset, max_bytes, *, wait_ms=0, isolation=READ_UNCOMMITTED):
    wanted = [fetch.FetchPartition(index, epoch, offset, partition_max_bytes=max_bytes)]
    topics = [fetch.FetchTopic(topic, partitions=wanted)]
    return fetch.FetchRequest(
        max_wait_ms=wait_ms, min_bytes=1, isolation_level=isolation, topics=topics
    )


async def fetch_from(client, topic, index, offset, *, max_bytes=1 << 20, **options):
    """The partition's part of a reply, whose error is NONE or OFFSET_OUT_OF_RANGE."""
    while True:
        leader, epoch = await client.leader(topic, index)
        request = fetch_request(topic, index, epoch, offset, max_bytes, **options)
        response = await client.send(leader, request, 12)
        result = response and response.responses[0].partitions[0]
        if await client.accepts(result and result.error_code, NONE, ErrorCode.OFFSET_OUT_OF_RANGE):
            return result


def records_of(result, offset):
    """The records from `offset` that a consumer would hand on, and where it would fetch next."""
    data, records, first = result.records or b"", [], offset
    aborted = sorted(
        (each.first_offset, each.producer_id) for each in result.aborted_transactions or ()
    )
    aborting = set()
    for position, header in headers(data):
        Invariant.ONE_VALUE_PER_OFFSET.require(
            crc_is_right(data, position, header) and header.last_offset < result.high_watermark,
            f"a fetch gave a corrupt or uncommitted batch at {header.base_offset}",
        )
        while aborted and aborted[0][0] <= header.last_offset:
            aborting.add(aborted.pop(0)[1])
        if header.is_control:
            if header.count and not read_marker(data, position, header)[0]:
                aborting.discard(header.producer_id)
        elif not (header.is_transactional and header.producer_id in aborting):
            records += (
                each for each in read_records(data, position, header) if each.offset >= first
            )
        offset = max(offset, header.last_offset + 1)
    return records, offset


async def read_all(client, topic, index, isolation=READ_UNCOMMITTED):
    """Every record from the partition's start to its end."""
    end, _ = await offset_at(client, topic, index, LATEST, isolation)
    offset, found = 0, []
    while offset < end:
        result = await fetch_from(client, topic, index, offset, wait_ms=100, isolation=isolation)
        if result.error_code == NONE:
            records, offset = records_of(result, offset)
            found += records
        else:
            offset, found = (await offset_at(client, topic, index, EARLIEST))[0], []
    return found


async def committed_offset(client, group, topic, metadata_position=0):
    """The group's stable offset for partition 0, from a node that knows that much metadata.

    A deposed coordinator that has yet to hear of it may give an old offset, as in Kafka.
    """
    topics = [offset_fetch.OffsetFetchRequestTopic(topic, [0])]
    request = offset_fetch.OffsetFetchRequest(group, topics, require_stable=True)
    while True:
        machine = client.world.machine(await client.coordinator(group))
        code = None
        if machine.serving and machine.node.image.position >= metadata_position:
            response = await client.send(machine.id, request, 7)
            code = response and (response.error_code or response.topics[0].partitions[0].error_code)
        if await client.accepts(code, NONE):
            return response.topics[0].partitions[0].committed_offset
