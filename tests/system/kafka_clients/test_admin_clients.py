"""Topics and their settings, through each Python library's admin client."""

import asyncio

import kafka.admin
import pytest
from aiokafka import admin as aio_admin
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    NewPartitions,
    NewTopic,
)

from tests.support.waiting import wait_until
from tests.system.kafka_clients.client import create, numbered, offset_range, read


@pytest.fixture(scope="module")
def admin(bootstrap):
    return AdminClient({"bootstrap.servers": bootstrap, "log_level": 0})


def result(futures):
    [future] = futures.values()
    return future.result(60)


def refusal(futures):
    with pytest.raises(KafkaException) as raised:
        result(futures)
    return raised.value.args[0]


def partition_count(admin, topic):
    found = admin.list_topics(timeout=60).topics.get(topic)
    return len(found.partitions) if found else 0


def setting(admin, topic, name):
    entry = result(admin.describe_configs([ConfigResource("topic", topic)]))[name]
    return entry.value, ConfigSource(entry.source)


def alter(admin, topic, name, value, operation=AlterConfigOpType.SET):
    entry = ConfigEntry(name, value, incremental_operation=operation)
    return admin.incremental_alter_configs(
        [ConfigResource("topic", topic, incremental_configs=[entry])]
    )


def test_new_partitions_take_records(admin, bootstrap, client_of, unique_name):
    create(bootstrap, unique_name, 2)
    result(admin.create_partitions([NewPartitions(unique_name, 5)]))
    wait_until(lambda: partition_count(admin, unique_name) == 5, "five partitions")
    assert client_of(bootstrap, unique_name).produce(numbered(1, partition=4)) == [(4, 0)]
    fewer = admin.create_partitions([NewPartitions(unique_name, 3)])
    assert refusal(fewer).code() == KafkaError.INVALID_PARTITIONS


def test_a_deleted_topic_comes_back_empty(admin, bootstrap, client_of, unique_name):
    client = client_of(bootstrap, unique_name)
    client.create_topic(2)
    client.produce(numbered(5, partition=0))
    result(admin.delete_topics([unique_name]))
    wait_until(lambda: partition_count(admin, unique_name) == 0, "the topic to go")
    client.create_topic()
    assert offset_range(bootstrap, unique_name) == (0, 0)
    client.produce(numbered(1, 7))
    assert read(client.reader(), 1)[0].value == b"7"


def test_a_topic_is_created_only_once(admin, unique_name):
    result(admin.create_topics([NewTopic(unique_name, 1)]))
    again = admin.create_topics([NewTopic(unique_name, 1)])
    assert refusal(again).code() == KafkaError.TOPIC_ALREADY_EXISTS


def test_a_setting_is_changed_and_returns_to_its_default(admin, bootstrap, unique_name):
    create(bootstrap, unique_name)
    default = ("604800000", ConfigSource.DEFAULT_CONFIG)
    assert setting(admin, unique_name, "retention.ms") == default
    result(alter(admin, unique_name, "retention.ms", "5000"))
    changed = ("5000", ConfigSource.DYNAMIC_TOPIC_CONFIG)
    wait_until(lambda: setting(admin, unique_name, "retention.ms") == changed, "the change")
    result(alter(admin, unique_name, "retention.ms", None, AlterConfigOpType.DELETE))
    wait_until(lambda: setting(admin, unique_name, "retention.ms") == default, "the default")


@pytest.mark.parametrize(
    ("name", "value"),
    [("retention.millis", "1"), ("retention.ms", "soon"), ("cleanup.policy", "shred")],
)
def test_an_unknown_or_bad_setting_is_named(admin, bootstrap, unique_name, name, value):
    creating = refusal(admin.create_topics([NewTopic(unique_name, 1, config={name: value})]))
    create(bootstrap, unique_name)
    for error in creating, refusal(alter(admin, unique_name, name, value)):
        assert error.code() == KafkaError.INVALID_CONFIG
        assert name in error.str()


def test_kafka_python_manages_a_topic(admin, bootstrap, unique_name):
    with kafka.admin.KafkaAdminClient(bootstrap_servers=bootstrap) as theirs:
        theirs.create_topics({unique_name: {"configs": {"retention.ms": "9000"}}})
        wait_until(lambda: unique_name in theirs.list_topics(), "the topic")
        assert setting(admin, unique_name, "retention.ms")[0] == "9000"
        theirs.create_partitions({unique_name: 3})
        wait_until(lambda: len(theirs.describe_topics([unique_name])[0]["partitions"]) == 3, "3")
        theirs.delete_topics([unique_name])
        wait_until(lambda: unique_name not in theirs.list_topics(), "the topic to go")


def test_aiokafka_manages_a_topic(admin, bootstrap, unique_name):
    async def manage():
        theirs = aio_admin.AIOKafkaAdminClient(bootstrap_servers=bootstrap)
        await theirs.start()
        try:
            await theirs.create_topics([aio_admin.NewTopic(unique_name, 1, 1)])
            await theirs.create_partitions({unique_name: aio_admin.NewPartitions(3)})
            wait_until(lambda: partition_count(admin, unique_name) == 3, "three partitions")
            assert unique_name in await theirs.list_topics()
            await theirs.delete_topics([unique_name])
            wait_until(lambda: partition_count(admin, unique_name) == 0, "the topic to go")
        finally:
            await theirs.close()

    asyncio.run(manage())
