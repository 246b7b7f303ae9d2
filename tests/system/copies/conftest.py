import pytest

from tests.support.postgres import Postgres, postgres_server  # noqa: F401


@pytest.fixture
def source_server():
    """One that a test may restart and restore."""
    with Postgres() as server:
        yield server
