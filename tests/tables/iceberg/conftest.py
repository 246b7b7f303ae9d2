import pytest

from tests.support.iceberg_table import IcebergTable


@pytest.fixture
def table(request):
    """In a directory, unless the test asks for iceberg-s3."""
    return IcebergTable(getattr(request, "param", "iceberg"), request)
