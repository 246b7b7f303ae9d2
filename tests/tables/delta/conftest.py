import pytest

from tests.support.delta import DeltaTable


@pytest.fixture
def table(request):
    return DeltaTable("delta", request)


@pytest.fixture
def remote(request):
    return DeltaTable("delta-s3", request)
