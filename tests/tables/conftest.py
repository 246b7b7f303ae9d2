import pytest

from tests.support.postgres import postgres, postgres_server  # noqa: F401
from tests.support.tables import KINDS, synced, table_of  # noqa: F401


@pytest.fixture(params=[pytest.param(k, marks=[pytest.mark.soak] * ("-" in k)) for k in KINDS])
def table(request):
    """The same code writes to a directory and a bucket, and test_faults.py runs it on S3."""
    return table_of(request.param, request)
