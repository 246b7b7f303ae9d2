"""`millweir connector pause`, `resume`, `resnapshot` and `remove`."""

import signal

import msgspec
import pytest

from millweir.client.admin import groups
from millweir.client.cluster import Cluster
from millweir.connectors import control, ledger, supervisor
from millweir.connectors.status import State
from millweir.failure import MillweirError
from tests.support.waiting import wait_until


@pytest.fixture
def orders(shop):
    shop.database.execute(
        "CREATE TABLE orders (id int PRIMARY KEY); INSERT INTO orders VALUES (1);"
        "CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)"
    )
    shop.source("orders", "items")
    return shop


def following(shop):
    shop.start()
    shop.until("running", "following")
    return shop


def keys_of(shop, name):
    with Cluster(shop.broker.bootstrap_servers) as cluster:
        return sorted(key for key in ledger.Tail(cluster).poll() if key.split("/")[1] == name)


def test_a_pause_outlasts_the_runner_and_loses_nothing(orders):
    shop = following(orders)
    assert "keeps all its log" in shop.do("pause", shop.name)
    assert shop.status().state == "paused"
    shop.database.execute("INSERT INTO orders VALUES (2)")
    shop.stop()
    stopped = shop.status().updated
    shop.start()
    wait_until(lambda: shop.status().updated > stopped, "the new runner")
    shop.until("paused")
    wait_until(lambda: shop.status().slot.lag_seconds > 1, "time to pass")
    assert shop.ops("orders", 1) == "r"
    shop.do("resume", shop.file, shop.name)
    assert shop.ops("orders", 2) == "rc"


def test_a_connector_can_be_paused_before_its_first_run(orders):
    orders.do("pause", orders.file, orders.name)
    assert orders.status().state == "paused"
    orders.start()
    wait_until(lambda: orders.status().order, "the runner to hear")
    assert orders.slot_and_publication() == (0, 0)


def test_resnapshot_takes_some_tables_or_all_and_gets_past_a_lost_slot(orders, monkeypatch):
    monkeypatch.setattr(supervisor, "_FIRST_DELAY_S", 600)
    monkeypatch.setattr(supervisor, "_MAX_DELAY_S", 600)
    shop = following(orders)
    assert "has no table nope" in shop.refusal("resnapshot", shop.file, shop.name, "nope")
    assert "name the file too" in shop.refusal("resnapshot", shop.name, "items")
    shop.do("resnapshot", shop.file, shop.name, "public.items")
    assert (shop.ops("items", 3), shop.ops("orders", 1)) == ("rtr", "r")
    shop.do("pause", shop.name)
    drop = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE NOT active"
    drop += " AND database = current_database()"
    wait_until(lambda: shop.database.execute(drop), "the slot to be free")
    shop.do("resume", shop.name)
    shop.until("restarting", "connector resnapshot")
    shop.until_alert("lost")
    shop.do("resnapshot", shop.name)
    assert shop.ops("orders", 3) == "rtr"
    shop.until_alert("ok")


def test_remove_stops_a_running_source_and_a_later_one_makes_no_slot(orders):
    shop = following(orders)
    assert "pass --yes" in shop.refusal("remove", shop.file, shop.name)
    assert "name the file too" in shop.refusal("remove", shop.name, "--yes")
    assert shop.slot_and_publication() == (1, 1)
    said = shop.do("remove", shop.file, shop.name, "--yes")
    assert "Dropped the replication slot" in said
    assert f"Left the topic {shop.name}.public.orders" in said
    assert (shop.slot_and_publication(), shop.status()) == ((0, 0), None)
    wait_until(lambda: keys_of(shop, shop.name) == [f"order/{shop.name}"], "only the order to stay")
    shop.stop()
    assert "Dropped nothing more" in shop.do("remove", shop.file, shop.name, "--yes")
    assert "was removed" in shop.refusal("pause", shop.name)
    handlers = {each: signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)}
    assert "was removed" in shop.refusal("run", shop.file)
    for each in handlers.items():
        signal.signal(*each)
    assert shop.slot_and_publication() == (0, 0)

    assert "start anew" in shop.refusal("resume", shop.name)
    shop.do("resume", shop.name, "--yes")
    shop.start()
    assert shop.ops("orders", 3) == "rtr"


def test_a_removal_that_was_cut_short_shows_and_can_be_repeated(orders, monkeypatch):
    shop = following(orders)

    def die(*_):
        raise MillweirError("killed")

    with monkeypatch.context() as patch:
        patch.setattr(groups, "list_groups", die)
        assert "killed" in shop.refusal("remove", shop.file, shop.name, "--yes")
    assert shop.status().state == "removing"
    assert "cut short" in shop.refusal("resume", shop.name, "--yes")
    assert "its position" in shop.do("remove", shop.file, shop.name, "--yes")
    assert (shop.slot_and_publication(), shop.status()) == ((0, 0), None)


def test_remove_leaves_alone_a_database_that_the_source_has_not_followed(orders):
    shop = following(orders)
    shop.stop()
    other = shop.database.server.new_database()
    shop.file.write_text(shop.file.read_text().replace(shop.database.url, other.url))
    assert "another database" in shop.refusal("remove", shop.file, shop.name, "--yes")
    assert shop.status().state == "stopped"
    said = shop.do("remove", shop.name, "--yes", "--keep-slot")
    assert "the replication slot and the publication" in said.partition("Left")[2]
    assert shop.slot_and_publication() == (1, 1)


def test_a_removed_sink_loses_its_group_and_doubles_no_row_when_it_starts_anew(shop, topics):
    topic = topics.create()
    topics.send(topic, [{"n": 1}])
    sink = shop.sink("postgres", topic)
    shop.start()
    wait_until(lambda: (found := shop.status(sink)) and found.records, "the first row")
    assert "only a postgres source" in shop.refusal("resnapshot", sink)
    assert f"Dropped the group millweir-connector-{sink}" in shop.do("remove", sink, "--yes")
    with Cluster(shop.broker.bootstrap_servers) as cluster:
        assert f"millweir-connector-{sink}" not in groups.list_groups(cluster)
    topics.send(topic, [{"n": 2}])
    shop.do("resume", sink, "--yes")
    rows = "SELECT n FROM copy ORDER BY n"
    wait_until(lambda: (2,) in shop.database.execute(rows), "the second row")
    assert shop.database.execute(rows) == [(1,), (2,)]


def test_a_runner_that_slept_through_the_removal_sends_nothing_more(runner, shop, monkeypatch):
    monkeypatch.setattr(control, "_ANSWER_S", 0.5)
    folder = shop.directory / "in"
    folder.mkdir()
    (folder / "a.jsonl").write_text('{"n": 1}\n')
    runner.configure("sources", type="directory", path="in", topic=runner.name, settle_seconds=0)
    shop.broker.create_topic(runner.name)
    runner.start()
    runner.records(runner.name, 1)
    runner.status_when("running")
    runner.process.send_signal(signal.SIGSTOP)
    (folder / "b.jsonl").write_text('{"n": 2}\n')
    shop.do("remove", runner.name, "--yes")
    runner.process.send_signal(signal.SIGCONT)
    runner.stop()
    assert len(shop.broker.records(runner.name)) == 1
    assert shop.status(runner.name) is None
    assert not [key for key in keys_of(shop, runner.name) if key.startswith("position/")]


def test_an_unknown_name_and_a_runner_that_takes_no_orders_are_refused(orders):
    shop = orders
    for verb in (["pause"], ["resume", shop.file], ["remove", "--yes", shop.file]):
        assert "has run against this cluster" in shop.refusal(*verb, shop.name)
    assert "has no connector x" in shop.refusal("pause", shop.file, "x")
    shop.do("pause", shop.file, shop.name)
    old = msgspec.structs.replace(shop.status(), state=State.RUNNING)
    with Cluster(shop.broker.bootstrap_servers) as cluster:
        ledger.write(cluster, {f"status/{shop.name}": old})
    assert "earlier release" in shop.refusal("remove", shop.file, shop.name, "--yes")


def test_a_source_leaves_the_slot_of_one_with_a_like_name_alone(shop):
    shop.database.execute("CREATE TABLE orders (id int PRIMARY KEY)")
    keys = {"type": "postgres", "url": shop.database.url, "tables": ["orders"]}
    first = shop.add("sources", f"{shop.name}-a", **keys)
    shop.start()
    shop.until("running", "following", first)
    shop.stop()
    shop.file.write_text("")
    second = shop.add("sources", f"{shop.name}_a", **keys)
    shop.start()
    shop.until("restarting", f"is that of the source {first}", second)
    assert f"the source {first}'s" in shop.refusal("remove", shop.file, second, "--yes")
    assert shop.slot_and_publication() == (1, 1)
