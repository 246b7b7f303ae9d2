"""SeaweedFS on loopback, for the rows that need a bucket."""

import atexit
import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from unittest.mock import patch

from millweir.buckets.opening import open_bucket
from tools.peer import seaweed


@cache
def store() -> seaweed.SeaweedFS:
    """One for all the rows, since it is slow to start."""
    running = ExitStack()
    atexit.register(running.close)
    return running.enter_context(seaweed.SeaweedFS())


@contextmanager
def new_prefix() -> Iterator[str]:
    """Its URL, with the store's keys in the environment. It is emptied afterwards."""
    url = f"s3://{seaweed.BUCKET}/bench-{uuid.uuid4().hex}"
    with patch.dict(os.environ, seaweed.environment(store().endpoint)):
        yield url
        bucket = open_bucket(url, "the benchmark")
        bucket.delete(each.key for each in bucket.list())
