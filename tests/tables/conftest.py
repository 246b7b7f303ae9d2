import pytest

from tests.support.postgres import postgres, postgres_server  # noqa: F401
from tests.support.tables import KINDS, synced, table_of  # noqa: F401


@pytest.fixture(params=list(KINDS))
def table(request):
    return table_of(request.param, request)
