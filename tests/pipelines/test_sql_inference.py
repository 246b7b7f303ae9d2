"""`millweir sql` over inferred columns: what it does not use can't stop it, and none is lost."""

import json
from contextlib import suppress

import pytest
from pyspark.errors import AnalysisException
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from millweir.formats.json.parser import JsonParser
from millweir.formats.json.rules import Rule, with_rules_in
from millweir.pipelines.source.settings import JSON_RULES
from millweir.pipelines.sql.columns import Columns
from millweir.pipelines.sql.output import json_lines
from millweir.pipelines.sql.tables import QueryOptions, analyzed
from millweir.pipelines.sql.usage import Usage
from tests.support.json_values import column
from tests.support.spark import run_to_end

pytestmark = pytest.mark.spark

WIDE = "".join(f"w{n} int, " for n in range(40))
COLUMNS = f"{WIDE}id long, n long, c struct<name: string>, l array<struct<sku: string>>"
LATER = {
    "new": '{"new": 1}',
    "c.new": '{"c": {"new": 1}}',
    "l.new": '{"l": [{"new": 1}]}',
    "n": '{"n": "x"}',
}


@pytest.mark.parametrize(
    ("query", "misfits"),
    [
        ("SELECT id, c.name, l.sku FROM t", []),
        ("SELECT count(*) FROM t", []),
        ("SELECT id FROM (SELECT * FROM t) WHERE id IN (SELECT N FROM t)", ["n"]),
        ("SELECT to_json(c), explode(l) FROM t", ["c.new", "l.new"]),
        (f"SELECT {WIDE.replace(' int', '')} n FROM t", ["n"]),
        ("SELECT * FROM t", list(LATER)),
        ("SELECT count(*) FROM (SELECT DISTINCT * FROM t)", list(LATER)),
        ("SELECT a FROM (SELECT id, n FROM t) AS u(a, b) UNION SELECT hash(*) FROM t", list(LATER)),
        ("INSERT OVERWRITE DIRECTORY 'nowhere' USING json SELECT n FROM t", list(LATER)),
    ],
    ids=range(9),
)
def test_only_what_a_query_uses_has_to_fit(spark, query, misfits):
    usage, columns = Usage(spark), Columns(StructType.fromDDL(COLUMNS), {}, Rule.INFERRED)
    usage.stand_in("t", columns.schema).createOrReplaceTempView("t")
    with suppress(AnalysisException):
        usage.plan(query)
    spark.catalog.dropTempView("t")
    options = usage.options("t", columns, "")
    fields = with_rules_in(list(to_arrow_schema(columns.schema)), options[JSON_RULES])
    parser = JsonParser(fields, strict=options["unknownFields"] == "fail")
    assert [list(LATER)[at] for at in parser.parse(column(*LATER.values())).problems] == misfits


def test_values_that_come_after_the_sample_arrive_as_they_were_sent(spark, topics, tmp_path):
    topic, reading = topics.create(), QueryOptions(topics.options())
    first = {"at": "2030-01-02T03:04:05.123456", "c": {"n": 1}, "zip": 10115}
    topics.send(topic, [first])
    some = analyzed(spark, f"SELECT at, c.n FROM `{topic}`", reading, tmp_path)
    every = analyzed(spark, f"SELECT * FROM `{topic}`", reading, tmp_path)
    topics.send(topic, [first | {"new": 1, "c": {"n": 1, "new": 1}, "zip": "01067"}])
    assert list(map(json.loads, json_lines(some))) == [{"at": first["at"], "n": 1}] * 2
    with pytest.raises(Exception, match="the field new is not in the schema"):
        every.collect()


def test_a_checkpoint_of_the_first_version_keeps_its_types(spark, topics, tmp_path):
    topic = topics.create()
    (tmp_path / "millweir-columns-v1").mkdir()
    stored = StructType.fromDDL("at array<timestamp>, big string")
    (tmp_path / "millweir-columns-v1" / topic).write_text(stored.json())
    topics.send(topic, [{"at": ["2030-01-02 03:04"], "big": 2**64}])
    rows = analyzed(
        spark, f"SELECT at, big FROM `{topic}`", QueryOptions(topics.options()), tmp_path
    )
    assert rows.schema == stored
    assert list(json_lines(rows)) == [f'{{"at":["2030-01-02T03:04:00.000000Z"],"big":"{2**64}"}}']


def test_a_watermark_follows_a_time_without_a_zone(spark, topics, tmp_path):
    topic = topics.create()
    topics.send(topic, [{"at": "2030-01-02 03:04", "n": 1}])
    reading = QueryOptions(topics.options(), follow=True, watermarks={topic: ("at", "1 minute")})
    rows = analyzed(spark, f"SELECT n FROM `{topic}`", reading, tmp_path)
    found = []
    writer = rows.writeStream.foreachBatch(lambda batch, _: found.extend(batch.collect()))
    progress = run_to_end(writer, tmp_path).recentProgress
    assert (found, progress[0].eventTime["max"]) == ([(1,)], "2030-01-02T03:04:00.000Z")
