import pytest

from millweir.protocol.errors import ErrorCode as E
from millweir.protocol.messages.alter_partition_reassignments import (
    AlterPartitionReassignmentsRequest,
    ReassignablePartition,
    ReassignableTopic,
)
from millweir.protocol.messages.elect_leaders import ElectLeadersRequest, TopicPartitions
from millweir.protocol.messages.list_partition_reassignments import (
    ListPartitionReassignmentsRequest,
)
from millweir.protocol.messages.unregister_broker import UnregisterBrokerRequest


@pytest.mark.parametrize(("version", "kind"), [(0, 0), (1, 1), (2, 0), (2, 1)])
def test_an_election_says_why_it_did_nothing(cluster, topic, version, kind):
    request = ElectLeadersRequest(kind, [TopicPartitions(topic, [0, 2])])
    [result] = cluster.call_any(request, version).replica_election_results
    codes = {each.partition_id: each.error_code for each in result.partition_result}
    assert codes == {0: E.ELECTION_NOT_NEEDED, 2: E.UNKNOWN_TOPIC_OR_PARTITION}


def test_an_election_for_everything_leaves_out_what_needs_none(cluster, topic):
    results = cluster.call_any(ElectLeadersRequest(0, None)).replica_election_results
    assert [each.partition_result for each in results if each.topic == topic] == [[]]


@pytest.mark.parametrize("version", [0, 1])
def test_a_reassignment_is_checked(cluster, topic, node_id, version):
    def reassign(index, replicas):
        topics = [ReassignableTopic(topic, [ReassignablePartition(index, replicas)])]
        response = cluster.call_any(AlterPartitionReassignmentsRequest(topics=topics), version)
        return response.responses[0].partitions[0].error_code

    assert reassign(0, None) == E.NO_REASSIGNMENT_IN_PROGRESS
    assert reassign(2, [node_id]) == E.UNKNOWN_TOPIC_OR_PARTITION
    for replicas in ([], [99], [-1], [node_id, node_id]):
        assert reassign(0, replicas) == E.INVALID_REPLICA_ASSIGNMENT
    assert reassign(0, [node_id]) == E.NONE
    assert cluster.call_any(ListPartitionReassignmentsRequest()).topics == []


def test_an_unknown_broker_cannot_be_unregistered(cluster):
    assert cluster.call_any(UnregisterBrokerRequest(99)).error_code == E.BROKER_ID_NOT_REGISTERED


@pytest.mark.millweir_only
def test_a_running_broker_cannot_be_unregistered(cluster, node_id):
    response = cluster.call_any(UnregisterBrokerRequest(node_id))
    assert response.error_code == E.INVALID_REQUEST
    assert "stop it first" in response.error_message
