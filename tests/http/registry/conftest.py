import pytest

from tests.support.registry import Rest


@pytest.fixture(scope="session")
def rest(site):
    with Rest(site.schema_registry_url) as client:
        yield client


@pytest.fixture
def subject(unique_name):
    return f"{unique_name}-value"
