"""Kafka's own consumer and tools."""

import json
import re
from contextlib import closing
from pathlib import Path

import pytest

import millweir
from tests.support.java import kafka_tool, run_java
from tests.support.wire import WireTopic
from tests.support.wire_group import WireGroup


def rows(output):
    return [line.split() for line in output.splitlines()]


def consumer_groups(group, *arguments):
    address = ("--bootstrap-server", group.bootstrap, "--timeout", 60_000)
    done = kafka_tool("consumer.group.ConsumerGroupCommand", *address, *arguments)
    assert "Error" not in done.stdout + done.stderr
    return rows(done.stdout)


def test_java_consumers_roll_to_the_consumer_protocol_and_back(quick_bootstrap, unique_name):
    WireTopic(quick_bootstrap, unique_name, 6).close()
    done = run_java(Path(__file__).with_name("Migration.java"), quick_bootstrap, unique_name)
    assert done.stdout.splitlines() == [
        *(f"{count} members with {6 // count} each" for count in (1, 2, 3, 2, 3, 1)),
        "read 36, distinct 36",
    ]


def test_kafkas_group_tools_describe_reset_and_delete(group, topic):
    topic.append(b"a", b"b", b"c")
    member = group.consumer().heartbeat_until_owning(4)
    group.commit({0: 1}, member)
    named = ("--group", group.id)

    described = consumer_groups(group, "--describe", *named)
    assert [
        group.id,
        topic.name,
        "0",
        "1",
        "3",
        "2",
        member.id,
        "/127.0.0.1",
        "millweir",
    ] in described
    member.heartbeat(member_epoch=-1)
    listed = kafka_tool("GroupsCommand", "--bootstrap-server", group.bootstrap, "--list")
    assert [group.id, "Consumer", "consumer"] in rows(listed.stdout)

    consumer_groups(group, "--reset-offsets", "--to-latest", "--execute", "--all-topics", *named)
    assert group.offsets() == {0: 3}
    consumer_groups(group, "--delete-offsets", "--topic", f"{topic.name}:0", *named)
    assert group.offsets() == {}
    consumer_groups(group, "--delete", *named)
    assert group.listed() is None


@pytest.mark.millweir_only
def test_kafkas_decoder_reads_every_kind_of_record():
    with (
        millweir.Broker(settings={"offsets.topic.num.partitions": 1}) as broker,
        closing(WireTopic(broker.bootstrap_servers, "t", 2)) as topic,
        closing(WireGroup(broker.bootstrap_servers, "g", topic)) as group,
    ):
        old = group.classic(instance_id="i")
        old.join(), old.sync()
        group.commit({1: 42}, old, metadata="note", leader_epoch=7)
        group.consumer(subscribed_topic_regex="t.*").heartbeat()
        [segment] = (broker.nodes[0].data_dir / "__consumer_offsets-0").glob("*.log")
        dump = kafka_tool("DumpLogSegments", "--offsets-decoder", "--files", segment)

    values = {}
    for key, value in re.findall(r"key: (\{.*\}) payload: (\{.*\})", dump.stdout):
        values.setdefault(int(json.loads(key)["type"]), json.loads(value)["data"])
    assert sorted(values) == [1, 2, 3, 5, 6, 7, 8, 16]
    assert [values[1][name] for name in ("offset", "leaderEpoch", "metadata")] == [42, 7, "note"]
    assert values[2]["members"][0]["groupInstanceId"] == "i"
    assert values[5]["classicMemberMetadata"]["supportedProtocols"][0]["name"] == "range"
    assert values[16]["topics"] == ["t"]
