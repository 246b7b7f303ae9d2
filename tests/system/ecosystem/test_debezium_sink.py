"""Debezium itself, with its default settings, into a sink connector. PostgreSQL is the judge."""

import pytest

import millweir
from millweir.testing.reserved_port import ReservedPort
from tests.support.postgres import postgres, postgres_server  # noqa: F401
from tests.support.sink_connector import KINDS, Sink
from tests.support.tables import PostgresTable, table_of
from tests.support.waiting import wait_until
from tests.system.ecosystem.test_java_ecosystem import java, obtained
from tools.peer import connect

pytestmark = [pytest.mark.soak, pytest.mark.timeout(600)]

VALUES = {
    "numeric(10,2)": "-9.99",
    "numeric": "12345678901234567890.123",
    "numeric(4,1)[]": "{1.5,NULL}",
    "real": "0.1",
    "float8": "NaN",
    "date": "1969-12-31",
    "time": "01:02:03.000004",
    "time(3)": "01:02:03.004",
    "timestamp": "2030-01-02 03:04:05.000006",
    "timestamp(3)": "1900-01-02 03:04:05.006",
    "timestamptz": "2030-01-02 03:04:05.5+02",
    "timestamptz[]": '{"2030-01-02 03:04:05+02"}',
    "interval": "-00:00:01.5",
    "uuid": "00000000-0000-0000-0000-0000000000ff",
    "json": '{"a":  1}',
    "bit(10)": "0100000001",
    "inet": "10.0.0.1",
}
LARGE = {
    "text": "string_agg(md5(n::text), '')",
    "bytea": "string_agg(md5(n::text), '')::bytea",
    "int[]": "array_agg(hashint4(n))",
    "text[]": "array_agg(md5(n::text))",
    "uuid[]": "array_agg(md5(n::text)::uuid)",
}


def properties(path, **settings):
    path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    return path


def test_a_copy_equals_the_table_that_debezium_captures(postgres, request, tmp_path):  # noqa: F811
    libs, [plugin] = obtained(connect.download, ["postgres"])
    columns = ", ".join(f"c{at} {kind}" for at, kind in enumerate([*VALUES, *LARGE]))
    postgres.execute(f"CREATE TABLE item (id int PRIMARY KEY, n int, {columns})")
    values = ", ".join([*(f"'{v}'::{kind}" for kind, v in VALUES.items()), *LARGE.values()])
    insert = f"INSERT INTO item SELECT %s, 0, {values} FROM generate_series(1, 3000) n"
    postgres.execute(insert, [1])
    source = connect.debezium_source(postgres.server.port, postgres.name)
    del source["exactly.once.support"]
    port, converter = ReservedPort(), "org.apache.kafka.connect.json.JsonConverter"
    with millweir.Broker() as broker:
        worker = {
            "bootstrap.servers": broker.bootstrap_servers,
            "listeners": f"http://{port.address}",
            "key.converter": converter,
            "value.converter": converter,
            "offset.storage.file.filename": tmp_path / "offsets",
            "plugin.path": plugin,
            "plugin.discovery": "service_load",
        }
        files = properties(tmp_path / "w", **worker), properties(tmp_path / "s", name="s", **source)
        address, topic = broker.bootstrap_servers, "shop.public.item"
        sinks = [Sink(address, kind, table_of(kind, request), topic) for kind in KINDS]
        broker.create_topic(topic)
        with java(libs, "org.apache.kafka.connect.cli.ConnectStandalone", *files):
            wait_until(lambda: broker.records(topic), "the snapshot", timeout=300)
            for sink in sinks:
                sink.copy()
            postgres.execute(insert, [2])
            postgres.execute("UPDATE item SET n = 1; UPDATE item SET id = 3 WHERE id = 1")
            wait_until(lambda: len(broker.records(topic)) == 7, "the changes", timeout=300)
        for sink in sinks:
            assert [row[:2] for row in sink.rows()] == [(2, 1), (3, 1)]
            assert [len(each) for each in sink.table.rows()[1][-5:]] == [96000] * 2 + [3000] * 3
    port.release()
    query = "SELECT t::text FROM {} t ORDER BY id"
    copied = postgres.execute(query.format(PostgresTable.sql_name))
    assert copied == postgres.execute(query.format("item"))
