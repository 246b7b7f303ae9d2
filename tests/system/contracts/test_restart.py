from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.describe_producers import DescribeProducersRequest, TopicRequest
from millweir.protocol.messages.offset_for_leader_epoch import (
    OffsetForLeaderEpochRequest,
    OffsetForLeaderPartition,
    OffsetForLeaderTopic,
)
from millweir.records.batch import headers
from tests.support.waiting import wait_until
from tests.support.wire import batch_of, values_in


def end_of_epoch(topic, epoch):
    wanted = OffsetForLeaderTopic(topic.name, [OffsetForLeaderPartition(0, -1, epoch)])
    found = topic.connection.call(OffsetForLeaderEpochRequest(-1, [wanted])).topics[0].partitions[0]
    assert found.error_code == 0
    return found.leader_epoch, found.end_offset


def test_records_retries_and_epochs_survive_a_kill_and_a_clean_stop(
    start_broker, make_topic, against_kafka
):
    broker = start_broker()
    [node] = broker.nodes
    topic = make_topic(bootstrap=broker.bootstrap_servers)
    producer = topic.new_producer()
    batches = [batch_of(b"%d" % n, base_sequence=n, **producer) for n in range(3)]

    for sent, end in enumerate([node.kill, node.stop], start=1):
        topic.produce(batches[sent - 1])
        end()
        node.restart()
        topic.reconnect()
        assert topic.end() == sent
        # Kafka's snapshot keeps only a producer's last batch.
        for offset in range(sent - 1 if against_kafka else 0, sent):
            assert topic.produce(batches[offset]).base_offset == offset
    topic.produce(batches[2])

    stored = topic.fetch().records
    assert values_in(stored) == [b"0", b"1", b"2"]
    epochs = [header.leader_epoch for _, header in headers(stored)]
    assert epochs[0] < epochs[1] < epochs[2] == topic.leader_epoch()
    for end_offset, epoch in enumerate(epochs, start=1):
        assert end_of_epoch(topic, epoch) == (epoch, end_offset)
    assert end_of_epoch(topic, epochs[2] + 1) == (-1, -1)
    assert topic.fetch(leader_epoch=epochs[0]).error_code == ErrorCode.FENCED_LEADER_EPOCH
    assert topic.list_offset(-1, leader_epoch=epochs[0]).error_code == ErrorCode.FENCED_LEADER_EPOCH


def test_a_producer_whose_state_expired_goes_on(start_broker, make_topic, against_kafka):
    check = "producer.id.expiration" if against_kafka else "log.retention"
    settings = {"producer.id.expiration.ms": 100, f"{check}.check.interval.ms": 100}
    topic = make_topic(bootstrap=start_broker(1, settings).bootstrap_servers)
    producer = topic.new_producer()
    topic.append(b"before", base_sequence=0, **producer)

    def is_forgotten():
        response = topic.connection.call(DescribeProducersRequest([TopicRequest(topic.name, [0])]))
        return not response.topics[0].partitions[0].active_producers

    wait_until(is_forgotten, "the producer's state to expire")
    assert topic.append(b"after", base_sequence=1, **producer) == 1
