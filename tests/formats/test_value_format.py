"""A format that is added to the table reaches Spark's source, SQL and the sink connectors."""

import pyarrow as pa
import pytest

from millweir.connectors.sinks.rows import SinkState, rows_of
from millweir.connectors.sinks.settings import SinkSettings
from millweir.formats.value_format import VALUE_FORMATS, Parsed
from millweir.pipelines.options import Options
from millweir.pipelines.source.sample import format_of, inferred_fields
from millweir.pipelines.source.settings import ReadSettings
from tests.support.spark import Topics


class Tally:
    """A value is a zero byte, and then as many bytes as its one field counts."""

    fields = (pa.field("n", pa.int64()),)

    def recognizes(self, value):
        return value[0] == 0

    def parser(self, fields, *, strict):
        return self

    def inference(self):
        return self

    def add(self, values):
        """Every value has the same field."""

    def parse_natively(self, values):
        return None

    def parse(self, values):
        values = values.to_pylist()
        problems = {at: "is no tally" for at, value in enumerate(values) if value[0]}
        rows = [None if value[0] else {"n": len(value) - 1} for value in values]
        return Parsed(pa.array(rows, pa.struct(self.fields)), problems)

    def encode(self, value):
        return b"\0" + b"|" * value["n"]


@pytest.fixture(autouse=True)
def tally(monkeypatch):
    monkeypatch.setitem(VALUE_FORMATS, "tally", f"{__name__}:Tally")


@pytest.mark.parametrize(("value", "name"), [(b"\0||", "tally"), (b'{"n": 2}', "json")])
def test_a_topics_format_is_recognized_and_can_be_named(bootstrap, unique_name, value, name):
    topics = Topics(bootstrap, unique_name)
    topics.send(topic := topics.create(), [None, value])
    settings = ReadSettings.of(Options(topics.options(subscribe=topic, valueFormat=name)))
    assert format_of(settings) == settings.values.format == name
    assert inferred_fields(settings, name, 10) == list(Tally.fields)


@pytest.mark.parametrize("value", [b"\0||", b'{"n": 2}'])
def test_a_sink_connector_reads_each_format(value):
    records = pa.table({"key": pa.nulls(1, pa.binary()), "value": [value]})
    made = rows_of(records, SinkSettings(topic="t"), SinkState(), {})
    assert made.rows["n"].to_pylist() == [2]


def test_a_sink_keeps_its_format_through_bad_values_and_deletes_by_key():
    def rows(state, *records):
        keys, values = (pa.array(column, pa.binary()) for column in zip(*records, strict=True))
        settings = SinkSettings(topic="t", key=("n",))
        return rows_of(pa.table({"key": keys, "value": values}), settings, state, {})

    first = rows(SinkState(), (None, b"junk"), (None, b"\0|"), (None, b"\0||"))
    assert (first.rows["n"].to_pylist(), list(first.problems)) == ([1, 2], [0])
    later = rows(first.layout, (None, b"junk"), (None, b"junk"), (b'{"n": 2}', None), (None, b"\0"))
    assert [tuple(row.values()) for row in later.rows.to_pylist()] == [(2, True), (0, False)]
