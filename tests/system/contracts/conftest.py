"""What real clients depend on, as raw requests. `pytest --kafka` proves the expectations."""

import pytest

from tests.support.wire import WireTopic


@pytest.fixture
def make_topic(request, unique_name):
    made = []

    def make(partitions=1, config=None, bootstrap=None):
        address = bootstrap or request.getfixturevalue("bootstrap")
        made.append(WireTopic(address, f"{unique_name}-{len(made)}", partitions, config))
        return made[-1]

    yield make
    for topic in made:
        topic.close()


@pytest.fixture
def topic(bootstrap, make_topic):
    return make_topic()
