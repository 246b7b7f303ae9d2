"""A sink connector that runs in the test's own process. Import its fixtures into a conftest.py."""

import threading

import msgspec
import pytest

from millweir.connectors.connector import Context
from millweir.connectors.sinks.kinds import sink_connectors
from tests.support.spark import Topics
from tests.support.tables import table_of

IDLE_S = 99
KINDS = ("parquet", "delta", "postgres")
IN_BUCKETS = ("parquet-s3", "delta-s3", "iceberg-s3")


class _UntilIdle(threading.Event):
    def wait(self, timeout=None):
        if timeout == IDLE_S:
            self.set()


def keys_for(table):
    """Those that make a sink write to it."""
    options = table.options
    if table.kind == "postgres":
        place = {"url": options["into"], "table": options["table"]}
    elif table.kind == "iceberg":
        name = options["into"].removeprefix("iceberg:")
        place = {"table": name, "catalog": options["catalog"], "warehouse": table.place}
    else:
        place = {"path": table.place}
    return {"type": table.kind, **place}


class Sink:
    """A sink connector in this process. Each `copy` is a new run, until it has caught up."""

    def __init__(self, bootstrap, name, table, topic, **keys):
        self.bootstrap, self.name, self.table = bootstrap, name, table
        self.keys = {"topic": topic, "interval_seconds": IDLE_S, **keys, **keys_for(table)}

    def copy(self, **keys):
        self.keys |= keys
        [kind] = (k for k in sink_connectors() if k.__struct_config__.tag == self.table.kind)
        self.context = Context(self.name, self.bootstrap, {}, self.table.directory, _UntilIdle())
        msgspec.convert(self.keys, kind).run(self.context)

    def rows(self, **keys):
        self.copy(**keys)
        return self.table.rows()


@pytest.fixture
def topics(shared_broker, unique_name):
    return Topics(shared_broker.bootstrap_servers, unique_name)


@pytest.fixture
def sink_to(shared_broker, unique_name, request):
    def make(kind, topic, **keys):
        name = f"{kind}{unique_name[-28:]}"
        return Sink(shared_broker.bootstrap_servers, name, table_of(kind, request), topic, **keys)

    return make
