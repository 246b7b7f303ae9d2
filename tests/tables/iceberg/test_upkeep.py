"""An Iceberg table looks after itself, and keeps all that a snapshot, tag or branch needs."""

import os
import random
import time

import pyarrow as pa
import pytest
from pyiceberg.table import StaticTable

from millweir.failure import MillweirError
from millweir.tables.iceberg import expiry, joining, snapshots, upkeep
from millweir.tables.sink import Mark
from millweir.tables.spec import TableSpec
from tests.support.iceberg_table import APPEND, NAME, PAIRS, numbered
from tests.support.tables import in_order

BRIEF = TableSpec(PAIRS, ("id",), keep_snapshots_ms=0)


@pytest.fixture(autouse=True)
def no_upkeep_fails(caplog):
    yield
    assert [
        each.message for each in caplog.get_records("call") if each.name.startswith("millweir")
    ] == []


def rows_at(loaded, snapshot_id):
    rows = loaded.scan(snapshot_id=snapshot_id).to_arrow().to_pylist()
    return in_order(tuple(row.values()) for row in rows)


def test_a_state_stays_for_a_week_after_it_was_replaced_and_its_files_go_with_it(table, pass_days):
    table.fill(0)
    [first] = table.files()
    for days, number, listed in [(30, 1, 2), (6, 2, 3), (2, 3, 3)]:
        pass_days(days)
        table.change(numbered(number), TableSpec(PAIRS, ("id",)), [(0, number)])
        assert len(table.load().snapshots()) == listed
        assert os.path.exists(first.removeprefix("file://")) == (number < 3)
    assert (table.rows(), table.leftovers()) == ([(0, 3)], [])


def test_expiry_leaves_what_a_tag_or_a_branch_needs(table):
    table.fill(0)
    first = table.load().current_snapshot().snapshot_id
    table.load().manage_snapshots().create_branch(first, "audit").commit()
    table.load().append(pa.table([[7], [7]], PAIRS), branch="audit")
    table.change(numbered(1), BRIEF, [(0, 1)])
    second = table.load().current_snapshot().snapshot_id
    table.load().manage_snapshots().create_tag(second, "audited").commit()
    for number in (2, 3, 4):
        table.change(numbered(number), BRIEF, [(0, number)])
    loaded = table.load()
    assert {name: rows_at(loaded, ref.snapshot_id) for name, ref in loaded.refs().items()} == {
        "main": [(0, 4)],
        "audit": [(0, 0), (7, 7)],
        "audited": [(0, 1)],
    }
    assert table.leftovers() == []
    assert len(loaded.snapshots()) <= 4


def test_a_tag_that_is_made_during_an_expiry_keeps_its_snapshot(table, monkeypatch):
    table.change(numbered(0), BRIEF, [(0, 0)])
    first, write_history = table.load().current_snapshot().snapshot_id, expiry.write_history

    def tag_first(*arguments):
        table.load().manage_snapshots().create_tag(first, "late").commit()
        write_history(*arguments)

    monkeypatch.setattr(expiry, "write_history", tag_first)
    table.change(numbered(1), BRIEF, [(0, 1)])
    assert rows_at(table.load(), table.load().refs()["late"].snapshot_id) == [(0, 0)]


def test_a_table_without_garbage_collection_keeps_everything(table):
    table.change(numbered(0), BRIEF, [(0, 0)])
    table.load().transaction().set_properties({"gc.enabled": "false"}).commit_transaction()
    table.change(numbered(1), BRIEF, [(0, 1)])
    assert rows_at(table.load(), table.load().snapshots()[0].snapshot_id) == [(0, 0)]


def test_the_files_of_failed_commits_are_swept_and_nobody_elses(table, pass_days):
    table.fill(0)
    table.catalog.rename_table(NAME, "shop.before")  # which leaves its files in the same place
    table.fill(0)
    (foreign := table.directory / "shop/orders/data/theirs.parquet").write_bytes(b"")
    before = set(table.leftovers())
    table.stage(0, [(8, 8)], PAIRS, "killed")
    [orphan] = set(table.leftovers()) - before
    pass_days(2)
    table.fill(1)
    assert orphan in table.leftovers()
    sink, slow = table.sink(PAIRS), table.stage(0, [(9, 9)], PAIRS, "slow")
    pass_days(1.5)
    table.fill(2)
    sink.commit([slow], numbered(0, "slow"))
    assert set(table.leftovers()) == before
    assert foreign.exists()
    assert table.rows() == [(0, 0), (1, 0), (2, 0), (9, 9)]
    assert len(table.catalog.load_table("shop.before").scan().to_arrow()) == 1


def test_a_writer_whose_clock_is_ahead_sweeps_no_file_of_a_write_in_progress(table, monkeypatch):
    table.fill(0)
    slow, clock = table.stage(0, [(9, 9)], PAIRS, "slow"), time.time_ns
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: clock() + 4 * 86_400 * 10**9)
        table.fill(1)
    table.sink(PAIRS).commit([slow], numbered(0, "slow"))
    assert table.rows() == [(0, 0), (1, 0), (9, 9)]


def test_small_files_are_joined_and_unlisted_snapshots_stay_readable_for_their_time(
    table, monkeypatch, pass_days
):
    monkeypatch.setattr(upkeep, "COMMITS_A_ROUND", 6)
    monkeypatch.setattr(expiry, "MAX_LISTED_SNAPSHOTS", 2)
    table.change(numbered(0, "idle"), TableSpec(PAIRS, partition_by=("n",)), [(-1, 1)])
    start, first = table.source().now(), table.load().current_snapshot().snapshot_id
    table.fill(0, 1)
    table.load().manage_snapshots().create_tag(
        table.load().current_snapshot().snapshot_id, "t"
    ).commit()
    table.fill(*range(2, 11))
    loaded, added = table.load(), [(number, 0) for number in range(11)]
    assert (len(table.files()), len(loaded.snapshots())) == (2, 3)
    assert len(loaded.current_snapshot().manifests(loaded.io)) == 1
    assert table.read_since(start) == added
    oldest = min(table.directory.rglob("00000000-*.json"))
    assert rows_at(StaticTable.from_metadata(str(oldest)), first) == [(-1, 1)]
    pass_days(8)
    table.fill(11)
    with pytest.raises(MillweirError, match="have expired"):
        table.read_since(start)
    assert (table.rows(), table.leftovers()) == ([(-1, 1), *added, (11, 0)], [])
    assert table.sink(PAIRS).marks("idle")["idle"] == Mark(0, "at 0")


def test_small_files_are_still_joined_once_manifests_are_full(table, monkeypatch):
    monkeypatch.setattr(upkeep, "COMMITS_A_ROUND", 6)
    for module in (joining, snapshots):
        monkeypatch.setattr(module, "MAX_MANIFEST_FILES", 8)
    for number, days in enumerate([range(1, 6), range(6, 11)]):
        rows = [(id, day) for day in days for id in range(500)]
        table.change(numbered(number, "backfill"), TableSpec(PAIRS, partition_by=("n",)), rows)
    table.fill(*range(10))
    assert (len(table.files()), len(table.read())) == (11, 5010)


def test_joining_does_not_bring_back_a_row_that_was_deleted_meanwhile(table, monkeypatch):
    write_data = joining.write_data
    monkeypatch.setattr(upkeep, "COMMITS_A_ROUND", 5)
    monkeypatch.setattr(
        joining, "write_data", lambda *a: (write_data(*a), table.load().delete("id = 1"))[0]
    )
    table.fill(*range(6))
    assert ([id for id, _ in table.rows()], table.leftovers()) == ([0, 2, 3, 4, 5], [])


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(4))
def test_every_listed_snapshot_keeps_its_rows_whatever_happens(table, monkeypatch, pass_days, seed):
    monkeypatch.setattr(upkeep, "COMMITS_A_ROUND", 4)
    monkeypatch.setattr(expiry, "MAX_LISTED_SNAPSHOTS", 5)
    chance, states = random.Random(seed), {}
    table.fill(0)
    for step in range(1, 60):
        loaded, rows = table.load(), [(chance.randrange(30), step) for _ in range(2)]
        some = chance.choice(loaded.snapshots()).snapshot_id
        match chance.choice(
            ["append"] * 6 + ["upsert"] * 3 + ["other", "tag", "untag", "back", "wait"]
        ):
            case "append":
                table.change(numbered(0, str(step)), APPEND, rows)
            case "upsert":
                table.change(numbered(0, str(step)), TableSpec(PAIRS, ("id",)), rows)
            case "other":
                loaded.append(pa.table(list(zip(*rows, strict=True)), PAIRS))
            case "tag":
                loaded.manage_snapshots().create_tag(some, f"tag {step % 2}").commit()
            case "untag" if "tag 0" in loaded.refs():
                loaded.manage_snapshots().remove_tag("tag 0").commit()
            case "back":
                loaded.manage_snapshots().set_current_snapshot(some).commit()
            case "wait":
                pass_days(chance.uniform(2, 9))
        loaded = table.load()
        for each in (snapshot.snapshot_id for snapshot in loaded.snapshots()):
            if each not in states or step % 10 == 9:
                found = rows_at(loaded, each)
                assert states.setdefault(each, found) == found
    for name in table.load().refs().keys() - {"main"}:
        table.load().manage_snapshots().remove_tag(name).commit()
    for step in range(3):
        pass_days(8)
        table.change(numbered(0, f"last {step}"), APPEND)
    assert table.leftovers() == []


@pytest.mark.parametrize("table", ["iceberg-s3"], indirect=True)
@pytest.mark.parametrize(
    ("batches", "a_round", "listed"),
    [(30, 5, 3), pytest.param(1000, 20, 100, marks=[pytest.mark.soak, pytest.mark.timeout(900)])],
)
def test_a_commit_costs_no_more_after_many(table, monkeypatch, batches, a_round, listed):
    monkeypatch.setattr(upkeep, "COMMITS_A_ROUND", a_round)
    monkeypatch.setattr(expiry, "MAX_LISTED_SNAPSHOTS", listed)
    costs, window = [], (a_round - 1) * max(1, batches // 200)
    for number in range(batches):
        table.s3.requests.clear()
        table.fill(number)
        reads = [each.reply_bytes for each in table.s3.requests]
        writes = [int(each.headers.get("content-length", 0)) for each in table.s3.requests]
        costs.append((len(reads), sum(reads + writes)))
    settled = max(listed + 2 * a_round, 21)  # the metadata also lists the last 20 of its own files
    early, late = (
        list(map(sum, zip(*c, strict=True))) for c in (costs[settled:][:window], costs[-window:])
    )
    print(f"{window} commits: requests and bytes {early} early, {late} late")
    assert late[0] <= early[0] * 1.05
    assert late[1] <= early[1] * 1.15
    assert (
        len(
            [
                key
                for key in table.bucket().list()
                if "/000000" not in key.key and ".json" in key.key
            ]
        )
        == 21
    )
    assert table.rows() == [(number, 0) for number in range(batches)]
