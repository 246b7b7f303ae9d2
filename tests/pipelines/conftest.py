"""One Spark session for all tests, since each takes many seconds to start."""

import pytest

from tests.support.postgres import postgres, postgres_server  # noqa: F401
from tests.support.spark import Topics, shared_session
from tests.support.tables import synced, table  # noqa: F401


@pytest.fixture(scope="session")
def spark():
    return shared_session()


@pytest.fixture(autouse=True)
def no_stream_is_left_running(request):
    spark = request.getfixturevalue("spark") if "spark" in request.fixturenames else None
    yield
    for query in spark.streams.active if spark else ():
        query.stop()


@pytest.fixture
def topics(bootstrap, unique_name):
    return Topics(bootstrap, unique_name)
