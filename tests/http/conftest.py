from contextlib import ExitStack, closing

import pytest

import millweir
from millweir.client.cluster import Cluster
from millweir.http.vitals import group_lags
from tests.support.http import Http
from tests.support.sweeps import NO_SWEEPS
from tests.support.wire import WireTopic
from tests.support.wire_group import WireGroup

SETTINGS = NO_SWEEPS | {
    "lag.check.interval.ms": 200,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "http.allowed.hosts": "kafka.example.test",
}
QUICK = {
    "lag.check.interval.ms": 100,
    "lag.window.ms": 1500,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
}


@pytest.fixture(scope="session")
def site():
    with millweir.Broker(settings=SETTINGS) as broker:
        yield broker
        assert "Traceback" not in (log := broker.nodes[0].log_file.read_text()), log


@pytest.fixture(scope="session")
def http(site):
    with Http(site.console_url) as client:
        yield client


class Scene:
    """A node that judges lag quickly, and what one test makes on it."""

    def __init__(self, broker, name, stack):
        self.broker = broker
        self.bootstrap = broker.bootstrap_servers
        self.name = name
        self.keep = lambda thing: stack.enter_context(closing(thing))
        self._cluster = self.keep(Cluster(self.bootstrap))

    def topic(self, partitions=1, config=None):
        return self.keep(WireTopic(self.bootstrap, self.name, partitions, config))

    def group(self, topic, name=None):
        return self.keep(WireGroup(self.bootstrap, name or self.name, topic))

    def lag(self):
        return group_lags(self._cluster, self.name).get(self.name)


@pytest.fixture(scope="module")
def watched_broker():
    with millweir.Broker(settings=QUICK) as broker:
        yield broker
        assert "a measurement failed" not in broker.nodes[0].log_file.read_text()


@pytest.fixture
def scene(watched_broker, unique_name):
    with ExitStack() as stack:
        yield Scene(watched_broker, unique_name, stack)
