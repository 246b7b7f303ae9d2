"""Parquet, Delta and Iceberg get each row once through kills, zombies and a store that fails."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pyarrow as pa
import pytest

from millweir.buckets.opening import NoConditionalWrites
from millweir.tables.kinds import table_source
from millweir.tables.parquet import commits, joining
from millweir.tables.sink import Batch, Mark
from millweir.tables.spec import TableSpec
from tests.support.delta import ORDERS
from tests.support.faulty_writers import Writer, watch_buckets
from tests.support.s3 import FAIL, FAIL_AFTER, IGNORE_CONDITIONS, LOSE_REPLY
from tests.support.tables import KINDS, in_order

ROWS = pa.schema({"id": pa.int64(), "n": pa.int64(), "day": pa.string()})
APPEND = TableSpec(ROWS, partition_by=("day",))
UPSERT = TableSpec(ROWS, ("id",), "gone", partition_by=("day",))
FAULTS = ("dies", "sleeps", "loses the reply", "hears late")
LAKES = sorted(KINDS.keys() - {"postgres"})


@pytest.fixture(autouse=True)
def eventful(monkeypatch):
    watch_buckets(monkeypatch)
    monkeypatch.setattr(joining, "MAX_SMALL_FILES", 3)
    monkeypatch.setattr(commits, "MIN_TURN_MS", 0)


def batch(writer, number):
    follows = Mark(number - 1, f"at {number - 1}") if number else None
    return Batch(writer, number, follows=follows, position=f"at {number}")


def until_committed(*write, **fault):
    """As a job that is started again. A zombie's abort or commit may fail it."""
    for _ in range(4):
        if (writer := Writer(*write, **fault).wake()).has_committed:
            return
        fault = {}
    raise writer.error


def story(table, spec, seed, rounds):
    """Two jobs take turns. A batch's first run has a fault, and may wake during any later one."""
    chance, model, zombies, numbers = random.Random(seed), {}, [], {"a": 0, "b": 0}
    source, position, streamed = table_source(table.address), None, []
    for turn in range(rounds):
        job = chance.choice("ab")
        ids = chance.sample(range(8), 3) if spec.key else range(3 * turn, 3 * turn + 3)
        rows = [(id, turn, chance.choice("xy")) for id in ids]
        gone = [bool(spec.key and turn) and chance.random() < 0.25 for _ in rows]
        changes = [(*row, is_gone) for row, is_gone in zip(rows, gone, strict=True)]
        write = (table, spec, batch(job, numbers[job]), changes if spec.key else rows)
        numbers[job] += 1
        possible = {*model.values(), *rows}
        model |= {row[0]: row for row in rows}
        model = {id: row for id, row in model.items() if (*row, True) not in changes}

        first = Writer(*write, fault=chance.choice(FAULTS), step=chance.randrange(10))
        zombies.append(first)
        if turn and not first.is_alive():
            seen = table.rows()
            assert set(seen) <= possible and len({row[0] for row in seen}) == len(seen)
        waking = [each for each in zombies if chance.random() < 0.5]
        until_committed(
            *write, fault=lambda w=waking: [each.wake() for each in w], step=chance.randrange(6)
        )
        assert table.rows() == in_order(model.values()), f"in turn {turn}"
        if not spec.key:
            last, position = position, source.now()
            parts = source.added(last, position) if last else source.parts(position)
            streamed += table.read_back(parts)
    for each in zombies:
        each.wake()
    assert table.rows() == table.read_back() == in_order(model.values())
    assert spec.key or in_order(streamed) == table.rows()
    assert sum(each.was_hit for each in zombies) >= rounds // 10


@pytest.mark.parametrize("table", ["parquet-s3", "delta-s3", "iceberg-s3"], indirect=True)
@pytest.mark.parametrize("spec", [APPEND, UPSERT], ids=["appends", "upserts"])
def test_each_row_arrives_once_whatever_becomes_of_its_writers(table, spec):
    story(table, spec, seed=0, rounds=6)


@pytest.mark.soak
@pytest.mark.parametrize("table", LAKES, indirect=True)
@pytest.mark.parametrize("spec", [APPEND, UPSERT], ids=["appends", "upserts"])
@pytest.mark.parametrize("seed", range(1, 4))
def test_the_same_in_many_stories(table, spec, seed):
    story(table, spec, seed, rounds=40)


@pytest.mark.parametrize(
    "table",
    [each if each == "parquet" else pytest.param(each, marks=pytest.mark.soak) for each in LAKES],
    indirect=True,
)
@pytest.mark.parametrize(
    "fault", [pytest.param(each, marks=[pytest.mark.soak] * (each != "sleeps")) for each in FAULTS]
)
def test_a_backfill_happens_once_with_a_fault_at_every_step(table, fault):
    """Its first run wakes after the second, and after a stream has added to the same day."""
    backfill = TableSpec(ROWS, overwrite=True, replace_where="day = 'x' OR id = 1")
    table.change(batch("stream", 0), APPEND, [(0, 0, "y")])
    for step in range(1, 99):
        write = (table, backfill, Batch.of("backfill", step), [(2, step, "x")])
        first = Writer(*write, fault=fault, step=step - 1)
        until_committed(*write)
        table.change(batch("stream", step), APPEND, added := [(1, step, "y"), (3, step, "x")])
        first.wake()
        assert table.rows() == in_order([(0, 0, "y"), (2, step, "x"), *added])
        if not first.was_hit:
            break
    assert step > 2


@pytest.mark.parametrize(
    "table",
    ["delta", *(pytest.param(kind, marks=pytest.mark.soak) for kind in ("parquet", "iceberg"))],
    indirect=True,
)
@pytest.mark.parametrize(("partition_by", "key"), [((), ()), (("day",), ("n",))])
def test_a_backfill_beside_a_stream_stops_neither(table, caplog, partition_by, key):
    stream = TableSpec(ORDERS, key, partition_by=partition_by)
    backfill = TableSpec(ORDERS, overwrite=True, replace_where="day = 'old'")
    table.change(batch("job", 0), stream, [(-1, "old"), (0, "new")])
    is_done = threading.Event()

    def fill():
        for n in count(-2, -1):
            table.change(Batch(f"fill{n}", None), backfill, [(n, "old")])
            if is_done.is_set():
                return n

    with ThreadPoolExecutor() as pool:
        last = pool.submit(fill)
        try:
            for number in range(1, 22):
                table.change(batch("job", number), stream, [(number, "new")])
        finally:
            is_done.set()
    assert table.rows() == [(last.result(), "old"), *((n, "new") for n in range(22))]
    assert not caplog.records


@pytest.mark.parametrize("table", ["parquet", "delta"], indirect=True)
def test_a_write_without_a_number_finds_its_own_commit_behind_a_later_one(table):
    table.change(batch("stream", 0), APPEND, expected := [(0, 0, "x")])
    for step in range(1, 5):
        rows, more = [(1, step, "x")], [(2, step, "x")]
        once = Writer(table, APPEND, Batch(f"once{step}", None), rows, "hears late", step - 1)
        table.change(batch("stream", step), APPEND, more)
        assert once.wake().has_committed
        assert table.rows() == in_order(expected := expected + rows + more)


@pytest.mark.parametrize(
    "table",
    [
        "parquet-s3",
        *(pytest.param(f"{k}-s3", marks=pytest.mark.soak) for k in ("delta", "iceberg")),
    ],
    indirect=True,
)
def test_two_writers_at_once_on_a_store_that_fails_and_loses_replies(table):
    def job(name, spec, ids):
        for number, id in enumerate(ids):
            rows = [(id, 0, name, False)[: 4 if spec.key else 3]]
            until_committed(table, spec, batch(name, number), rows)

    chance = random.Random(1)
    job("first", APPEND, [0])
    faults = [FAIL, FAIL_AFTER, LOSE_REPLY, *[None] * 30]
    with table.s3.faulty(lambda _: chance.choice(faults)), ThreadPoolExecutor() as pool:
        list(pool.map(job, "ab", (APPEND, UPSERT), (range(1, 7), range(7, 13))))
    assert [row[0] for row in table.rows()] == list(range(13))


@pytest.mark.parametrize("table", ["parquet-s3", "delta-s3"], indirect=True)
def test_a_store_without_conditional_writes_is_refused_before_it_gets_a_row(table):
    with table.s3.faulty(IGNORE_CONDITIONS), pytest.raises(NoConditionalWrites):
        table.stage(0, [(1,)])
    assert table.s3.keys() == []
