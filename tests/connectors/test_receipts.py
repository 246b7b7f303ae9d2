"""A directory source whose ledger has lost positions finds them in its topic."""

import pytest

from millweir.client import records
from millweir.client.cluster import Cluster
from millweir.connectors import ledger
from millweir.records.build import Record
from tests.support.programs import millweir
from tests.support.spark import Topics


@pytest.fixture
def inbox(runner, tmp_path):
    runner.broker.create_topic(runner.name)
    runner.configure("sources", type="directory", path="in", topic=runner.name, settle_seconds=0)
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def positions(runner):
    with Cluster(runner.broker.bootstrap_servers) as cluster:
        entries = records.latest_by_key(cluster, ledger.TOPIC)
    return {k: v for k, v in entries.items() if k.startswith(f"position/{runner.name}/")}


def put_back(runner, older):
    entries = [Record(key.encode(), older.get(key)) for key in positions(runner)]
    with Cluster(runner.broker.bootstrap_servers) as cluster:
        records.write(cluster, ledger.TOPIC, 0, entries)


def values(runner, count):
    return [record.value for record in runner.records(runner.name, count)]


def test_an_older_ledger_has_no_line_sent_again(runner, inbox):
    (inbox / "a.txt").write_text("a1\n")
    runner.start()
    runner.status_when("running", "files sent: 1")
    older = positions(runner)
    (inbox / "a.txt").write_text("a1\na2\n")
    (inbox / "b.txt").write_text("b1\n")
    values(runner, 3)
    runner.stop()

    put_back(runner, older)
    (inbox / "b.txt").write_text("b1\nb2\n")
    (inbox / "c.txt").write_text("c1\n")
    runner.start()
    runner.status_when("running", "files sent: 3")
    assert sorted(values(runner, 5)) == [b"a1", b"a2", b"b1", b"b2", b"c1"]


def test_files_that_the_ledger_and_the_topic_have_both_lost_are_taken_as_sent(runner, inbox):
    (inbox / "a.txt").write_text("a\n")
    (inbox / "b.txt").write_text("b\n")
    runner.start()
    runner.status_when("running", "files sent: 2")
    runner.stop()

    put_back(runner, {})
    Topics(runner.broker.bootstrap_servers, runner.name).delete_before(runner.name, 0, 1)
    (inbox / "c.txt").write_text("c\n")
    runner.start()
    runner.status_when("running", "files sent: 2; taken as sent")
    assert values(runner, 2) == [b"b", b"c"]


def test_a_name_that_was_removed_sends_its_files_anew(runner, inbox):
    (inbox / "a.txt").write_text("a\n")
    runner.start()
    runner.status_when("running", "files sent: 1")
    runner.stop()
    for verb in ("remove", "resume"):
        millweir("connector", verb, runner.name, "--yes", "-b", runner.broker.bootstrap_servers)
    runner.start()
    assert values(runner, 2) == [b"a", b"a"]
