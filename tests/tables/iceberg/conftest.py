import os
import time

import pytest

from millweir.buckets.directory import DirectoryBucket
from tests.support.iceberg_table import IcebergTable


@pytest.fixture
def table(request):
    """In a directory, unless the test asks for iceberg-s3."""
    return IcebergTable(getattr(request, "param", "iceberg"), request)


@pytest.fixture
def pass_days(monkeypatch, table):
    """Moves the clock, by which the store dates its files too."""
    ahead, clock, put = [0], time.time_ns, DirectoryBucket.put

    def dated(bucket, key, data):
        put(bucket, key, data)
        os.utime(bucket.path / key, ns=(time.time_ns(),) * 2)

    monkeypatch.setattr(DirectoryBucket, "put", dated)
    monkeypatch.setattr(time, "time_ns", lambda: clock() + sum(ahead))
    return lambda days: ahead.append(int(days * 86_400 * 1e9))
