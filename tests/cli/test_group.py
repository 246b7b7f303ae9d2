"""`millweir group`."""

import json
from contextlib import closing

import pytest
from confluent_kafka import Producer, ShareConsumer

from tests.support.group_readers import Readers
from tests.support.waiting import wait_until
from tests.support.wire import WireTopic
from tests.support.wire_group import WireGroup

TIME_MS = 4_000_000_000_000
"""2096-10-02T07:06:40, which no retention reaches."""


@pytest.fixture
def name(cli, unique_name):
    """A topic of two partitions with ten records each, a second apart. Also the group's name."""
    leeway = "message.timestamp.after.max.ms=9223372036854775807"
    cli.text("topic", "create", unique_name, "-p", 2, "--set", leeway)
    producer = Producer({"bootstrap.servers": cli.address})
    producer.list_topics(unique_name, 60)
    for number in range(20):
        moment = TIME_MS + number // 2 * 1000
        producer.produce(unique_name, b"%d" % number, partition=number % 2, timestamp=moment)
    assert producer.flush(60) == 0
    return unique_name


def offsets(cli, name):
    return [row["offset"] for row in cli.one("group", "describe", name)["partitions"]]


def test_seek_goes_to_an_offset_or_a_time(cli, name):
    cli.text("group", "seek", name, "--topic", name, "--to", 3, "--yes")
    assert offsets(cli, name) == [3, 3]
    for point, offset in [
        ("end", 10),
        ("start", 0),
        ("-4", 6),
        ("999", 10),
        ("-999", 0),
        ("2096-10-02T07:06:44.5", 5),
        ("2096-10-02T09:06:42+02:00", 2),
        ("2097-01-01", 10),
        ("15m", 0),
    ]:
        cli.text("group", "seek", name, f"--to={point}", "--yes")
        assert offsets(cli, name) == [offset, offset], point
    moved = cli.one("group", "seek", name, "--to", 7, "-p", 1, "--yes")
    assert moved == {"topic": name, "partition": 1, "old_offset": 0, "offset": 7}
    assert offsets(cli, name) == [0, 7]


def test_seek_changes_nothing_unless_it_is_confirmed_and_right(cli, name):
    assert "no group" in cli.error("group", "seek", name, "--to", "end", "--yes")
    cli.text("group", "seek", name, "--topic", name, "--to", 3, "--yes")
    assert "pass --yes" in cli.error("group", "seek", name, "--to", "end")
    planned = cli.rows("group", "seek", name, "--to", "end", "--dry-run")
    assert [row["offset"] for row in planned] == [10, 10]
    assert "'soon'" in cli.error("group", "seek", name, "--to", "soon", "--yes")
    assert "no partition 2" in cli.error("group", "seek", name, "--to", 0, "-p", 2, "--yes")
    assert "no topic" in cli.error("group", "seek", name, "--to", 0, "-t", f"{name}2", "--yes")
    assert "not a queue" in cli.error("group", "seek", name, "--to", 0, "--queue", "--yes")
    assert offsets(cli, name) == [3, 3]


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_group_in_use_is_described_and_protected(cli, name, protocol):
    cli.text("group", "seek", name, "--topic", name, "--to", 8, "--yes")
    with closing(Readers(cli.address, name)) as readers:
        reader = readers.add(protocol, client_id="billing")
        readers.poll_until(lambda: len(reader.values) == 4, "the last records")
        assert sorted(reader.values) == [16, 17, 18, 19]
        found = cli.one("group", "describe", name)
        assert (found["type"], found["state"], found["lag"]) == (protocol, "Stable", 4)
        [member] = found["members"]
        assert (member["client"], member["partitions"]) == ("billing", 2)
        for row in found["partitions"]:
            assert (row["end_offset"], row["lag"], row["members"]) == (10, 2, [member["member"]])
        assert member["member"] in cli.text("group", "describe", name)
        assert "first stop billing" in cli.error("group", "seek", name, "--to", 0, "--yes")
        assert "first stop billing" in cli.error("group", "delete", name, "--yes")
        assert "SUBSCRIBED" in cli.error("group", "delete", name, "-t", name, "--yes")
        reader.commit()
    [row] = [row for row in cli.rows("group", "list") if row["group"] == name]
    assert (row["state"], row["lag"]) == ("Empty", 0)


def test_lag_includes_the_partitions_without_a_commit(cli, name):
    cli.text("group", "seek", name, "--topic", name, "-p", 1, "--to", 7, "--yes")
    found = cli.one("group", "describe", name)
    assert [(row["offset"], row["lag"]) for row in found["partitions"]] == [(None, 10), (7, 3)]
    [listed] = [row for row in cli.rows("group", "list") if row["group"] == name]
    assert (found["lag"], listed["lag"]) == (13, 13)


@pytest.mark.parametrize("verb", [("seek", "--to", "end"), ("delete",)])
def test_a_yes_does_not_cover_offsets_that_were_committed_after_the_question(
    own_cli, unique_name, monkeypatch, verb
):
    name = unique_name

    class Person:
        def isatty(self):
            return True

        def readline(self):
            group.commit({0: 1})
            return "y\n"

    with (
        closing(WireTopic(own_cli.address, name)) as topic,
        closing(WireGroup(own_cli.address, name, topic)) as group,
    ):
        topic.append(b"a", b"b", b"c")
        group.commit({0: 2})
        monkeypatch.setattr("sys.stdin", Person())
        status, _, said = own_cli.run("group", verb[0], name, *verb[1:])
        assert (status, "try again" in said, group.offsets()) == (1, True, {0: 1})
    assert ("OLD OFFSET" in said) == (verb[0] == "seek")


def test_a_group_or_just_its_offsets_are_deleted(cli, name):
    cli.text("topic", "create", other := f"{name}-other")
    cli.text("group", "seek", name, "-t", name, "-t", other, "--to", "end", "--yes")
    cli.text("group", "delete", name, "--topic", other, "--yes")
    assert offsets(cli, name) == [10, 10]
    assert "pass --yes" in cli.error("group", "delete", name)
    assert cli.text("group", "delete", name, "--yes") == f"Deleted {name}\n"
    assert "no group" in cli.error("group", "describe", name)


def test_a_queue_is_placed_altered_described_and_deleted(cli, name):
    cli.text("group", "seek", name, "--queue", "--topic", name, "--to", 7, "--yes")
    cli.text("group", "alter", name, "--set", "share.record.lock.duration.ms=20000")
    assert "lock.duration" in cli.error(
        "group", "alter", name, "--set", "share.record.lock.duration.ms=soon"
    )
    wait_until(lambda: cli.one("group", "describe", name)["configs"], "the setting")
    found = cli.one("group", "describe", name)
    assert found["configs"] == {"share.record.lock.duration.ms": "20000"}
    assert (found["type"], found["lag"], offsets(cli, name)) == ("share", 6, [7, 7])

    values = []
    with closing(ShareConsumer({"bootstrap.servers": cli.address, "group.id": name})) as worker:
        worker.subscribe([name])

        def has_all():
            values.extend(int(message.value()) for message in worker.poll(0.1))
            return len(values) >= 6

        wait_until(has_all, "the queue's records")
        assert len(cli.one("group", "describe", name)["members"]) == 1
        assert "in use" in cli.error("group", "seek", name, "--to", "start", "--yes")
    assert sorted(values) == list(range(14, 20))

    wait_until(lambda: cli.one("group", "describe", name)["state"] == "Empty", "it to leave")
    cli.text("group", "seek", name, "--to", "start", "--yes")
    assert offsets(cli, name) == [0, 0]
    cli.text("group", "delete", name, "--topic", name, "--yes")
    assert offsets(cli, name) == []
    cli.text("group", "delete", name, "--yes")
    assert "no group" in cli.error("group", "describe", name)


def test_millweir_also_tells_lag_in_seconds_and_a_status(own_cli, unique_name):
    own_cli.text("topic", "create", unique_name)
    with closing(Readers(own_cli.address, unique_name)) as readers:
        readers.add("classic")
        readers.produce(1)
        readers.read_and_commit()
    readers.produce(1, each=1)
    wait_until(lambda: own_cli.one("group", "describe", unique_name)["lag_seconds"], "a lag")
    found = own_cli.one("group", "describe", unique_name)
    assert (found["lag"], found["status"], found["retention"]) == (1, "stopped", "ok")
    assert 0 < found["partitions"][0]["lag_seconds"] < 120


def test_a_groups_name_cannot_steer_the_terminal(own_cli, unique_name):
    own_cli.text("topic", "create", unique_name)
    name = f"{unique_name}\x1b[2J"
    own_cli.text("group", "seek", name, "-t", unique_name, "--to", "start", "--yes")
    shown = [
        own_cli.text("group", "list"),
        own_cli.text("group", "describe", name),
        own_cli.error("group", "describe", unique_name),
        own_cli.text("group", "delete", name, "--yes"),
    ]
    assert all("\x1b" not in text and "\\x1b[2J" in text for text in shown)


def test_json_spells_out_the_controls_that_it_could_leave_raw(own_cli, unique_name):
    name = f"{unique_name}é\x9b2J\u202e"
    shown = own_cli.text("group", "alter", name, "--unset", "share.isolation.level", "-o", "json")
    assert "é\\u009b2J\\u202e" in shown
    assert json.loads(shown)["group"] == name


def test_the_list_shows_that_unread_records_were_deleted(own_cli, unique_name):
    with closing(WireTopic(own_cli.address, unique_name)) as topic:
        topic.append(b"unread")
    own_cli.text("group", "seek", unique_name, "-t", unique_name, "--to", "start", "--yes")
    own_cli.text("topic", "trim", unique_name, "--all", "--yes")
    [row] = [row for row in own_cli.rows("group", "list") if row["group"] == unique_name]
    assert (row["lag"], row["retention"]) == (0, "lost")
