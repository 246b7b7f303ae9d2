"""The brokers that tests share, and which tests share a worker."""

import os
import re
import signal
import uuid
from contextlib import ExitStack

import pytest

import millweir
from millweir.testing.plugin import kafka_broker, kafka_cluster  # noqa: F401
from tests.support.java import kafka_libs
from tests.support.s3 import Proxy
from tests.support.sweeps import NO_SWEEPS
from tools.peer import seaweed
from tools.peer.kafka import Kafka

pytest.register_assert_rewrite(
    "tests.support.group_readers", "tests.support.wire", "tests.system.faults.rig"
)

# Small internal topics are quicker for Kafka to create, and change nothing that a client sees.
KAFKA_SETTINGS = {
    "group.initial.rebalance.delay.ms": 0,
    "offsets.topic.num.partitions": 4,
    "transaction.state.log.num.partitions": 4,
    "share.coordinator.state.topic.num.partitions": 4,
}
SHARED_LOG = pytest.StashKey()


def pytest_addoption(parser):
    parser.addoption(
        "--kafka",
        action="store_true",
        help="run the tests that use `bootstrap` or `start_broker` against Apache Kafka",
    )


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)  # xdist reads the groups in the same hook
def pytest_collection_modifyitems(config, items):
    for item in items:
        if config.getoption("--kafka") and item.get_closest_marker("millweir_only"):
            item.add_marker(pytest.mark.skip(reason="Apache Kafka differs here"))
        if config.pluginmanager.hasplugin("xdist") and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(_group(item)))


def _group(item):
    """A JVM takes seconds to start, so tests that share one share a worker; so does a file."""
    if "spark" in item.fixturenames or item.get_closest_marker("spark"):
        return "spark"
    if "kafka_peer" in item.fixturenames:
        return "kafka"
    return f"{item.path.parent.name}.{item.path.stem}"


@pytest.fixture(scope="session", autouse=True)
def s3_proxy():
    """No test, nor any process that it starts, sees a real cloud's keys or endpoint."""
    proxy = Proxy()
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "PYICEBERG_")):
                patch.delenv(name)
        for name, value in seaweed.environment(proxy.endpoint).items():
            patch.setenv(name, value)
        yield proxy
    proxy.close()


@pytest.fixture
def s3(s3_proxy, unique_name):
    """An empty prefix in SeaweedFS: `s3.url`."""
    yield s3_proxy.prefix(unique_name)
    del s3_proxy.prefixes[unique_name]


@pytest.fixture(scope="session")
def against_kafka(request):
    return request.config.getoption("--kafka")


@pytest.fixture(scope="session")
def kafka_peer():
    """The address of Apache Kafka: the one that MILLWEIR_KAFKA names, or else a new one."""
    if address := os.environ.get("MILLWEIR_KAFKA"):
        yield address
        return
    kafka_libs()
    unswept = NO_SWEEPS | {"log.initial.task.delay.ms": 86_400_000}
    with Kafka(settings=KAFKA_SETTINGS | unswept) as kafka:
        yield kafka.bootstrap_servers


@pytest.fixture(scope="session")
def shared_broker(request):
    with millweir.Broker(settings=NO_SWEEPS) as broker:
        [node] = broker.nodes
        request.config.stash[SHARED_LOG] = node.log_file
        yield broker
        assert node.running, f"the shared broker died:\n{node.log_file.read_text()[-8000:]}"


@pytest.fixture(scope="session")
def bootstrap(request, against_kafka):
    """The address of the broker under test: one millweir node, or Apache Kafka with --kafka."""
    if against_kafka:
        return request.getfixturevalue("kafka_peer")
    return request.getfixturevalue("shared_broker").bootstrap_servers


@pytest.fixture
def typed(shared_broker, unique_name):
    """Topics whose schemas are in their own broker's registry."""
    from tests.support.typed import TypedTopics

    url = shared_broker.schema_registry_url
    return TypedTopics(shared_broker.bootstrap_servers, unique_name, url)


@pytest.fixture(scope="session")
def other_registry():
    with millweir.Broker(settings=NO_SWEEPS) as broker:
        yield broker.schema_registry_url


@pytest.fixture
def foreign(typed, other_registry):
    """The same, with their schemas in someone else's."""
    typed.url = other_registry
    return typed


@pytest.fixture
def start_broker(against_kafka):
    """Starts brokers that one test may configure or kill: `start_broker(nodes, settings)`."""
    with ExitStack() as started:

        def start(nodes=1, settings=None):
            if not against_kafka:
                return started.enter_context(millweir.Broker(nodes, settings=settings))
            kafka_libs()
            return started.enter_context(Kafka(nodes, settings=KAFKA_SETTINGS | (settings or {})))

        yield start


@pytest.fixture
def unique_name(request):
    """A name for a topic or a group that no other test uses."""
    stem = re.sub(r"[^a-z0-9]+", "-", request.node.name.lower().removeprefix("test_"))
    return f"{stem[:40].strip('-')}-{uuid.uuid4().hex[:8]}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    log_file = item.config.stash.get(SHARED_LOG, None)
    if report.failed and "bootstrap" in item.fixturenames and log_file and log_file.exists():
        report.sections.append(("End of the shared broker's log", log_file.read_text()[-4000:]))
    return report
