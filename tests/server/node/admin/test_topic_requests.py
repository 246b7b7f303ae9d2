import pytest

from millweir.protocol.errors import ErrorCode as E
from millweir.protocol.fields import NO_UUID
from millweir.protocol.messages.create_partitions import (
    CreatePartitionsAssignment,
    CreatePartitionsRequest,
    CreatePartitionsTopic,
)
from millweir.protocol.messages.create_topics import (
    CreatableReplicaAssignment,
    CreatableTopic,
    CreatableTopicConfig,
    CreateTopicsRequest,
)
from millweir.protocol.messages.delete_topics import DeleteTopicsRequest, DeleteTopicState

HERE = "this node"


def create(cluster, *topics, version=None, **options):
    return cluster.call_any(CreateTopicsRequest(list(topics), **options), version).topics


def partitions_of(cluster, name):
    return len(cluster.metadata([name]).topics[0].partitions)


def ids(replicas, node_id):
    return [node_id if replica == HERE else replica for replica in replicas]


@pytest.mark.parametrize("version", range(2, 8))
def test_a_topic_is_created_at_every_version(cluster, unique_name, soon, version):
    [result] = create(cluster, CreatableTopic(unique_name, 3, 1), version=version)
    assert (result.name, result.error_code, result.error_message) == (unique_name, 0, None)
    soon(lambda: partitions_of(cluster, unique_name) == 3)


def test_a_new_topic_comes_back_with_its_id_and_configs(cluster, unique_name, soon):
    config = CreatableTopicConfig("retention.ms", "1234567")
    [result] = create(cluster, CreatableTopic(unique_name, -1, -1, [], [config]))
    assert (result.num_partitions, result.replication_factor) == (1, 1)
    configs = {each.name: (each.value, each.config_source) for each in result.configs}
    assert configs["retention.ms"] == ("1234567", 1)
    assert configs["cleanup.policy"] == ("delete", 5)
    soon(lambda: cluster.metadata([unique_name]).topics[0].topic_id == result.topic_id)


def test_validating_creates_nothing(cluster, unique_name):
    [checked] = create(cluster, CreatableTopic(unique_name, 1, 1), validate_only=True)
    [created] = create(cluster, CreatableTopic(unique_name, 1, 1))
    assert (checked.error_code, created.error_code) == (0, 0)


@pytest.mark.parametrize("name", ["", ".", "..", "a/b", "../up", "a b", "é", "x" * 250, "a\n"])
def test_a_name_that_is_unsafe_for_a_directory_is_refused(cluster, name):
    [result] = create(cluster, CreatableTopic(name, 1, 1))
    assert result.error_code == E.INVALID_TOPIC_EXCEPTION


def test_a_name_that_is_taken_or_collides_is_refused(cluster, topic):
    assert create(cluster, CreatableTopic(topic, 1, 1))[0].error_code == E.TOPIC_ALREADY_EXISTS
    assert create(cluster, CreatableTopic(f"{topic}.a", 1, 1))[0].error_code == 0
    [colliding] = create(cluster, CreatableTopic(f"{topic}_a", 1, 1))
    assert colliding.error_code == E.INVALID_TOPIC_EXCEPTION


@pytest.mark.parametrize(
    ("count", "factor", "assigned", "code"),
    [
        (0, 1, {}, E.INVALID_PARTITIONS),
        (-2, 1, {}, E.INVALID_PARTITIONS),
        (1, 0, {}, E.INVALID_REPLICATION_FACTOR),
        (1, -2, {}, E.INVALID_REPLICATION_FACTOR),
        (1, 2, {}, E.INVALID_REPLICATION_FACTOR),
        (2**31 - 1, 1, {}, E.POLICY_VIOLATION),
        (1, -1, {0: [HERE]}, E.INVALID_REQUEST),
        (-1, 1, {0: [HERE]}, E.INVALID_REQUEST),
        (-1, -1, {1: [HERE]}, E.INVALID_REPLICA_ASSIGNMENT),
        (-1, -1, {0: []}, E.INVALID_REPLICA_ASSIGNMENT),
        (-1, -1, {0: [99]}, E.INVALID_REPLICA_ASSIGNMENT),
        (-1, -1, {0: [HERE, HERE]}, E.INVALID_REPLICA_ASSIGNMENT),
        (-1, -1, {1: [HERE], 0: [HERE]}, E.NONE),
    ],
)
def test_a_layout_is_checked(cluster, unique_name, node_id, count, factor, assigned, code):
    assignments = [CreatableReplicaAssignment(i, ids(on, node_id)) for i, on in assigned.items()]
    [result] = create(cluster, CreatableTopic(unique_name, count, factor, assignments))
    assert result.error_code == code


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("retention.msec", "1"),
        ("retention.ms", "soon"),
        ("retention.ms", "-2"),
        ("retention.ms", "1_000"),
        ("retention.ms", None),
        ("segment.bytes", str(2**31)),
        ("cleanup.policy", "recycle"),
        ("compression.type", "brotli"),
        ("min.insync.replicas", "0"),
        ("min.cleanable.dirty.ratio", "1.5"),
        ("unclean.leader.election.enable", "yes"),
        ("leader.replication.throttled.replicas", "0-1"),
    ],
)
def test_a_bad_config_is_named(cluster, unique_name, name, value):
    config = CreatableTopicConfig(name, value)
    [result] = create(cluster, CreatableTopic(unique_name, 1, 1, [], [config]))
    assert result.error_code == E.INVALID_CONFIG
    assert name in result.error_message


def test_one_bad_topic_does_not_fail_the_others(cluster, unique_name):
    twice, good = CreatableTopic(f"{unique_name}-twice", 1, 1), CreatableTopic(unique_name, 1, 1)
    codes = {each.name: each.error_code for each in create(cluster, twice, good, twice)}
    assert codes == {twice.name: E.INVALID_REQUEST, good.name: E.NONE}


@pytest.mark.parametrize("version", range(4))
def test_partitions_are_added_at_every_version(cluster, topic, soon, version):
    request = CreatePartitionsRequest([CreatePartitionsTopic(topic, 5, None)], 30_000)
    assert cluster.call_any(request, version).results[0].error_code == 0
    soon(lambda: partitions_of(cluster, topic) == 5)


@pytest.mark.parametrize(
    ("count", "assigned", "code"),
    [
        (2, None, E.INVALID_PARTITIONS),
        (1, None, E.INVALID_PARTITIONS),
        (4, [[HERE]], E.INVALID_REPLICA_ASSIGNMENT),
        (3, [[99]], E.INVALID_REPLICA_ASSIGNMENT),
        (3, [[HERE]], E.NONE),
    ],
)
def test_more_partitions_are_checked(cluster, topic, node_id, count, assigned, code):
    assignments = assigned and [CreatePartitionsAssignment(ids(on, node_id)) for on in assigned]
    request = CreatePartitionsRequest([CreatePartitionsTopic(topic, count, assignments)], 30_000)
    assert cluster.call_any(request).results[0].error_code == code


@pytest.mark.millweir_only
def test_a_huge_number_of_new_partitions_is_refused(cluster, topic):
    request = CreatePartitionsRequest([CreatePartitionsTopic(topic, 2**31 - 1, None)], 30_000)
    assert cluster.call_any(request).results[0].error_code == E.POLICY_VIOLATION


@pytest.mark.parametrize("version", range(1, 7))
def test_a_topic_is_deleted_at_every_version(cluster, topic, soon, version):
    request = DeleteTopicsRequest([DeleteTopicState(topic)], [topic], 30_000)
    assert cluster.call_any(request, version).responses[0].error_code == 0
    soon(lambda: partitions_of(cluster, topic) == 0)
    assert (
        cluster.call_any(request, version).responses[0].error_code == E.UNKNOWN_TOPIC_OR_PARTITION
    )


def test_a_topic_is_deleted_by_id_only_when_that_is_unambiguous(cluster, topic):
    def delete(*states):
        request = DeleteTopicsRequest([DeleteTopicState(*each) for each in states], [], 30_000)
        return [each.error_code for each in cluster.call_any(request).responses]

    topic_id = cluster.metadata([topic]).topics[0].topic_id
    assert delete((None, NO_UUID)) == [E.INVALID_REQUEST]
    assert delete((topic, topic_id)) == [E.INVALID_REQUEST]
    assert delete((topic, NO_UUID), (topic, NO_UUID)) == [E.INVALID_REQUEST]
    assert delete((topic, NO_UUID), (None, topic_id)) == [E.INVALID_REQUEST]
    assert delete((None, topic_id)) == [E.NONE]
    assert delete((None, topic_id)) == [E.UNKNOWN_TOPIC_ID]
