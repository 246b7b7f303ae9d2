"""Exactly once in Iceberg: with other writers, a catalog that loses replies, and rollbacks."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import ManifestFile
from pyiceberg.schema import Schema
from pyiceberg.types import LongType, NestedField

from millweir.failure import MillweirError
from millweir.tables import upkeep
from millweir.tables.iceberg.rows import Rows
from millweir.tables.kinds import table_sink
from millweir.tables.sink import Batch, Mark, OutOfStep, TaskAttempt
from millweir.tables.spec import Alteration, TableSpec
from tests.support.iceberg_table import APPEND, NAME, PAIRS, numbered

UPSERT = TableSpec(PAIRS, ("id",))


@pytest.fixture
def next_commit(monkeypatch):
    """Takes a function that the next commit to a catalog is given to, as a call to make."""
    waiting, commit = [], SqlCatalog.commit_table

    def intercepted(*arguments):
        send = lambda: commit(*arguments)  # noqa: E731
        return waiting.pop(0)(send) if waiting else send()

    monkeypatch.setattr(SqlCatalog, "commit_table", intercepted)
    return waiting.append


def after(other_write):
    return lambda send: (other_write(), send())[1]


def lose_the_reply(send):
    send()
    raise ConnectionError


def staged(table, spec, batch, rows):
    sink = table_sink(table.address, spec)
    rows = pa.record_batch(list(zip(*rows, strict=True)), spec.columns)
    return sink, [sink.stage(iter([rows]), TaskAttempt(batch, 0, 0))]


@pytest.mark.parametrize("batch", [numbered(0), Batch("once", None)])
def test_a_commit_whose_reply_is_lost_is_not_repeated(table, next_commit, batch):
    next_commit(lose_the_reply)
    table.change(batch, APPEND, [(1, 1)])
    assert (table.rows(), table.leftovers()) == ([(1, 1)], [])


def test_a_commit_that_arrives_during_its_second_try_counts_once(table, next_commit):
    delayed = []
    next_commit(lambda send: delayed.append(send) or 1 / 0)
    next_commit(after(lambda: delayed[0]()))
    table.change(Batch("once", None), APPEND, [(1, 1)])
    assert (table.rows(), table.leftovers()) == ([(1, 1)], [])


@pytest.mark.parametrize("arrives", ["before", "after"])
def test_an_abort_deletes_no_file_of_a_commit_that_is_still_on_its_way(table, next_commit, arrives):
    sink, files = staged(table, APPEND, batch := Batch("once", None), [(1, 1)])
    delayed = []
    next_commit(lambda send: delayed.append(send) or exit())
    with pytest.raises(SystemExit):
        sink.commit(files, batch)
    if arrives == "before":
        delayed[0]()
    sink.abort(files, batch)
    with pytest.raises(Exception, match="branch main was created concurrently"):
        delayed[0]()
    assert table.rows() == [(1, 1)] * (arrives == "before")


def test_of_two_runs_of_a_job_that_commit_together_one_counts(table, next_commit):
    table.fill(0)
    next_commit(after(lambda: table.change(numbered(1), APPEND, [(1, 7)])))
    table.fill(1)
    assert (table.rows(), table.leftovers()) == ([(0, 0), (1, 7)], [])


def test_an_upsert_sees_the_rows_that_another_writer_commits_first(table, next_commit):
    table.fill(0)
    next_commit(after(lambda: table.load().append(pa.table([[1, 2], [0, 0]], PAIRS))))
    table.change(numbered(1), UPSERT, [(0, 5), (1, 5)])
    assert (table.rows(), table.leftovers()) == ([(0, 5), (1, 5), (2, 0)], [])


def test_an_upsert_reads_only_files_that_may_have_its_keys_and_not_again_after_a_conflict(
    table, next_commit, monkeypatch
):
    for number in range(3):
        table.change(numbered(number), UPSERT, [(10 * number, 0), (10 * number + 5, 0)])
    opened, read = [], Rows.read
    monkeypatch.setattr(Rows, "read", lambda rows, f: opened.append(rows.file) or read(rows, f))
    next_commit(after(lambda: table.change(numbered(0, "other"), APPEND, [(99, 0)])))
    table.change(numbered(3), UPSERT, [(-1, 1), (15, 1), (50, 1)])
    assert (len(opened), len(set(opened))) == (2, 1)  # its keys, and then all of it
    assert [id for id, n in table.rows() if n] == [-1, 15, 50]


def test_a_commit_to_another_branch_only_makes_ours_try_again(table, next_commit):
    table.fill(0)
    first = table.load().current_snapshot().snapshot_id
    table.load().manage_snapshots().create_branch(first, "audit").commit()
    next_commit(after(lambda: table.load().append(pa.table([[7], [7]], PAIRS), branch="audit")))
    table.fill(1)
    assert (table.rows(), table.leftovers()) == ([(0, 0), (1, 0)], [])


def test_a_backfill_that_loses_to_a_stream_reads_no_manifest_twice(table, next_commit, monkeypatch):
    table.fill(0, 1, 2)
    read, fetch = [], ManifestFile.fetch_manifest_entry
    monkeypatch.setattr(
        ManifestFile, "fetch_manifest_entry", lambda *a: read.append(a[0]) or fetch(*a)
    )
    next_commit(after(lambda: table.fill(3)))
    backfill = TableSpec(PAIRS, overwrite=True, replace_where="id > 1")
    table.change(Batch("backfill", None), backfill, [(9, 9)])
    assert len(read) == len(set(read)) == 4
    monkeypatch.undo()
    assert table.rows() == [(0, 0), (1, 0), (9, 9)]


def test_a_write_that_is_committed_does_not_fail_in_its_upkeep(table, caplog):
    table.fill(0)
    table.load().transaction().set_properties(
        {"history.expire.min-snapshots-to-keep": "many", "millweir.upkeep.time-ms": "0"}
    ).commit_transaction()
    table.change(Batch("once", None), APPEND, [(1, 0)])
    assert "could not expire" in caplog.text


def test_two_writers_that_add_different_columns_do_not_mix_them_up(table):
    table.fill(0)
    specs = [TableSpec(PAIRS.append(pa.field(name, pa.int64()))) for name in "ab"]
    writes = [staged(table, specs[n], numbered(0, "ab"[n]), [(n + 1, 0, n + 7)]) for n in (0, 1)]
    for name, (sink, files) in zip("ab", writes, strict=True):
        sink.commit(files, numbered(0, name))
    assert table.rows() == [(0, 0, None, None), (1, 0, 7, None), (2, 0, None, 8)]
    assert not table.leftovers()


def test_after_a_rollback_the_table_takes_only_the_batch_that_it_lacks(table):
    table.fill(0, 1, 2)
    first, _, last = (each.snapshot_id for each in table.load().snapshots())
    table.load().manage_snapshots().rollback_to_snapshot(first).commit()
    with pytest.raises(OutOfStep, match="up to 0 only, though 2 was written"):
        table.fill(3)
    assert table.sink(PAIRS).marks("job") == {"job": Mark(0, "at 0")}
    table.fill(1, 2, 3)
    assert table.rows() == [(number, 0) for number in range(4)]
    assert len(table.load().scan(snapshot_id=last).to_arrow()) == 3


def test_a_rollback_is_still_noticed_once_another_writer_has_expired_it(table):
    table.fill(0, 1)
    table.load().manage_snapshots().rollback_to_snapshot(
        table.load().snapshots()[0].snapshot_id
    ).commit()
    for number in range(3):
        table.change(numbered(number, "other"), TableSpec(PAIRS, keep_snapshots_ms=0), [(9, 9)])
    assert len(table.load().snapshots()) == 1
    with pytest.raises(OutOfStep, match="up to 0 only"):
        table.fill(2)


def test_a_table_that_was_made_anew_is_noticed(table):
    table.fill(0)
    properties = table.load().properties
    table.catalog.drop_table(NAME)
    table.catalog.create_table(NAME, PAIRS, properties=properties)
    with pytest.raises(OutOfStep, match="no trace of this job's batch 0"):
        table.fill(1)


def test_a_newer_releases_mark_and_other_format_versions_are_refused(table):
    table.fill(0)
    table.load().transaction().set_properties(
        {"millweir.mark.job": '{"version": 2}'}
    ).commit_transaction()
    with pytest.raises(MillweirError, match="version 2; upgrade millweir"):
        table.fill(1)
    table.drop()
    table.catalog.create_table(NAME, PAIRS, properties={"format-version": "1"})
    with pytest.raises(MillweirError, match="set its property format-version to 2"):
        table.fill(0)


def test_an_existing_tables_required_columns_and_metrics_settings_hold(table):
    table.catalog.create_namespace("shop")
    schema = Schema(NestedField(1, "id", LongType(), True), NestedField(2, "n", LongType()))
    table.catalog.create_table(NAME, schema, properties={"write.metadata.metrics.column.n": "none"})
    table.fill(0)
    with pytest.raises(MillweirError, match=r"requires a value that a row lacks .*'id'"):
        table.change(numbered(1), APPEND, [(None, 1)])
    [task] = table.load().scan().plan_files()
    assert list(task.file.lower_bounds) == [1]
    assert not pq.read_schema(task.file.file_path.removeprefix("file://")).field("id").nullable


def test_files_that_the_driver_cannot_see_or_a_sweep_may_take_are_not_committed(table, monkeypatch):
    sink, files = staged(table, APPEND, numbered(0), [(1, 1)])
    with monkeypatch.context() as patch, pytest.raises(MillweirError, match="over two days"):
        patch.setattr(upkeep, "now_ms", lambda: files[0].started_ms + 49 * 3600 * 1000)
        sink.commit(files, numbered(0))
    next(table.directory.rglob("*.parquet")).unlink()
    with pytest.raises(MillweirError, match="a directory that they share"):
        sink.commit(files, numbered(0))


def test_a_partitions_column_is_neither_dropped_nor_exchanged(table):
    table.change(numbered(0), TableSpec(PAIRS, partition_by=("bucket(4, n)",)), [(1, 1)])
    with pytest.raises(MillweirError, match=r"by bucket\(4, n\), and partitionBy says n;"):
        table.change(numbered(1), TableSpec(PAIRS, partition_by=("n",)))
    with pytest.raises(MillweirError, match="partitioned by n, which the rows drop"):
        table.change(numbered(1), TableSpec(PAIRS.remove(1), alteration=Alteration({}, {"n"})))


@pytest.mark.parametrize(
    ("columns", "partitions", "complaint"),
    [
        ({"x": pa.null()}, (), r"no type for the column x \(null\)"),
        ({"n": pa.int64(), "N": pa.int64()}, (), "two columns are named n"),
        ({"n": pa.int64()}, ("day(n)",), "since n is of the type long"),
        ({"n": pa.int64()}, ("bucket(0, n)",), "partitionBy takes columns"),
        ({"ts": pa.date32()}, ("day(ts)", "year(ts)"), "has ts twice"),
    ],
)
def test_what_iceberg_cannot_hold_is_named_at_the_start(table, columns, partitions, complaint):
    with pytest.raises(MillweirError, match=complaint):
        table_sink(table.address, TableSpec(pa.schema(columns), partition_by=partitions))
