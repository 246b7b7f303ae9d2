import pytest

import millweir
from tests.conftest import KAFKA_SETTINGS
from tests.support.security import SASL, Authority, Secured, assert_no_traceback, secured_kafka


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def secured(against_kafka):
    """One node with SASL and no TLS, or with --kafka, Apache Kafka.

    Each file has its own, or another's members would time out while a test watches for changes.
    """
    if against_kafka:
        with secured_kafka(KAFKA_SETTINGS) as kafka:
            yield kafka
    else:
        with millweir.Broker(settings=SASL) as broker:
            yield Secured(broker.client_settings, broker=broker)
            assert_no_traceback(broker)


@pytest.fixture(scope="session")
def encrypted(authority):
    """One node with SASL under TLS."""
    settings = SASL | authority.node_settings() | {"security.protocol": "SASL_SSL"}
    with millweir.Broker(settings=settings) as broker:
        yield Secured(broker.client_settings, broker=broker)
        assert_no_traceback(broker)


@pytest.fixture(scope="session")
def mutual(authority):
    """One node that knows its users by their certificates."""
    settings = authority.node_settings() | {
        "security.protocol": "SSL",
        "ssl.client.auth": "required",
    }
    settings["ssl.principal.mapping.rules"] = r"RULE:^CN=([^,]+),OU=Apps$/$1/L,RULE:(.*O=.*)/$1/"
    with millweir.Broker(settings=settings) as broker:
        broker.create_topic("orders")
        yield Secured(broker.client_settings, broker=broker)
        assert_no_traceback(broker)


@pytest.fixture
def user(secured, unique_name):
    """A new user with no rights. Its name serves for a topic and a group too."""
    secured.add_users(unique_name)
    return unique_name
