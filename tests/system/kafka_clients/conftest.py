"""`client` runs a test once with each library."""

from contextlib import ExitStack, closing

import pytest

from tests.system.kafka_clients.client import Client
from tests.system.kafka_clients.drivers import aio, confluent, java, kafka_python


@pytest.fixture(scope="session")
def confluent_driver():
    return confluent.Driver()


@pytest.fixture(scope="session")
def kafka_python_driver():
    return kafka_python.Driver()


@pytest.fixture(scope="session")
def aiokafka_driver():
    with closing(aio.Driver()) as driver:
        yield driver


@pytest.fixture(scope="session")
def java_driver():
    with closing(java.Driver()) as driver:
        yield driver


@pytest.fixture(params=["confluent", "kafka_python", "aiokafka", "java"])
def client(request, bootstrap, unique_name):
    driver = request.getfixturevalue(f"{request.param}_driver")
    with closing(Client(request.param, driver, bootstrap, unique_name)) as client:
        yield client


@pytest.fixture
def client_of(confluent_driver):
    """`client_of(bootstrap, topic)`, for tests in which the library doesn't matter."""
    with ExitStack() as clients:
        yield lambda *where: clients.enter_context(
            closing(Client("confluent", confluent_driver, *where))
        )
