import pytest

from tests.support.wire import WireTopic
from tests.support.wire_transactions import WireProducer


@pytest.fixture
def topic(bootstrap, unique_name):
    topic = WireTopic(bootstrap, unique_name, partitions=2)
    yield topic
    topic.close()


@pytest.fixture(params=[1, 2], ids=["older", "version2"])
def protocol(request):
    return request.param


@pytest.fixture
def producer(topic, protocol):
    return WireProducer(topic, topic.name, protocol=protocol)


@pytest.fixture
def older(topic):
    return WireProducer(topic, topic.name, protocol=1)


@pytest.fixture
def newer(topic):
    return WireProducer(topic, topic.name, protocol=2)
