"""Each of Kafka's administration tools does its job here."""

import json
import re

import pytest
from confluent_kafka import Consumer, Producer, ShareConsumer

from tests.support.waiting import wait_until


def produce(cluster, topic, count):
    producer = Producer({"bootstrap.servers": cluster.bootstrap_servers})
    for number in range(count):
        producer.produce(topic, b"%01000d" % number, partition=0)
    assert producer.flush(60) == 0


def test_topics(tool, unique_name):
    topics, topic = tool("TopicCommand"), f"--topic {unique_name}"
    create = f"--create {topic} --partitions 2 --replication-factor 3 --config retention.ms=5000"
    assert f"Created topic {unique_name}" in topics(create)
    described = topics.until(f"--describe {topic}", "PartitionCount: 2\tReplicationFactor: 3")
    assert "retention.ms=5000" in described
    assert len(re.findall(r"Isr: \d,\d,\d", described)) == 2
    assert "already exists" in topics.run(create)[1]
    topics(f"{create} --if-not-exists")
    topics.until("--list", unique_name)
    topics.until(f"--describe {topic}", unique_name)
    topics(f"--alter {topic} --partitions 5")
    topics.until(f"--describe {topic}", "PartitionCount: 5")
    assert topics.run(f"--alter {topic} --partitions 1")[0] == 1
    assert unique_name in topics("--describe --topics-with-overrides")
    assert topics(f"--describe {topic} --under-replicated-partitions") == ""
    topics(f"--delete {topic}")
    wait_until(lambda: unique_name not in topics("--list"), "the topic to go")


@pytest.mark.parametrize(
    ("entity", "setting"),
    [
        ("--topic {}", "cleanup.policy=[compact,delete]"),
        ("--broker 2", "log.retention.ms=123456789"),
        ("--broker-defaults", "message.max.bytes=2000000"),
        ("--group {}", "share.auto.offset.reset=earliest"),
        ("--client {}", "producer_byte_rate=1024"),
        ("--user {} --client-defaults", "consumer_byte_rate=2048"),
    ],
)
def test_configs(tool, topic, entity, setting):
    configs, entity = tool("ConfigCommand"), entity.format(topic)
    shown = re.sub(r"[\[\]]", "", setting)
    configs(f"--alter {entity} --add-config {setting}")
    configs.until(f"--describe {entity}", shown)
    configs.until(f"--describe {entity} --all", shown)
    configs(f"--alter {entity} --delete-config {setting.partition('=')[0]}")
    wait_until(lambda: shown not in configs(f"--describe {entity}"), "the setting to go")


def test_configs_of_every_entity_and_a_bad_one(tool, topic):
    configs = tool("ConfigCommand")
    assert topic in configs("--describe --entity-type topics")
    assert "broker 3" in configs("--describe --entity-type brokers")
    configs("--describe --entity-type groups")
    status, output = configs.run(f"--alter --topic {topic} --add-config retention.ms=soon")
    assert status == 1 and "retention.ms" in output


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_consumer_groups(cluster, tool, topic, protocol):
    groups, group = tool("consumer.group.ConsumerGroupCommand"), f"--group {topic}"
    produce(cluster, topic, 10)
    config = {"group.id": topic, "group.protocol": protocol, "client.id": "reader"}
    config |= {"auto.offset.reset": "earliest", "enable.auto.commit": False}
    with Consumer({"bootstrap.servers": cluster.bootstrap_servers, **config}) as consumer:
        consumer.subscribe([topic])
        consumer.commit(consumer.consume(4, 60)[-1], asynchronous=False)
        assert [topic, protocol.title(), "Stable"] in groups.rows("--list --type --state")
        assert groups.rows(f"--describe {group}")[1][:6] == [topic, topic, "0", "4", "10", "6"]
        assert f"{topic}:0" in groups(f"--describe {group} --members --verbose")
        assert groups.rows(f"--describe {group} --state")[1][-2:] == ["Stable", "1"]
        assert "GroupNotEmpty" in groups.run(f"--delete {group}")[1]
    groups.until(f"--describe {group} --state", "Empty")
    for how, offset in [("--to-latest", 10), ("--shift-by -3", 7), ("--by-duration PT1H", 0)]:
        groups(f"--reset-offsets {group} --all-topics {how} --execute")
        assert groups.rows(f"--describe {group}")[-1][3] == str(offset)
    assert "Successful" in groups(f"--delete-offsets {group} --topic {topic}")
    assert "successful" in groups(f"--delete {group}")
    assert topic not in groups("--list")


def test_share_groups(cluster, tool, topic):
    groups, group = tool("consumer.group.ShareGroupCommand"), f"--group {topic}"

    def start_and_lag():
        return groups.rows(f"--describe {group}")[-1][-2:]

    produce(cluster, topic, 10)
    groups(f"--reset-offsets {group} --topic {topic} --to-earliest --execute")
    assert start_and_lag() == ["0", "10"]
    config = {"bootstrap.servers": cluster.bootstrap_servers, "group.id": topic}
    with ShareConsumer(config) as worker:
        worker.subscribe([topic])
        wait_until(lambda: not worker.poll(0.2) and start_and_lag() == ["10", "0"], "no lag")
        assert [topic, "Stable"] in groups.rows("--list --state")
        assert [topic, "Share", "share"] in tool("GroupsCommand").rows("--list")
        assert f"{topic}:0" in groups(f"--describe {group} --members --verbose")
        assert "EMPTY" in groups.run(f"--delete {group}")[1].upper()
    groups.until(f"--describe {group} --state", "Empty")
    groups(f"--reset-offsets {group} --all-topics --to-earliest --execute")
    assert start_and_lag() == ["0", "10"]
    assert "Successful" in groups(f"--delete-offsets {group} --topic {topic}")
    assert "successful" in groups(f"--delete {group}")
    assert topic not in groups("--list")


@pytest.fixture
def placed(cluster, tool, unique_name):
    """A topic on nodes 1 and 2, with 300 kB."""
    topics = tool("TopicCommand")
    topics(f"--create --topic {unique_name} --replica-assignment 1:2")
    produce(cluster, unique_name, 300)
    return unique_name


def plan(topic, replicas, **more):
    return {"partitions": [{"topic": topic, "partition": 0, "replicas": replicas, **more}]}


def test_reassignment(cluster, tool, placed, json_file):
    moves = tool("reassign.ReassignPartitionsCommand")
    wanted = json_file({"version": 1, "topics": [{"topic": placed}]})
    proposed = moves(f"--generate --topics-to-move-json-file {wanted} --broker-list 2,3")
    proposal = json.loads(proposed.strip().splitlines()[-1])
    assert sorted(proposal["partitions"][0]["replicas"]) == [2, 3]

    directories = [str(node.data_dir) for node in cluster.nodes[1:]]
    file = f"--reassignment-json-file {json_file(plan(placed, [2, 3], log_dirs=directories))}"
    assert "Successfully started" in moves(f"--execute {file} --throttle 50000000")
    moves.until(f"--verify {file}", "Clearing topic-level throttles")
    tool("TopicCommand").until(f"--describe --topic {placed}", "Replicas: 2,3\t")
    assert len(cluster.records(placed)) == 300


def test_a_reassignment_can_be_listed_and_cancelled(cluster, tool, placed, json_file):
    moves = tool("reassign.ReassignPartitionsCommand")
    for _ in range(3):  # More than one fetch takes, so that the throttle holds the rest back.
        produce(cluster, placed, 900)
    file = f"--reassignment-json-file {json_file(plan(placed, [1, 3]))}"
    moves(f"--execute {file} --throttle 1")
    moves.until("--list", f"{placed}-0: replicas: 1,3,2. adding: 3. removing: 2.")
    assert "Successfully cancelled" in moves(f"--cancel {file}")
    tool("TopicCommand").until(f"--describe --topic {placed}", "Replicas: 1,2\t")


def test_leader_election(tool, placed, json_file):
    elect, topics = tool("LeaderElectionCommand"), tool("TopicCommand")
    file = json_file(plan(placed, [2, 1]))
    tool("reassign.ReassignPartitionsCommand")(f"--execute --reassignment-json-file {file}")
    topics.until(f"--describe --topic {placed}", "Leader: 1\tReplicas: 2,1")
    one = f"--topic {placed} --partition 0"
    assert "Successfully completed" in elect(f"--election-type preferred {one}")
    topics.until(f"--describe --topic {placed}", "Leader: 2\t")
    assert "already elected" in elect(f"--election-type preferred {one}")
    assert "already elected" in elect(f"--election-type unclean {one}")
    elect("--election-type preferred --all-topic-partitions")


def test_log_dirs(cluster, tool, placed):
    output = tool("LogDirsCommand")(f"--describe --topic-list {placed}")
    found = {
        each["broker"]: each["logDirs"] for each in json.loads(output.splitlines()[-1])["brokers"]
    }
    for node in cluster.nodes:
        [directory] = found[node.id]
        assert directory["logDir"] == str(node.data_dir)
        sizes = [partition["size"] > 300_000 for partition in directory["partitions"]]
        assert sizes == ([] if node.id == 3 else [True])


def test_delete_records_and_get_offsets(tool, placed, json_file):
    file = json_file({"version": 1, "partitions": [{"topic": placed, "partition": 0, "offset": 7}]})
    assert "low_watermark: 7" in tool("DeleteRecordsCommand")(f"--offset-json-file {file}")
    for time, offset in ("earliest", 7), ("latest", 300):
        assert tool("GetOffsetShell")(f"--topic {placed} --time {time}") == f"{placed}:0:{offset}\n"


@pytest.mark.parametrize("ending", ["abort", "forceTerminateTransaction"])
def test_transactions(cluster, tool, topic, ending):
    transactions, partition = tool("TransactionsCommand"), f"--topic {topic} --partition 0"
    config = {"transactional.id": topic, "transaction.timeout.ms": 600_000}
    producer = Producer({"bootstrap.servers": cluster.bootstrap_servers, **config})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic, b"never committed")
    assert producer.flush(60) == 0

    def open_since():
        return transactions.rows(f"describe-producers {partition}")[1][-1]

    assert [row[-1] for row in transactions.rows("list") if row[0] == topic] == ["Ongoing"]
    assert transactions.rows(f"describe --transactional-id {topic}")[1][-1] == f"{topic}-0"
    assert open_since() == "0"
    hanging = transactions.rows(f"find-hanging --topic {topic} --max-transaction-timeout 0")
    assert len(hanging) == 1, "its coordinator knows of it, so there is only the heading"
    which = f"{partition} --start-offset 0" if ending == "abort" else f"--transactionalId {topic}"
    transactions(f"{ending} {which}")
    wait_until(lambda: open_since() == "None", "the transaction to end")
    assert cluster.records(topic) == []


def test_the_metadata_quorum_is_the_controller_and_the_nodes_that_follow_it(tool):
    quorum = tool("MetadataQuorumCommand")
    status = dict(line.split(":", 1) for line in quorum("describe --status").splitlines())
    assert int(status["HighWatermark"]) >= int(status["LeaderEpoch"]) > 0

    def roles_without_lag():
        return sorted(row[-1] for row in quorum.rows("describe --replication") if row[3] == "0")

    wait_until(lambda: roles_without_lag() == ["Leader", "Observer", "Observer"], "no lag")


def test_cluster_features_and_versions(tool):
    assert "Cluster ID: " in tool("ClusterTool")("cluster-id")
    assert [row[0] for row in tool("ClusterTool").rows("list-endpoints")[1:]] == ["1", "2", "3"]
    assert "share.version" in tool("FeatureCommand")("describe")
    assert tool("BrokerApiVersionsCommand")("").count("ShareFetch(78): 1 to 2") == 3
