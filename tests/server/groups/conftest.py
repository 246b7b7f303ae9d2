from contextlib import closing

import pytest

import millweir
from tests.support.group_readers import QUICK_GROUPS
from tests.support.wire import WireTopic
from tests.support.wire_group import WireGroup


@pytest.fixture
def topic(bootstrap, unique_name):
    with closing(WireTopic(bootstrap, unique_name, partitions=4)) as created:
        yield created


@pytest.fixture
def group(bootstrap, unique_name, topic):
    with closing(WireGroup(bootstrap, unique_name, topic)) as created:
        yield created


@pytest.fixture(scope="module")
def quick_bootstrap(request, against_kafka):
    """A broker whose members heartbeat often. Apache Kafka does the same, more slowly."""
    if against_kafka:
        yield request.getfixturevalue("kafka_peer")
        return
    with millweir.Broker(settings=QUICK_GROUPS) as broker:
        yield broker.bootstrap_servers
