"""Topics with registered schemas in Spark and `millweir sql`, judged by Confluent's serializers."""

import json
from datetime import UTC, datetime, time
from decimal import Decimal

import pytest
from confluent_kafka.serialization import MessageField
from pyspark.errors import StreamingQueryException

from millweir.pipelines.sql.output import Into, json_lines
from millweir.pipelines.sql.query import run_query
from millweir.pipelines.sql.tables import QueryOptions
from tests.support.following import following
from tests.support.spark import run_to_end
from tests.support.typed import ITEMS, LANGUAGES, RICH, RICH_SCHEMA, avro, item_schema, protobuf

pytestmark = pytest.mark.spark
KEY = avro(("id", "long"), name="Key"), lambda value: {"id": value["id"]}


def reader(source, typed, topic, **options):
    options = typed.options(**{"subscribe": topic, "valueFormat": "registry", **options})
    return source.format("millweir").options(**options)


def write(rows, typed, topic, **options):
    options = typed.options(**{"topic": topic, "valueFormat": "registry", **options})
    rows.write.format("millweir").options(**options).mode("append").save()


def sql(spark, typed, query, into=None, **reading):
    lines = []
    target = into or (lambda rows: lines.extend(json_lines(rows)))
    run_query(spark, query, QueryOptions(typed.options(), **reading), target, None, None)
    return list(map(json.loads, lines))


@pytest.mark.parametrize("language", LANGUAGES)
def test_records_are_copied_through_someone_elses_registry(spark, foreign, language):
    source, target = foreign.create(), foreign.create()
    foreign.send_typed(source, item_schema(language), ITEMS, key=KEY, in_headers=True)
    options = {"keyFormat": "registry", "schemaRegistryUrl": foreign.url}
    rows = reader(spark.read, foreign, source, includeHeaders=True, **options).load()
    write(rows, foreign, target, schemaType=language, **options)
    assert foreign.read_typed(target, language) == ITEMS
    keys = foreign.read_typed(target, language, MessageField.KEY)
    assert keys == [{"id": item["id"]} for item in ITEMS]


def test_types_that_spark_lacks_arrive_exactly_and_go_back(spark, typed):
    def logical(base, name, **more):
        return {"type": base, "logicalType": name, **more}

    schema = json.loads(RICH_SCHEMA)
    schema["fields"] += json.loads(
        avro(
            ("huge", logical("bytes", "decimal", precision=50, scale=1)),
            ("opens", logical("long", "time-micros")),
            ("nanos", logical("long", "timestamp-nanos")),
            ("local", logical("long", "local-timestamp-millis")),
            ("either", ["null", "string", "long"]),
        )
    )["fields"]
    more = {"huge": Decimal("9" * 49 + ".5"), "opens": time(1, 2, 3, 4), "nanos": 1}
    order = RICH | more | {"local": datetime(2030, 1, 2), "either": 7}
    topic, numbers = typed.create(), typed.create()
    typed.send_typed(topic, json.dumps(schema), [order])
    rows = reader(spark.read, typed, topic).load()
    [row] = rows.collect()
    assert row.placed.astimezone(UTC) == RICH["placed"]
    assert (row.id, row.total, row.tags) == (str(RICH["id"]), RICH["total"], RICH["tags"])
    assert (row.huge, row.opens) == (str(order["huge"]), "01:02:03.000004")
    assert (row.nanos, row.local) == ("1970-01-01T00:00:00.000000001Z", order["local"])
    assert tuple(row.either) == (None, 7)
    write(rows, typed, topic)
    assert typed.read_typed(topic, "avro") == [order, order]
    with pytest.raises(Exception, match=f"offset 0 of {topic}-0, the field nanos is 1970"):
        reader(spark.read, typed, topic).schema("nanos timestamp").load().collect()

    typed.send_typed(numbers, protobuf("message Order { uint64 n = 1; }"), [{"n": 2**64 - 1}])
    assert reader(spark.read, typed, numbers).load().first().n == 2**64 - 1


def test_a_schema_picks_and_widens_and_misfits_become_dead_letters(spark, typed):
    topic, dead = typed.create(), typed.create()
    typed.send_typed(topic, item_schema("avro"), ITEMS, key=('"string"', lambda each: each["item"]))
    typed.send(topic, [{"id": 3}], key="plain")
    typed.send(topic, [None])
    options = {"keyFormat": "registry", "deadLetterTopic": dead}
    rows = reader(spark.read, typed, topic, **options)
    found = rows.schema("id double, _key string, _deleted boolean").load().collect()
    assert found == [(2.0, "smørbrød", False), (None, None, True)]
    first, second = (dict(each.headers())["__dlq.errors.message"] for each in typed.read(dead))
    assert first == b"the field id is 9007199254740993, which does not fit the type double"
    assert second.startswith(b"in the key, the value is not JSON")


def test_a_stream_survives_a_compatible_change_running_and_restarted(spark, typed, tmp_path):
    topic, target = typed.create(), typed.create()
    first = avro(("n", "int"), ("gone", "string", {"default": "none"}))
    second = avro(("n", "int"), ("new", "string", {"default": "old"}))

    def copier():
        rows = reader(spark.readStream, typed, topic, startingOffsets="earliest").load()
        options = typed.options(topic=target, valueFormat="registry")
        return rows.writeStream.format("millweir").options(**options)

    typed.send_typed(topic, first, [{"n": 1, "gone": "a"}])
    running = copier().start(checkpointLocation=str(tmp_path))
    running.processAllAvailable()
    typed.send_typed(topic, second, [{"n": 2, "new": "b"}])
    running.processAllAvailable()
    running.stop()
    typed.send_typed(topic, second.replace('"int"', '"long"'), [{"n": 2**40, "new": "c"}])
    run_to_end(copier(), tmp_path)
    assert typed.read_typed(target, "avro") == [
        {"n": 1, "gone": "a"},
        {"n": 2, "gone": "none"},
        {"n": 2**40, "new": "c", "gone": None},
    ]


def test_framed_records_read_as_json_are_called_so(spark, typed):
    topic = typed.create()
    typed.send_typed(topic, item_schema("avro"), ITEMS, in_headers=True)
    as_json = reader(spark.read, typed, topic, valueFormat="json")
    told = "framed for a schema registry: by the header .* set the option valueFormat to registry"
    with pytest.raises(Exception, match=told):
        as_json.load()
    with pytest.raises(Exception, match=f"offset 0 of {topic}-0, .*{told}"):
        as_json.schema("id bigint").load().collect()


def test_rows_are_written_as_plain_json_with_keys_and_tombstones(spark, typed):
    topic = typed.create()
    rows = spark.sql("VALUES (1, 1.50, false), (2, NULL, true) AS t(id, total, _deleted)")
    write(rows.coalesce(1), typed, topic, valueFormat="json", key="id")
    assert [(each.key(), each.value()) for each in typed.read(topic)] == [
        (b"1", b'{"id":1,"total":1.50}'),
        (b"2", None),
    ]


def test_sql_notices_framed_keys_and_values_and_writes_a_typed_topic(spark, typed):
    source, made, existing = typed.create(), typed.create(), typed.create()
    renamed = ITEMS[1] | {"item": "jam"}
    typed.send_typed(source, item_schema("protobuf"), [*ITEMS, renamed], key=KEY)
    query = f"SELECT _key.id, item, _key FROM `{source}` ORDER BY 1 DESC"
    sql(spark, typed, query, Into(f"topic:{made}", format="avro"), latest=frozenset([source]))
    assert typed.read_typed(made, "avro") == [ITEMS[0], renamed]
    assert typed.read_typed(made, "avro", MessageField.KEY)[1] == {"id": 2}

    typed.serialize(existing, item_schema("json"), ITEMS[0])  # which registers the schema
    assert sql(spark, typed, f"SELECT item FROM `{existing}`") == []
    sql(spark, typed, f"SELECT id, item FROM `{made}`", Into(f"topic:{existing}"))
    assert typed.read_typed(existing, "json") == [ITEMS[0], renamed]


def test_a_followed_aggregation_goes_on_after_a_rename_and_a_wider_type(spark, typed, tmp_path):
    topic, counts = typed.create(), typed.create()
    query = f"SELECT name, n, count(*) AS seen FROM `{topic}` GROUP BY ALL"
    first = avro(("name", "string"), ("n", "int"))
    second = avro(("title", "string", {"aliases": ["name"]}), ("n", "long"))
    for seen, (schema, name) in enumerate([(first, "name"), (second, "title")], 1):
        typed.send_typed(topic, schema, [{name: "tea", "n": 5}])
        with following(spark, typed, query, Into(f"topic:{counts}"), tmp_path) as until:
            until(lambda seen=seen: len(typed.read(counts)) == seen)
    assert json.loads(typed.read(counts)[-1].value()) == {"name": "tea", "n": 5, "seen": 2}


def test_a_registrys_password_stays_out_of_plans_progress_and_errors(spark, typed, tmp_path):
    secrets = {
        "schema.registry.basic.auth.user.info": "ada:hunter2",
        "schemaRegistryUrl": typed.url.replace("//", "//ada:hunter2@"),
    }
    topic, copy = typed.create(), typed.create()
    typed.send_typed(topic, item_schema("avro"), ITEMS)
    batch = reader(spark.read, typed, topic, **secrets).load()
    rows = reader(spark.readStream, typed, topic, **secrets).load()
    shown = [each._jdf.queryExecution().toString() for each in (batch, rows)]
    options = typed.options(topic=copy, valueFormat="registry", **secrets)
    writer = rows.writeStream.format("millweir").options(**options)
    query = writer.start(checkpointLocation=str(tmp_path))
    query.processAllAvailable()
    shown += query._jsq.explainInternal(True), query.lastProgress.json
    typed.send(topic, [b"\0\x7f\0\0\0"])
    with pytest.raises(StreamingQueryException, match="the registry does not have") as raised:
        query.awaitTermination(120)
    shown += str(raised.value), query._jsq.exception().get().toString()
    assert [line for text in shown for line in text.splitlines() if "hunter2" in line] == []
