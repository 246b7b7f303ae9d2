"""A Parquet table joins its files, sweeps and expires, and its commits do not grow."""

import json
import os
import time
from itertools import count
from threading import Event, Thread

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from millweir.buckets.directory import DirectoryBucket
from millweir.failure import MillweirError
from millweir.tables.kinds import table_source
from millweir.tables.parquet import joining, plan
from millweir.tables.sink import Batch
from millweir.tables.spec import TableSpec
from tests.support.tables import NUMBERS

ORDERS = pa.schema({"n": pa.int64(), "day": pa.string()})
BY_DAY = TableSpec(ORDERS, partition_by=("day",))


def age(paths, days):
    for path in paths:
        os.utime(path, (then := time.time() - days * 86_400, then))


def test_small_files_are_joined_in_order_and_a_reader_sees_no_row_twice(table, monkeypatch):
    def move_and_read(*arguments):
        move(*arguments)
        seen = pq.read_table(table.directory)["n"].to_pylist()
        assert len(seen) == len(set(seen))

    move = DirectoryBucket.move
    monkeypatch.setattr(DirectoryBucket, "move", move_and_read)
    for number in range(23):
        table.write(number, [(number,)])
    files = sorted(table.directory.glob("*.parquet"))
    assert [pq.read_table(each)["n"].to_pylist() for each in files] == [
        [*range(20)],
        [20],
        [21],
        [22],
    ]
    statistics = pq.read_metadata(files[0]).row_group(0).column(0).statistics
    assert (statistics.min, statistics.max) == (0, 19)
    table.write(23, [(0,)], overwrite=True, soleWriter="true")


@pytest.mark.parametrize("why", ["told once", "from version 1"])
def test_a_table_keeps_its_files_until_it_is_told_to_join_them(table, monkeypatch, why):
    monkeypatch.setattr(joining, "MAX_SMALL_FILES", 2)
    table.write(0, [(0,)], **({"joinSmallFiles": "false"} if why == "told once" else {}))
    if why == "from version 1":
        state = {"version": 1, "last_batches": {"query": 0}}
        (table.directory / "_millweir/state.json").write_text(json.dumps(state))
    for number in range(1, 4):
        table.write(number, [(number,)])
    assert len([*table.directory.glob("*.parquet")]) == 4
    table.write(4, [(4,)], joinSmallFiles="true")
    assert len([*table.directory.glob("*.parquet")]) == 2
    assert table.rows() == [(number,) for number in range(5)]


def test_a_joined_file_with_anothers_rows_is_not_a_sole_writers(table, monkeypatch):
    monkeypatch.setattr(joining, "MAX_SMALL_FILES", 2)
    table.write(0, [(0,)], writer="another")
    table.write(0, [(1,)])
    table.write(1, [(2,)])
    with pytest.raises(MillweirError, match="did not write"):
        table.write(2, [(3,)], overwrite=True, soleWriter="true")


def test_a_file_that_a_late_copy_brings_back_is_removed_again(table):
    table.write(0, [(1,)], [(2,)])
    data = (file := next(table.directory.glob("*.parquet"))).read_bytes()
    table.write(1, [(3,)], overwrite=True)
    file.write_bytes(data)
    assert table.read_back() == [(3,)]
    table.write(2, [(4,)])
    assert table.rows() == [(3,), (4,)]


def test_a_dead_writers_files_are_swept_after_a_day_and_cannot_be_committed_then(table):
    staged = table.stage(None, [(9,)], writer="slow")
    table.write(0, [(1,)])
    assert len(table.leftovers()) == 1
    age(table.directory.glob("_millweir/staged/*"), days=1.1)
    table.write(1, [(2,)])
    assert not table.leftovers()
    with pytest.raises(MillweirError, match="nothing was written"):
        table.sink(NUMBERS).commit([staged], Batch("slow", None))
    assert table.rows() == [(1,), (2,)]


def test_old_history_goes_and_a_stream_that_needs_it_is_told(table):
    source = table_source(table.address)
    table.write(0, [(1,)])
    first = source.now()
    table.write(1, [(2,)], overwrite=True)
    for number in range(2, 35):
        table.write(number, [])
    assert table.read_back(source.parts(first)) == [(1,)]
    history = [*table.directory.glob("_millweir/log/*"), *table.directory.glob("_millweir/kept/*")]
    age(history, days=1)
    table.write(35, [], keepSnapshots="1ms")
    assert [path.exists() for path in history] == [False, False]
    with pytest.raises(MillweirError, match="no longer has its history"):
        source.added(first, source.now())
    assert table.rows() == [(2,)]


def test_a_slow_backfill_gets_its_turn_beside_a_quick_stream(table, monkeypatch):
    def stream():
        for number in count(1):
            table.change(Batch("stream", number), BY_DAY, [(number, "today")])
            if done.is_set():
                return

    def slowly(self, text):
        time.sleep(0.3)
        remove_where(self, text)

    table.change(Batch("stream", 0), BY_DAY, [(0, "before")])
    done, remove_where = Event(), plan.Plan._remove_where
    monkeypatch.setattr(plan.Plan, "_remove_where", slowly)
    (thread := Thread(target=stream)).start()
    try:
        backfill = TableSpec(ORDERS, overwrite=True, replace_where="day = 'before'")
        table.change(Batch("once", None), backfill, [(-1, "before")])
    finally:
        done.set()
        thread.join()
    assert (rows := table.rows()) == [(-1, "before"), *((n, "today") for n in range(1, len(rows)))]


def test_a_commit_that_release_0_1_left_half_done_is_finished(table):
    (staged := table.directory / "_millweir/staged").mkdir(parents=True)
    old, new = (f"query_{number:010}_{'a' * 12}" for number in (0, 1))
    pq.write_table(pa.table({"n": [1]}), table.directory / f"part-{old}.parquet")
    pq.write_table(pa.table({"n": [2]}), staged / new)
    state = {"last_batches": {"query": 1}, "add": [new], "remove": [f"part-{old}.parquet"]}
    (staged.parent / "state.json").write_text(json.dumps(state | {"version": 1}))
    table.write(1, [(2,)])
    assert table.rows() == table.read_back() == [(2,)]
    table.write(2, [(3,)])
    assert table.rows() == table.read_back() == [(2,), (3,)]


@pytest.mark.parametrize("table", ["parquet-s3"], indirect=True)
@pytest.mark.parametrize("spec", [TableSpec(ORDERS), BY_DAY], ids=["plain", "partitions"])
@pytest.mark.soak
def test_a_commit_costs_the_same_after_a_thousand_batches(table, spec):
    def cost(numbers):
        sent = []
        table.s3.requests.clear()
        with table.s3.faulty(lambda request: sent.append(len(request.body))):
            for number in numbers:
                table.sink(NUMBERS).marks("w")
                table.change(Batch("w", number), spec, [(number, f"day {number // 50}")])
        return len(sent), sum(sent) + sum(each.reply_bytes for each in table.s3.requests)

    _, early, _, late = map(cost, map(range, (0, 100, 200, 1000), (100, 200, 1000, 1100)))
    print(early, late)
    assert late[0] <= 1.1 * early[0] and late[1] <= 1.1 * early[1]
    assert [n for n, _ in table.rows()] == list(range(1100))
