"""The largest changes that one request can make never hold a node's serving thread for long."""

import pytest

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages import alter_partition_reassignments as moves
from millweir.protocol.messages import incremental_alter_configs as configs
from millweir.protocol.messages.create_acls import AclCreation, CreateAclsRequest
from millweir.protocol.messages.create_topics import CreatableTopic, CreateTopicsRequest
from millweir.protocol.messages.delete_acls import DeleteAclsFilter, DeleteAclsRequest
from millweir.protocol.messages.delete_topics import DeleteTopicsRequest
from millweir.protocol.messages.elect_leaders import ElectLeadersRequest
from tests.support.holds import MAX_HOLD_MS, timed_node

SIZES = [3000, pytest.param(10_000, marks=pytest.mark.soak)]


def call(timed, request, version):
    response, hold_ms = timed.hold_of(request, version)
    assert hold_ms < MAX_HOLD_MS, type(request).__name__
    return response


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("shape", ["one topic", "a topic each"])
def test_many_partitions_are_made_changed_and_deleted_in_steps(shape, count):
    width = count if shape == "one topic" else 1
    names = [f"t{number}" for number in range(count // width)]
    with timed_node() as timed:
        replicas = timed.node.replicas
        call(timed, CreateTopicsRequest([CreatableTopic(name, width, 1) for name in names]), 7)
        assert sum(replica.is_leader for replica in replicas) == count

        change = [configs.AlterableConfig("retention.ms", 0, "123456")]
        resources = [configs.AlterConfigsResource(2, name, change) for name in names]
        call(timed, configs.IncrementalAlterConfigsRequest(resources), 1)
        assert {replica.log.config.retention_ms for replica in replicas} == {123456}

        stay = [moves.ReassignablePartition(index, [1]) for index in range(width)]
        topics = [moves.ReassignableTopic(name, stay) for name in names]
        call(timed, moves.AlterPartitionReassignmentsRequest(topics=topics), 1)
        assert {replica.state.partition_epoch for replica in replicas} == {1}

        call(timed, ElectLeadersRequest(topic_partitions=None), 2)
        call(timed, DeleteTopicsRequest(topic_names=names), 5)
        assert list(replicas) == []


def test_the_limit_on_new_partitions_holds_across_the_parts_of_a_request():
    asked = [CreatableTopic(f"t{number}", 4, 1) for number in range(2501)]
    with timed_node() as timed:
        results = call(timed, CreateTopicsRequest(asked), 7).topics
        assert [each.error_code for each in results] == [ErrorCode.POLICY_VIOLATION] * len(asked)
        assert not timed.node.image.topics


def test_a_change_of_acls_costs_no_more_for_those_that_exist():
    with timed_node() as timed:
        for user in ("User:a", "User:b", "User:c"):
            acls = [AclCreation(2, f"t{number}", 3, user, "*", 3, 3) for number in range(10_000)]
            call(timed, CreateAclsRequest(acls), 3)
        assert len(timed.node.image.acls) == 30_000
        call(timed, DeleteAclsRequest([DeleteAclsFilter(1, None, 1, None, None, 1, 1)]), 3)
        assert not timed.node.image.acls
