"""Each type's values, in the snapshot and in the log, and the types that travel with them."""

import base64
import json

import jsonschema
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from millweir.client.registry import registry_of
from millweir.connectors.postgres.description import json_schema
from millweir.connectors.postgres.forms import as_text, form_of
from millweir.connectors.postgres.session import Session
from millweir.schemas.captured import TABLE_HEADER

CONTROLS = "".join(map(chr, range(1, 128))) + "é\\N\u2028𝄞"
SAME = object()
# A type, a value as PostgreSQL reads it, and its JSON.
VALUES = [
    ("bool", "t", True),
    ("bool", "f", False),
    ("int2", "-32768", -32768),
    ("int8", "9223372036854775807", 2**63 - 1),
    ("oid", "4294967295", 2**32 - 1),
    ("float8", "0.30000000000000004", 0.30000000000000004),
    ("float8", "5e-324", 5e-324),
    ("float8", "-0", -0.0),
    ("float8", "3", 3.0),
    ("float8", "-Infinity", SAME),
    ("float4", "3.4028235e38", 3.4028235e38),
    ("float4", "NaN", SAME),
    ("numeric", "12345678901234567890.1230", SAME),
    ("numeric(10,2)", "NaN", SAME),
    ("money", "-1234.5", "-$1,234.50"),
    ("text", CONTROLS, SAME),
    ("text", "", SAME),
    ("text", "\\N", SAME),
    ("text", None, None),
    ("char(3)", "a", "a  "),
    ('"char"', "x", SAME),
    ("name", "a name", SAME),
    *(("bytea", "\\x" + each.hex(), base64.b64encode(each).decode())
      for each in (b"", b"\0", b"\0\xff", b"\xfb\xef\xbe", bytes(range(256)))),
    ("date", "2030-01-02", SAME),
    ("date", "0044-03-15 BC", SAME),
    ("date", "-infinity", SAME),
    ("time", "24:00:00", SAME),
    ("timetz", "03:04:05.000001+05:30", SAME),
    ("timestamp", "2030-01-02 03:04:05.5", "2030-01-02T03:04:05.5Z"),
    ("timestamp", "294276-12-31 23:59:59.999999", "294276-12-31T23:59:59.999999Z"),
    ("timestamp", "infinity", SAME),
    ("timestamptz", "1800-01-02 03:04:05+02", "1800-01-02T01:04:05Z"),
    ("timestamptz", "0044-03-15 12:00:00+00 BC", SAME),
    ("interval", "-1 year 2 days -00:00:00.5", "P-1Y2DT-0.5S"),
    ("uuid", "00000000-0000-0000-0000-0000000000ff", SAME),
    ("json", '{"a":  1, "a": 1e400}', SAME),
    ("jsonb", "null", SAME),
    ("jsonpath", '$."a"', SAME),
    ("xml", "text <b>and</b> more", SAME),
    ("inet", "10.0.0.1", SAME),
    ("cidr", "2001:db8::/32", SAME),
    ("macaddr8", "08:00:2b:01:02:03:04:05", SAME),
    ("bit(3)", "101", SAME),
    ("varbit", "", SAME),
    ("point", "(0.1,0.30000000000000004)", SAME),
    ("polygon", "((0,0),(1,1),(1,0))", SAME),
    ("tsvector", "'a':1 'b'", SAME),
    ("pg_lsn", "FFFFFFFF/0", SAME),
    ("int2vector", "1 2", SAME),
    ("int4range", "empty", SAME),
    ("tstzrange", "[2030-01-01 02:00+02,)", '["2030-01-01 00:00:00+00",)'),
    ("int4multirange", "{[1,3),[5,7)}", SAME),
    ("int[]", "{{1,NULL},{3,4}}", [[1, None], [3, 4]]),
    ("int[]", "{}", []),
    ("int[]", "[0:1]={1,2}", SAME),
    ("text[]", '{"a,b","NULL","",NULLS,"\\"{\\\\"}', ["a,b", "NULL", "", "NULLS", '"{\\']),
    ("bool[]", "{t,f}", [True, False]),
    ("float8[]", "{1,NaN,1e100}", [1.0, "NaN", 1e100]),
    ("bytea[]", '{"\\\\x01ff","\\\\x"}', ["Af8=", ""]),
    ("timestamptz[]", '{"2030-01-02 03:04:05+02",infinity}', ["2030-01-02T01:04:05Z", "infinity"]),
    ("box[]", "{(1,1),(0,0);(2,2),(0,0)}", SAME),
    ("positive", "7", 7),
    ("positive[]", "{7}", [7]),
    ("numbers", "{1,2}", [1, 2]),
    ("numbers[]", '{"{1,2}","{3}"}', ["{1,2}", "{3}"]),
    ("mood", "so, so", SAME),
    ("mood[]", '{"so, so"}', ["so, so"]),
    ("pair", '(1.50,"a b")', SAME),
    ("pair[]", '{"(,)"}', ["(,)"]),
]  # fmt: skip
TYPES = """
    CREATE DOMAIN positive AS int CHECK (VALUE > 0); CREATE DOMAIN numbers AS int[];
    CREATE TYPE mood AS ENUM ('so, so'); CREATE TYPE pair AS (n numeric(4, 2), t text);
"""
ODD_DEFAULTS = (
    "DateStyle = German",
    "TimeZone = 'Asia/Kolkata'",
    "IntervalStyle = sql_standard",
    "extra_float_digits = -5",
    "bytea_output = escape",
    "client_encoding = LATIN1",
    "standard_conforming_strings = off",
    "quote_all_identifiers = on",
)


def test_each_value_is_exact_in_the_snapshot_and_the_log_whatever_the_defaults(source, postgres):
    if postgres.execute("SELECT to_regtype('int4multirange')") == [(None,)]:  # before 14
        postgres.execute("CREATE DOMAIN int4multirange AS text")
    columns = ", ".join(f"c{at} {kind}" for at, (kind, _, _) in enumerate(VALUES))
    postgres.execute(f"{TYPES} CREATE TABLE every ({columns}, id serial PRIMARY KEY)")
    insert = f"INSERT INTO every VALUES ({', '.join(['%s'] * len(VALUES))})"
    postgres.execute(insert, [text for _, text, _ in VALUES])
    with postgres.connect(autocommit=True) as plain:
        for setting in ODD_DEFAULTS:
            plain.execute(f"ALTER DATABASE {postgres.name} SET {setting}")
        source.follow("every")
        plain.execute(insert, [text for _, text, _ in VALUES])
    events = source.events("every", 2)
    expected = [(kind, repr(text if json is SAME else json)) for kind, text, json in VALUES]
    for event in events:
        found = zip(VALUES, event["after"].values(), strict=False)
        assert [(kind, repr(value)) for (kind, _, _), value in found] == expected

    [[record, _]] = source.partitions("every")
    table = source.described(record)
    jsonschema.validate(events[0], json_schema(table))
    # Read back by PostgreSQL, the JSON is the same row.
    values = [(events[0]["after"][c.name], form_of(c.type)) for c in table.columns[:-1]]
    with Session(postgres.url) as session:
        marks = ", ".join(f"${at + 1}" for at in range(len(values)))
        texts = [None if value is None else as_text(value, form) for value, form in values]
        session.rows(f"INSERT INTO every VALUES ({marks})", *texts)
        rows = session.rows("SELECT regexp_replace(every::text, '[0-9]+[)]$', '') FROM every")
    assert rows == rows[:1] * 3


def test_a_database_in_another_encoding_arrives_as_utf8(source, postgres):
    name = postgres.name + "_latin"
    postgres.execute(f"CREATE DATABASE {name} ENCODING 'LATIN1' TEMPLATE template0")
    source.database = database = type(postgres)(postgres.server, name)
    database.execute("CREATE TABLE t (été text PRIMARY KEY); INSERT INTO t VALUES ('é')")
    source.follow("t")
    database.execute("INSERT INTO t VALUES ('ü')")
    assert [event["after"] for event in source.events("t", 2)] == [{"été": "é"}, {"été": "ü"}]


def test_the_catalogs_types_travel_in_a_schema_that_confluents_client_reads(source, postgres):
    postgres.execute(f"""{TYPES}
        CREATE TABLE t (gone int, b varchar(5), id positive, p pair[], m mood, PRIMARY KEY (id, b));
        ALTER TABLE t DROP gone; INSERT INTO t VALUES ('x', 1)
    """)
    source.follow("t")
    [[record]] = source.partitions("t")
    table = source.described(record)
    b, id, p, m = table.columns
    assert (table.key, record.key) == (("b", "id"), b'{"b":"x","id":1}')
    assert (b.id, b.nullable, b.type.sql, b.type.modifiers) == (
        2,
        False,
        "character varying(5)",
        (5,),
    )
    assert (id.type.kind, id.type.builtin, m.type.labels) == ("domain", "int4", ("so, so",))
    assert [(name, kind.sql) for name, kind in p.type.of.fields] == [
        ("n", "numeric(4,2)"),
        ("t", "text"),
    ]
    with SchemaRegistryClient({"url": source.broker.schema_registry_url}) as registry:
        context = SerializationContext(source.topic("t"), MessageField.VALUE, list(record.headers))
        decoded = JSONDeserializer(None, schema_registry_client=registry)(record.value, context)
    assert decoded == json.loads(record.value)


def test_an_empty_table_and_a_new_column_are_registered_without_a_record(source, postgres):
    def columns():
        return [(each.id, each.name) for each in source.described(table="t").columns]

    postgres.execute("CREATE TABLE t (id int PRIMARY KEY, a int)")
    source.follow("t")
    first = source.described(table="t")
    assert columns() == [(1, "id"), (2, "a")]
    postgres.execute("ALTER TABLE t RENAME a TO b; ALTER TABLE t ADD c text")
    source.until(lambda: columns() == [(1, "id"), (2, "b"), (3, "c")], "the new columns")
    assert source.described(table="t").revision > first.revision
    assert source.partitions("t") == [[]]


@pytest.mark.parametrize("level", [None, "FULL"])
def test_a_retyped_column_gets_through_whatever_the_subjects_level(source, postgres, level):
    postgres.execute("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)")
    source.follow("t")
    if level:
        registry_of(source.cluster).set_compatibility(source.topic("t") + "-value", level)
    postgres.execute("ALTER TABLE t ALTER n TYPE text")
    source.until_equal("t")
    row = [record for record in source.partitions("t")[0] if record.value][-1]
    assert source.described(row).columns[1].type.sql == "text"
    assert (TABLE_HEADER in dict(row.headers)) == bool(level)


@pytest.mark.parametrize("identity", ["ADD PRIMARY KEY (id)", "REPLICA IDENTITY FULL"])
def test_generated_columns_arrive(source, postgres, identity):
    if "FULL" in identity and int(postgres.execute("SHOW server_version_num")[0][0]) >= 180000:
        pytest.skip("PostgreSQL 18 does not let such a table be published")
    postgres.execute(f"""
        CREATE TABLE t (
            id int, size int GENERATED ALWAYS AS (length("%s ""body") + id / 2.0) STORED,
            "%s ""body" text, one text GENERATED ALWAYS AS ('1') STORED
        );
        ALTER TABLE t {identity}, ALTER "%s ""body" SET STORAGE EXTERNAL;
        INSERT INTO t VALUES (1, DEFAULT, 'abc')
    """)
    source.follow("t")
    postgres.execute("INSERT INTO t VALUES (2, DEFAULT, repeat('x', 9000))")
    postgres.execute("INSERT INTO t VALUES (3)")
    postgres.execute("UPDATE t SET id = id + 10; DELETE FROM t WHERE id = 11")
    source.until_equal("t")
    assert "t" not in source.ops("t")


def test_the_widest_table_and_one_without_columns_arrive(source, postgres):
    columns = ", ".join(f"a_column_with_the_number_{n} int" for n in range(1599))
    postgres.execute(f"CREATE TABLE wide (id int PRIMARY KEY, {columns}); CREATE TABLE bare ()")
    postgres.execute("ALTER TABLE bare REPLICA IDENTITY FULL")
    insert = "INSERT INTO wide VALUES ({}); INSERT INTO bare DEFAULT VALUES"
    postgres.execute(insert.format(1))
    source.follow("wide", "bare")
    postgres.execute(insert.format(2))
    source.until_equal("wide")
    source.until_equal("bare")
