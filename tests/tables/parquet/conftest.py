import pytest

from tests.support.tables import table_of


@pytest.fixture(params=["parquet"])
def table(request):
    return table_of(request.param, request)
