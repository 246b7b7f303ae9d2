"""Delta commits in a bucket: replies that are lost, writers that race, and what a commit costs."""

from itertools import count, islice

import deltalake
import pyarrow as pa
import pytest

from millweir.failure import MillweirError
from millweir.tables.delta import commit, library, log, marks
from millweir.tables.sink import Batch, Mark, OutOfStep
from millweir.tables.spec import TableSpec
from tests.support import s3
from tests.support.delta import APPEND, batch, write
from tests.support.tables import NUMBERS
from tools.peer import seaweed


def is_commit(request):
    return request.method == "PUT" and "_delta_log" in request.target and request.is_conditional


@pytest.mark.parametrize("fault", [s3.LOSE_REPLY, s3.FAIL_AFTER])
def test_a_write_without_a_number_is_there_once_though_its_reply_is_lost(remote, fault):
    tries = count()
    with remote.s3.faulty(lambda each: fault if is_commit(each) and next(tries) % 2 == 0 else None):
        for n in range(2):
            remote.write(None, [(n,)], writer=f"write {n}")
    assert next(tries) > 3
    assert remote.rows() == [(0,), (1,)]


def test_a_commit_that_was_refused_and_carried_out_late_is_not_made_again(table, monkeypatch):
    late = []

    def write_entry(*arguments):
        if late:
            log.write_entry(*late[0])
            return log.write_entry(*arguments)
        late.append(arguments)
        return False

    monkeypatch.setattr(commit, "write_entry", write_entry)
    monkeypatch.setattr(commit, "now_ms", count().__next__)
    table.write(None, [(1,)])
    assert table.rows() == [(1,)]


@pytest.mark.parametrize("spec", [APPEND, TableSpec(NUMBERS, ("n",))])
def test_of_two_drivers_with_one_batch_the_winners_rows_and_position_count(
    table, monkeypatch, spec
):
    def be_overtaken(bucket, slow, prepare=marks.prepare):
        monkeypatch.undo()
        table.change(Batch("job", 1, position="the winner's"), spec, [(1,)])
        return prepare(bucket, slow)

    write(table, 0)
    monkeypatch.setattr(marks, "prepare", be_overtaken)
    with pytest.raises(OutOfStep, match="with other records"):
        table.change(Batch("job", 1, position="the zombie's"), spec, [(9,)])
    assert table.rows() == [(0,), (1,)]
    assert table.sink(NUMBERS).marks("job") == {"job": Mark(1, "the winner's")}


def test_a_commit_on_a_version_that_has_expired_meanwhile_fails(table, monkeypatch):
    brief = {"delta.logRetentionDuration": "interval 0 seconds", "delta.checkpointInterval": "2"}
    deltalake.DeltaTable.create(table.directory, NUMBERS, configuration=brief)

    def sleep_through_it(*arguments, prepare=marks.prepare):
        for _ in range(5):
            deltalake.write_deltalake(table.directory, pa.table({"n": [9]}), mode="append")
        return prepare(*arguments)

    with monkeypatch.context() as patch, pytest.raises(MillweirError, match="expired or was"):
        patch.setattr(marks, "prepare", sleep_through_it)
        write(table, 0)
    write(table, 0)
    assert table.rows() == [(0,), *[(9,)] * 5]


def test_a_writer_that_was_away_reads_what_it_missed_only_once(remote, monkeypatch):
    remote.change(batch(0, "daily"), APPEND, [(-1,)])
    write(remote, *range(9))
    others = iter([9, 10])

    def lose_the_race(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(commit, "write_entry", log.write_entry)
            write(remote, *islice(others, 1))
        return log.write_entry(*arguments)

    monkeypatch.setattr(commit, "write_entry", lose_the_race)
    remote.s3.requests.clear()
    remote.change(batch(1, "daily"), APPEND, [(-2,)])
    assert sum(each.target.endswith(log.entry_key(1)) for each in remote.s3.requests) == 1
    assert remote.rows() == [(n,) for n in range(-2, 11)]


def test_a_writer_that_was_away_holds_no_file_of_the_commits_that_it_missed(table):
    write(table, *range(10))
    _, *earlier = log.load(table.bucket()).checkpoint.history()
    assert len(earlier) == 10 and ".parquet" not in repr(earlier)


def test_what_delta_rs_says_of_a_store_holds_no_secret(remote, monkeypatch):
    def refuse(*_):
        raise OSError(f"signed with {seaweed.SECRET_KEY}")

    write(remote, 0)
    monkeypatch.setattr(library, "DeltaTable", refuse)
    with pytest.raises(MillweirError, match=r"signed with \*\*\*$"):
        library.selections(log.load(remote.address.bucket()))


@pytest.mark.parametrize("batches", [50, pytest.param(1030, marks=pytest.mark.soak)])
@pytest.mark.timeout(900)
def test_a_commit_costs_the_same_after_many_batches(remote, caplog, batches):
    costs = []
    for number in range(batches):
        remote.s3.requests.clear()
        write(remote, number)
        requests = remote.s3.requests
        sizes = (each.reply_bytes + int(each.headers.get("content-length", 0)) for each in requests)
        costs.append((len(requests), sum(sizes)))
    (early, early_bytes), (late, late_bytes) = (
        zip(*some, strict=True) for some in (costs[10:30], costs[-20:])
    )
    print(sum(early), sum(late), sorted(early_bytes), sorted(late_bytes))
    assert sum(late) <= 1.15 * sum(early)
    # Only a checkpoint grows: Delta wants each removed file named in it until that has expired.
    assert sum(sorted(late_bytes)[:-2]) <= 1.15 * sum(sorted(early_bytes)[:-2])
    assert max(late_bytes) <= 1.15 * max(early_bytes) + 100 * batches
    assert remote.rows() == [(n,) for n in range(batches)]
    assert len(remote.judge().file_uris()) < 30
    assert not caplog.records
