"""The option `from`, with its readers called as Spark calls them."""

import json
import pickle

import pyarrow as pa
import pytest

from millweir.failure import MillweirError
from millweir.pipelines.data_source import MillweirDataSource
from millweir.pipelines.from_table import stream
from millweir.tables.kinds import table_source
from tests.support.tables import KINDS

pytestmark = pytest.mark.parametrize(
    "table", [kind for kind in KINDS if kind != "postgres" and "-" not in kind], indirect=True
)

WIDER = pa.schema({"n": pa.int64(), "name": pa.string()})


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(stream, "_IDLE_POLL_S", 0)


def source_of(table, **options):
    from pyspark.sql.datasource import CaseInsensitiveDict

    options = {name.replace("into", "from"): v for name, v in table.options.items()} | options
    return MillweirDataSource(CaseInsensitiveDict(options))


def rows_of(reader, tasks):
    reader, tasks = pickle.loads(pickle.dumps((reader, tasks)))
    batches = [rows for task in tasks for rows in reader.read(task)]
    return sorted(tuple(row.values()) for rows in batches for row in rows.to_pylist())


class Stream:
    """Only its offsets outlast a restart."""

    def __init__(self, table, **options):
        self.table, self.options = table, options
        self.restart()
        self.offsets = [self.reader.initialOffset()]

    def restart(self, schema=None, **options):
        source = source_of(self.table, **self.options | options)
        self.reader = source.streamReader(schema or source.schema())

    def next(self):
        """None if there is no batch."""
        end = json.loads(json.dumps(self.reader.latestOffset(self.offsets[-1], None)))
        if end == self.offsets[-1]:
            return None
        self.offsets.append(end)
        return self.replay()

    def replay(self):
        return rows_of(self.reader, self.reader.partitions(*self.offsets[-2:]))


@pytest.mark.parametrize("limit", [{"maxFilesPerTrigger": "1"}, {"maxBytesPerTrigger": "1"}])
def test_bounded_batches_give_each_row_once_through_restarts(table, limit):
    table.write(0, [(0,)], [(1,)], [(2,)])
    reading, batches = Stream(table, **limit), []
    while rows := reading.next():
        batches.append(rows)
        if (number := len(batches)) < 3:
            table.write(number, [(10 * number,)], [(10 * number + 1,)])
        reading.restart()
        assert reading.replay() == rows
    assert sorted(batches[:3]) == [[(0,)], [(1,)], [(2,)]]
    assert sorted(batches[3:]) == [[(10,)], [(11,)], [(20,)], [(21,)]]


@pytest.mark.soak
def test_bounded_batches_go_on_while_the_files_that_they_cut_are_joined(table):
    table.write(0, [(0,)], [(1,)], [(2,)])
    reading = Stream(table, maxFilesPerTrigger="2")
    rows = reading.next()
    for number in range(1, 41):
        table.write(number, [(number + 2,)])
        if number == 10:
            (late := Stream(table, maxFilesPerTrigger="2")).next()
    source = table_source(table.address)
    assert len(source.parts(source.now())) < 43
    for each, found in ((reading, rows), (late, late.replay())):
        each.restart(maxFilesPerTrigger="9")
        while (more := each.next()) is not None:
            found += more
        assert sorted(found) == [(n,) for n in range(43)]


def test_available_now_ends_where_the_table_was(table):
    table.write(0, [(0,)])
    (reading := Stream(table)).reader.prepareForTriggerAvailableNow()
    table.write(1, [(1,)])
    assert [reading.next(), reading.next()] == [[(0,)], None]
    reading.restart()
    assert [reading.next(), reading.next()] == [[(1,)], None]


def test_changed_rows_stop_a_stream_unless_it_skips_them(table):
    table.write(0, [(0,)])
    (reading := Stream(table)).next()
    table.write(1, [(1,)], overwrite=True)
    table.write(2, [(2,)])
    with pytest.raises(MillweirError, match="skipChangeCommits"):
        reading.next()
    reading.restart(skipChangeCommits="true")
    assert reading.next() == [(2,)]
    reading.restart()
    assert reading.replay() == [(2,)]


def test_a_table_that_was_made_anew_stops_a_stream(table):
    table.write(0, [(0,)])
    (reading := Stream(table)).next()
    table.drop()
    for number in range(3):
        table.write(number, [(number,)], writer="another")
    with pytest.raises(MillweirError, match="new checkpoint"):
        reading.next()


def test_a_new_column_stops_a_stream_until_its_restart_unless_it_chose_its_columns(table):
    table.write(0, [(0,)])
    every, chosen = Stream(table), Stream(table)
    chosen.restart(source_of(table).schema())
    assert every.next() == chosen.next() == [(0,)]
    table.write(1, [(1, "one")], schema=WIDER)
    assert chosen.next() == [(1,)]
    with pytest.raises(MillweirError, match="now has the column name as string; start the job"):
        every.next()
    every.restart()
    assert [every.replay(), every.next()] == [[(0, None)], [(1, "one")]]


def test_where_filters_a_batch_and_leaves_files_out(table):
    options = {"partitionBy": "n"} if table.kind == "parquet" else {}  # it keeps no other bounds
    table.write(0, [(1, "a"), (2, "b")], [(7, "c")], schema=WIDER, **options)
    source = source_of(table, where="n < 2")
    reader = source.reader(source.schema()[1:])
    assert rows_of(reader, tasks := reader.partitions()) == [("a",)]
    assert sum(len(task.value[1]) for task in tasks) == 1


def test_a_bad_option_or_offset_is_named(table):
    table.write(0, [(0,)])
    schema = source_of(table).schema()
    for options, complaint in [
        ({"subscribe": "t"}, "no option subscribe"),
        ({"skipChangeCommits": "true"}, "no option skipchangecommits"),
        ({"where": "m = 1"}, r"^where \(m = 1\)"),
    ]:
        with pytest.raises(MillweirError, match=complaint):
            source_of(table, **options).reader(schema).partitions()
    with pytest.raises(MillweirError, match="has no column m, only n"):
        source_of(table).reader(schema.add("m", "long")).partitions()
    with pytest.raises(MillweirError, match="such as 500000, 64m"):
        Stream(table, maxBytesPerTrigger="0")
    reading = Stream(table)
    with pytest.raises(MillweirError, match="read no table"):
        reading.reader.latestOffset({"version": 1, "topics": {}}, None)
    with pytest.raises(MillweirError, match="upgrade millweir"):
        reading.reader.latestOffset(reading.offsets[0] | {"version": 2}, None)
