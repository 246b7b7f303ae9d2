from contextlib import closing

import pytest

from tests.support.wire import WireTopic
from tests.support.wire_queue import WireQueue


@pytest.fixture
def topic(bootstrap, unique_name):
    with closing(WireTopic(bootstrap, unique_name)) as created:
        yield created


@pytest.fixture
def queue(topic):
    with closing(WireQueue(topic)) as created:
        yield created
