import hashlib
import json
import sys
import threading
from types import SimpleNamespace

import pytest

from millweir.client.cluster import Cluster
from millweir.connectors import directory
from millweir.connectors.connector import Context
from millweir.connectors.writer import TransactionalWriter
from tests.support.programs import millweir
from tests.support.waiting import wait_until


@pytest.fixture
def inbox(runner, tmp_path):
    runner.broker.create_topic(runner.name, partitions=2)
    runner.configure(
        "sources", type="directory", path="in", topic=runner.name, key_field="id", settle_seconds=0
    )
    return tmp_path / "in"


def drop(directory, name, text):
    (directory / f"{name}.part").write_text(text)
    (directory / f"{name}.part").rename(directory / name)


def ids(runner, count):
    return sorted(json.loads(record.value)["id"] for record in runner.records(runner.name, count))


def test_files_are_sent_once_and_a_bad_one_holds_up_no_other(runner, inbox):
    runner.start()
    runner.status_when("restarting", "is not a directory")
    inbox.mkdir()
    drop(inbox, "a.csv", "id,item\n1,tea\n2,jam\n")
    drop(inbox, "b.jsonl", '{"id": 3}\n{"id": 4}\n{"id": oops\n')
    drop(inbox, "c.jsonl", '{"id": 5}\n')
    (inbox / ".hidden.csv").write_text("id\n99\n")
    assert "line 3" in runner.status_when("running", "files sent: 2; not sent: b.jsonl").detail
    assert ids(runner, 3) == [1, 2, 5]

    runner.stop()
    drop(inbox, "a.csv", "id,item\n1,tea\n2,jam\n")  # the same, copied again
    drop(inbox, "b.jsonl", '{"id": 3}\n{"id": 4}\n')
    drop(inbox, "c.jsonl", '{"id": 6}\n{"id": 5}\n')
    runner.start()
    runner.status_when("running", "files sent: 3; not sent: c.jsonl: it has changed")
    assert ids(runner, 5) == [1, 2, 3, 4, 5]

    runner.stop()
    listed = millweir("connector", "list", "-b", runner.broker.bootstrap_servers, "-o", "json")
    [row] = [
        row for row in map(json.loads, listed.stdout.splitlines()) if row["name"] == runner.name
    ]
    assert (row["kind"], row["state"], row["records"]) == ("directory source", "stopped", 2)


def test_a_kill_in_the_middle_of_a_file_repeats_nothing(runner, inbox):
    inbox.mkdir()
    count = 150_000
    drop(inbox, "big.csv", "id,item\n" + "".join(f"{number},tea\n" for number in range(count)))
    runner.start()
    with Cluster(runner.broker.bootstrap_servers) as cluster:
        partition = (runner.name, 0)
        wait_until(lambda: cluster.list_offsets({partition: -1})[partition], "its first records")
    runner.kill()
    runner.start()
    runner.status_when("running", "files sent: 1")
    assert ids(runner, count) == list(range(count))


@pytest.fixture
def watch(shared_broker, tmp_path, unique_name):
    """Runs a source of `tmp_path` on a thread, and gives its context."""
    shared_broker.create_topic(unique_name, partitions=1)
    context = Context(unique_name, shared_broker.bootstrap_servers, {}, tmp_path)
    threads = []

    def start(**keys):
        source = directory.DirectorySource(path=".", topic=unique_name, settle_seconds=0, **keys)
        threads.append(threading.Thread(target=source.run, args=[context]))
        threads[-1].start()

    def says(text):
        wait_until(lambda: text in (context.detail or ""), f"a status with {text!r}")

    def rows(count):
        wait_until(lambda: context.records >= count, f"{count} records")
        wait_until(lambda: len(shared_broker.records(unique_name)) >= count, "them to be readable")
        return [tuple(json.loads(r.value).values()) for r in shared_broker.records(unique_name)]

    yield SimpleNamespace(context=context, start=start, says=says, rows=rows)
    context.stopping.set()
    for thread in threads:
        thread.join()


def append(path, text):
    with path.open("a") as file:
        file.write(text)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows who has a file open")
def test_a_file_that_is_open_for_writing_waits(watch, tmp_path):
    with (tmp_path / "a.csv").open("w") as file:
        file.write("id,cents\n1,500\n")
        file.flush()
        watch.start()
        watch.says("files sent: 0; waiting for a.csv: a program has it open")
        file.write("2,12345\n")
    assert watch.rows(2) == [(1, 500), (2, 12345)]


def test_a_writer_that_cannot_be_seen_has_each_row_sent_whole_and_once(watch, tmp_path):
    path = tmp_path / "a.csv"
    append(path, "id,cents\n1,500\n2,12")
    watch.start()
    watch.says("files sent: 0; waiting for a.csv: its last line has no line end")
    append(path, "345\n")
    assert watch.rows(2) == [(1, 500), (2, 12345)]
    append(path, '3,"7')
    watch.says("not sent: a.csv")
    append(path, '00"\n')
    assert watch.rows(3) == [(1, 500), (2, 12345), (3, 700)]


def test_a_last_line_with_no_end_is_sent_in_time_and_never_twice(watch, tmp_path):
    append(tmp_path / "a.csv", "id,cents\n1,500")
    watch.start(last_line_seconds=1)
    assert watch.rows(1) == [(1, 500)]
    append(tmp_path / "a.csv", "\n2,7\n")
    assert watch.rows(2) == [(1, 500), (2, 7)]


def test_what_a_stored_position_left_unsent_is_sent(watch, tmp_path):
    half = "id,cents\n1,500\n2,12"
    append(tmp_path / "a.csv", half + "345\n3,700\n")
    digest = hashlib.sha256(half.encode()).hexdigest()
    stored = {"version": 1, "size": len(half), "modified_ns": 1, "sha256": digest}
    with TransactionalWriter(watch.context) as writer:
        writer.commit({"a.csv": stored})
    watch.start()
    assert watch.rows(2) == [(2, 12345), (3, 700)]
    watch.says("line 3 was sent before its writer had finished it")


def test_a_file_that_changes_while_it_is_read_is_read_again(watch, tmp_path, monkeypatch):
    path, produce = tmp_path / "a.csv", directory._Watch._produce
    path.write_text("id,cents\n1,500\n")

    def produce_and_change(*arguments):
        produce(*arguments)
        if "500" in path.read_text():
            path.write_text("id,cents\n1,600\n")

    monkeypatch.setattr(directory._Watch, "_produce", produce_and_change)
    watch.start()
    assert watch.rows(1) == [(1, 600)]


def test_it_takes_the_options_of_produce_and_shows_its_notes(watch, tmp_path, caplog):
    drop(tmp_path, "a.csv", "id:id:born\n1:2:1/31/55\n3\n")
    drop(tmp_path, "b.csv", "id:at\n1:01/02/2030\n")
    drop(tmp_path, "c.jsonl", json.dumps("x" * 2_000_000))
    watch.start(delimiter=":", short_rows=True, first_year=1950)
    assert watch.rows(2) == [(1, 2, "1955-01-31"), (3, None, None)]
    watch.says("note on a.csv: the header repeats 'id'")
    watch.says("(as keys of the connector: date_order, text_columns)")
    watch.says("not sent: c.jsonl: line 1 is over")
    assert "a.csv: the header repeats 'id'" in caplog.text
