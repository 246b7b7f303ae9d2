"""Tables: shared between processes, and as a worker's state."""

import json
import shutil
import signal
from collections import defaultdict
from dataclasses import dataclass

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

import millweir
from millweir.apps import App, Message, MillweirError, Retry
from tests.support.waiting import wait_until


@dataclass
class Limit:
    most: int


def test_a_table_is_a_dict_that_other_apps_see(app, new_app, unique_name):
    ours = app.table(unique_name, Limit, partitions=3)
    ours.update({"a": Limit(1), "b": Limit(2), "": Limit(3)})
    del ours["b"]
    theirs = new_app().table(unique_name, Limit)
    assert dict(ours) == dict(theirs) == {"": Limit(3), "a": Limit(1)}
    assert len(theirs) == 2 and "b" not in theirs
    ours["a"] = Limit(4)
    theirs.sync()
    assert theirs["a"] == Limit(4)
    with pytest.raises(KeyError):
        del ours["b"]


def test_a_watcher_gets_what_is_there_and_then_each_change(app, new_app, unique_name):
    ours = app.table(unique_name, int)
    ours.update(gone=0, kept=1)
    del ours["gone"]
    watcher = new_app()
    changes = watcher.table(unique_name, int).watch()
    assert next(changes) == ("kept", 1)
    ours["new"] = 2
    assert next(changes) == ("new", 2)
    del ours["kept"]
    assert next(changes) == ("kept", None)
    watcher.close()
    assert list(changes) == []
    assert list(ours.watch(timeout=0.01)) == [("new", 2)]


def test_a_large_table_is_listed_whole(app, topics):
    name = topics.create(2, cleanup_policy="compact")
    topics.send(name, range(2500), key=str)
    assert dict(app.table(name, int)) == {str(number): number for number in range(2500)}


def test_a_restart_reads_only_what_is_new(new_app, topics, tmp_path):
    name, fetched = topics.create(cleanup_policy="compact"), []
    topics.send(name, range(500), key=str)
    with new_app(state_dir=tmp_path) as app:
        assert len(app.table(name)) == 500
    topics.send(name, [500], key=str)
    topics.send(name, [None], key="0")
    settings = {
        "statistics.interval.ms": 50,
        "stats_cb": lambda text: fetched.append(json.loads(text)["rxmsgs"]),
    }
    table = new_app(state_dir=tmp_path, settings=settings).table(name)
    assert set(table) == {str(number) for number in range(1, 501)}
    assert wait_until(lambda: max(fetched, default=0), "statistics") <= 3  # and its last record
    assert len(new_app(state_dir=tmp_path).table(name)) == 500  # beside the first, in another file


@pytest.mark.parametrize("change", ["new topic", "damaged file", "long away"])
def test_a_local_copy_that_cannot_be_trusted_is_built_again(new_app, topics, tmp_path, change):
    config = {
        "cleanup_policy": "compact",
        "delete_retention_ms": "1" if "away" in change else "9" * 8,
    }
    name = topics.create(**config)
    with new_app(state_dir=tmp_path) as app:
        app.table(name)["old"] = 1
    [file] = tmp_path.glob("*/*.db")
    expected = {"old": 1, "new": 2}
    if change == "new topic":
        topics.delete(name)
        topics.create(name=name, **config)
        del expected["old"]
    elif change == "damaged file":
        file.write_bytes(b"not a database" * 100)
    else:  # the deletion has come and gone, and compaction has left no trace of the key
        topics.send(name, [None], key="old")
        erase_first_two(topics, name)
        del expected["old"]
    topics.send(name, [2], key="new")
    assert dict(new_app(state_dir=tmp_path).table(name)) == expected


@pytest.mark.millweir_only
def test_a_local_copy_that_is_ahead_of_a_restored_topic_is_built_again(tmp_path):
    def write(broker, state, *keys):
        with App(broker.bootstrap_servers, state_dir=tmp_path / state) as app:
            table = app.table("stock")
            table.update(dict.fromkeys(keys, 1))
            return set(table)

    with millweir.Broker(data_dir=tmp_path / "data") as broker:
        write(broker, "state", "kept")
        broker.nodes[0].stop()
        shutil.copytree(tmp_path / "data", tmp_path / "backup")
        broker.nodes[0].restart()
        write(broker, "state", "lost")
    with millweir.Broker(data_dir=tmp_path / "backup") as broker:
        broker.nodes[0].stop()
        broker.nodes[0].restart()  # into an epoch that the copy has not seen, as after a restore
        write(broker, "another", "a", "b")
        assert write(broker, "state") == {"kept", "a", "b"}


def test_a_running_copy_that_missed_a_deletion_is_built_again(new_app, topics, cut_off):
    name = topics.create(cleanup_policy="compact")
    table = new_app().table(name)
    table["old"] = 1
    watcher = table.watch(60)
    assert next(watcher) == ("old", 1)
    with cut_off(table):
        topics.send(name, [None], key="old")
        erase_first_two(topics, name)
        topics.send(name, [2], key="new")
    table.sync()
    assert dict(table) == {"new": 2}
    assert dict([next(watcher), next(watcher)]) == {"old": None, "new": 2}


def erase_first_two(topics, name):
    def set_policy(policy):
        entry = ConfigEntry("cleanup.policy", policy, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", name, incremental_configs=[entry])
        topics.admin.incremental_alter_configs([resource])[resource].result(60)

    set_policy("delete")
    topics.delete_before(name, 0, 2)
    set_policy("compact")


def test_mistakes_with_a_table_are_named(app, topics):
    with pytest.raises(MillweirError, match=r"cleanup\.policy=delete, so it would forget"):
        len(app.table(topics.create()))
    name = topics.create(cleanup_policy="compact")
    topics.send(name, [b"{"], key="bad")
    table = app.table(name, Limit)
    for wrong, complaint in [(None, "cannot hold None"), ({"most": "x"}, r"\$\.most")]:
        with pytest.raises(MillweirError, match=complaint):
            table["a"] = wrong
    with pytest.raises(MillweirError, match="the key 'bad'"):
        table["bad"]
    del table["bad"]
    assert not table
    source = topics.create(2)
    with pytest.raises(MillweirError, match="exactly-once"):
        app.worker(source, group=name, tables=[table])
    app.worker(source, group=name, tables=[table], guarantee="exactly-once")(lambda message: None)
    with pytest.raises(MillweirError, match="partitions=2"):
        app.start()


def test_a_handler_changes_only_its_own_key_and_only_if_it_returns(app, topics):
    name = topics.create(2)
    totals = app.table(f"{name}.totals", int)
    for amount, key in [(1, "a"), (-1, "a"), (2, "a"), (5, "b"), (0, "b"), (99, "a"), (1, None)]:
        app.publish(name, amount, key=key, partition=1)
    options = {"guarantee": "exactly-once", "retry": Retry(attempts=1), "tables": [totals]}

    @app.worker(name, group=name, dead_letters=f"dlq.{name}", **options)
    def add(message: Message[int]):
        key = "other" if message.value == 99 else message.key
        totals[key] = totals.get(key, 0) + message.value
        if message.value == 0:
            del totals[key]
        if message.value < 0:
            raise ValueError("negative")

    app.start()
    wait_until(lambda: topics.committed(name, name)[1] == 7, "all to be committed")
    totals.sync()
    assert dict(totals) == {"a": 3}
    causes = [dict(m.headers())["__dlq.errors.message"] for m in topics.read(f"dlq.{name}")]
    assert len(causes) == 3 and b"its message's key" in causes[1] and b"no key" in causes[2]


def await_lines(process, count):
    for _ in range(count):
        assert process.stdout.readline()


def assert_counted_once(app, topics, name, target, total):
    def done():
        return sum(max(offset, 0) for offset in topics.committed(name, name)) == total

    wait_until(done, "all to be committed", 120)
    counts = defaultdict(list)
    for message in topics.read(target):
        counts[message.key().decode()].append(json.loads(message.value()))
    assert counts == {str(key): list(range(1, total // 10 + 1)) for key in range(10)}
    assert dict(app.table(f"{name}.totals")) == dict.fromkeys(counts, total // 10)


def test_state_survives_kills_and_rebalances(app, spawn, topics):
    name, target = topics.create(4), topics.create()
    sent = 0

    def feed():
        nonlocal sent
        topics.send(name, range(sent, sent + 500), key=lambda number: str(number % 10))
        sent += 500

    for _ in range(2):
        feed()
        worker = spawn("count", name, target, "a")
        await_lines(worker, 150)
        worker.kill()
    feed()  # in case the last one had finished before it was killed
    first = spawn("count", name, target, "a")
    await_lines(first, 1)
    second = spawn("count", name, target, "-")
    wait_until(lambda: len(members(topics, name)) == 2, "a rebalance")
    feed()
    await_lines(second, 20)
    second.terminate()
    feed()
    assert_counted_once(app, topics, name, target, sent)


def test_a_frozen_worker_that_wakes_after_its_replacement_changes_nothing(app, spawn, topics):
    name, target = topics.create(2), topics.create()
    topics.send(name, range(1000), key=lambda number: str(number % 10))
    zombie = spawn("count", name, target, "-")
    await_lines(zombie, 100)
    zombie.send_signal(signal.SIGSTOP)
    topics.send(name, range(100), key=lambda number: str(number % 10))  # however far it had got
    successor = spawn("count", name, target, "-")
    await_lines(successor, 100)
    zombie.send_signal(signal.SIGCONT)
    wait_until(lambda: len(members(topics, name)) == 2, "the zombie to join again")
    topics.send(name, range(100), key=lambda number: str(number % 10))
    assert_counted_once(app, topics, name, target, 1200)
    assert zombie.poll() is None


def members(topics, group):
    described = topics.admin.describe_consumer_groups([group])[group].result(60)
    return [member for member in described.members if member.assignment.topic_partitions]
