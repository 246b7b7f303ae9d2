"""A Delta table joins its small files and deletes old ones, and keeps all that is needed."""

import copy
import os
import time
import uuid
from dataclasses import replace

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from millweir.failure import MillweirError
from millweir.tables.delta import expiry, files
from millweir.tables.sink import Batch, Mark
from millweir.tables.spec import TableSpec
from tests.support.delta import APPEND, ORDERS, batch, write
from tests.support.tables import NUMBERS

DAY_S = 86_400


@pytest.fixture(autouse=True)
def no_warnings(caplog):
    yield
    assert not caplog.get_records("call")


def age(table, days):
    """As if all that is in the directory had been written so much earlier."""
    for path in table.directory.rglob("*"):
        os.utime(path, (then := path.stat().st_mtime - days * DAY_S, then))


def data_files(table):
    return {path for path in table.directory.rglob("part-*") if "_millweir" not in path.parts}


def live_files(table):
    paths = pa.table(deltalake.DeltaTable(table.place).get_add_actions())["path"].to_pylist()
    return {table.directory / path for path in paths}


def test_each_partition_is_joined_alone_and_a_large_file_is_not_copied_again(table):
    spec = TableSpec(ORDERS, partition_by=("day",))
    table.change(batch(0), spec, [(-n, "a") for n in range(1, 1001)] + [(0, "quiet")])
    first = live_files(table)
    for number in range(1, 21):
        table.change(batch(number), spec, [(number, "a"), (number, "b")])
    assert first < live_files(table)
    assert len(live_files(table)) < 12
    assert len(table.rows()) == 1041


def test_a_partition_that_has_gone_quiet_becomes_one_file(table, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(files, "now_ms", lambda: int(time.time() - 2 * DAY_S) * 1000)
        for number in range(3):
            table.change(batch(number), TableSpec(ORDERS, partition_by=("day",)), [(number, "old")])
    age(table, 2)
    table.change(batch(3), TableSpec(ORDERS), [(3, "new")])
    assert sorted(path.parent.name for path in live_files(table)) == ["day=new", "day=old"]


def test_old_versions_stay_for_the_stated_time_and_then_go(table, monkeypatch):
    monkeypatch.setattr(expiry, "MIN_LOG_MS", 0)
    spec = replace(APPEND, overwrite=True)
    table.change(batch(0, "idle"), APPEND, [(-1,)])
    write(table, *range(10), spec=spec)
    assert pa.table(deltalake.DeltaTable(table.place, 1).scan())["n"].to_pylist() == [-1]
    early = data_files(table) - live_files(table)
    time.sleep(1.1)
    age(table, 2)
    brief = replace(spec, keep_snapshots_ms=1000)
    write(table, 10, spec=brief)
    assert data_files(table).isdisjoint(early)
    assert len(data_files(table)) == 2  # the version before has only just been replaced
    assert min(table.directory.glob("_delta_log/0*")).name == f"{9:020}.checkpoint.parquet"
    assert len(list(table.directory.glob("_millweir/marks/job*"))) == 2
    assert table.rows() == [(10,)]
    assert table.sink(NUMBERS).marks("job") == {"job": Mark(10, "at 10"), "idle": Mark(0, "at 0")}


@pytest.mark.parametrize(
    "properties",
    [{"delta.logRetentionDuration": "90 days"}, {"delta.enableExpiredLogCleanup": "false"}],
)
def test_a_log_that_its_owner_wants_kept_stays(table, properties):
    deltalake.DeltaTable.create(table.place, NUMBERS, configuration=properties)
    write(table, *range(10))
    age(table, 40)
    write(table, 10)
    assert pa.table(deltalake.DeltaTable(table.place, 1).scan())["n"].to_pylist() == [0]


def test_a_file_that_a_restore_brought_back_does_not_expire(table):
    table.change(Batch("once", None), replace(APPEND, keep_snapshots_ms=0), [(-1,)])
    table.change(Batch("once", None), replace(APPEND, overwrite=True), [(-2,)])
    deltalake.DeltaTable(table.place).restore(1)
    write(table, *range(8))
    assert data_files(table) == live_files(table)
    assert table.rows() == [(n,) for n in range(-1, 8)]


@pytest.mark.parametrize("is_ours", [True, False])
def test_the_files_of_failed_commits_are_swept_and_no_others(table, is_ours):
    if not is_ours:
        deltalake.DeltaTable.create(table.place, NUMBERS)
    write(table, *range(10))
    kept = data_files(table)
    table.stage(0, [(98,)], writer="killed")
    table.stage(0, [(98,)], writer="killed", key="n")
    deltalake.write_deltalake(table.directory / "below", pa.table({"n": [1]}))
    (notes := table.directory / "notes.parquet").touch()
    age(table, 4)
    waiting = table.stage(0, [(99,)], writer="slow")
    write(table, 10)
    assert len(data_files(table) - kept - live_files(table)) <= 3  # below, slow, and batch 10's
    assert not list(table.directory.rglob("part-killed*"))
    assert kept < data_files(table) and notes.exists()
    table.sink(NUMBERS).commit([waiting], Batch("slow", 0))
    assert table.rows() == [(n,) for n in (*range(11), 99)]
    assert len(pa.table(deltalake.DeltaTable(table.directory / "below").scan())) == 1


def test_the_files_that_were_in_the_directory_before_the_table_are_not_swept(table):
    table.directory.mkdir()
    names = [f"part-00000-{uuid.uuid4()}-c000.snappy", f"part-job_{0:010}_{'a' * 12}"]
    theirs = [table.directory / f"{name}.parquet" for name in names]  # Spark's, and release 0.1's
    for file in theirs:
        pq.write_table(pa.table({"n": [1]}), file)
    write(table, 0)
    age(table, 30)
    write(table, 1)
    assert [file.exists() for file in theirs] == [True, True]


def test_a_table_in_a_partitions_directory_is_not_swept(table):
    spec = TableSpec(ORDERS, partition_by=("day",))
    table.change(batch(0), spec, [(0, "a")])
    inner = copy.copy(table)
    inner.directory = table.directory / "day=b"
    inner.options = {"into": f"delta:{inner.place}"}
    write(inner, 0)
    age(table, 4)
    table.change(batch(1), spec, [(1, "a")])
    assert inner.rows() == [(0,)]


@pytest.mark.parametrize(("is_ours", "is_kept"), [(True, False), (False, True)])
def test_history_expires_after_a_week_only_in_a_table_that_says_so(
    table, monkeypatch, is_ours, is_kept
):
    if not is_ours:
        deltalake.DeltaTable.create(table.place, NUMBERS)
    with monkeypatch.context() as patch:
        patch.setattr(files, "now_ms", lambda: int(time.time() - 8 * DAY_S) * 1000)
        write(table, 0)
        first = data_files(table)
        write(table, 1, spec=replace(APPEND, overwrite=True))
    for number in (2, 3, 4):
        age(table, 8)
        write(table, number)
    assert (first < data_files(table)) == is_kept
    assert table.rows() == [(1,), (2,), (3,), (4,)]


def test_files_that_a_sweep_may_soon_take_are_not_committed(table):
    write(table, 0)
    staged = table.stage(0, [(9,)], writer="slow")
    age(table, 2.5)
    with pytest.raises(MillweirError, match="over two days"):
        table.sink(NUMBERS).commit([staged], Batch("slow", 0))


def test_a_head_that_is_of_another_checkpoint_is_not_used(table):
    write(table, *range(10))
    head = table.bucket().get("_millweir/head.json").data
    write(table, *range(10, 19))
    table.bucket().put("_millweir/head.json", head)
    assert table.sink(NUMBERS).marks("job") == {"job": Mark(18, "at 18")}
    table.bucket().put("_millweir/head.json", b'{"version": 2}')
    with pytest.raises(MillweirError, match="version 2; upgrade millweir"):
        write(table, 19)


def test_upserts_of_recent_rows_do_not_copy_the_old_ones(table):
    spec = TableSpec(NUMBERS, ("n",))
    for number in range(8):
        table.change(batch(number), spec, [(n,) for n in range(number * 10 - 1, number * 10 + 10)])
    assert len(table.rows()) == 81
    assert max(pq.read_metadata(path).num_rows for path in data_files(table)) == 11
