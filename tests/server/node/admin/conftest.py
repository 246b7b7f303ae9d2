"""Admin requests on the wire. With --kafka these tests show that they expect what Kafka does."""

import pytest

from millweir.client.cluster import Cluster
from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages.create_topics import CreatableTopic, CreateTopicsRequest
from tests.support.waiting import wait_until


@pytest.fixture
def cluster(bootstrap):
    with Cluster(bootstrap) as cluster:
        yield cluster


@pytest.fixture
def node_id(cluster):
    return cluster.metadata([]).brokers[0].node_id


@pytest.fixture
def topic(cluster, unique_name):
    """The name of a topic with two partitions."""
    [created] = cluster.call_any(CreateTopicsRequest([CreatableTopic(unique_name, 2, 1)])).topics
    assert created.error_code == ErrorCode.NONE
    wait_until(lambda: cluster.metadata([unique_name]).topics[0].partitions, "the new topic")
    return unique_name


@pytest.fixture
def soon(against_kafka):
    """Asserts a condition: at once of millweir, and in time of Kafka, which replies sooner."""

    def check(condition):
        wait_until(condition, "the change to show", timeout=60 if against_kafka else 0)

    return check
