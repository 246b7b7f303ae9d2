"""A slot that grows raises an alert everywhere, though its source does not run."""

import json

import msgspec

from millweir.cli.admin import doctor
from millweir.client.cluster import Cluster
from millweir.connectors import ledger
from tests.cli.conftest import Cli
from tests.http.alerts.test_webhook import receiver  # noqa: F401
from tests.support.http import Http
from tests.support.waiting import wait_until

LIMIT = 2_000_000
WRITE_LOG = "SELECT pg_logical_emit_message(true, 'test', repeat('x', %s))"


def test_a_paused_and_then_a_stopped_source_alert(shop, start_broker, receiver, capsys):  # noqa: F811
    shop.broker = start_broker(1, receiver.settings)
    shop.cli = Cli(shop.broker.bootstrap_servers, capsys)
    shop.database.execute("CREATE TABLE orders (id int PRIMARY KEY)")
    shop.source("orders", slot_warning_bytes=LIMIT)

    def heard(count):
        wait_until(lambda: len(receiver.events) >= count, "the webhook")
        return [(each["connector"], each["state"], each["slot"]) for each in receiver.events]

    def finding():
        with Cluster(shop.broker.bootstrap_servers) as cluster:
            return {each.check: each for each in doctor.examine_cluster(cluster)}["connectors"]

    shop.start()
    shop.until("running", "following")
    shop.until_alert("ok")
    assert finding().status == "ok"
    shop.do("pause", shop.name)
    shop.stop()

    with Cluster(shop.broker.bootstrap_servers) as cluster:
        reading = shop.status().slot
        old = msgspec.structs.replace(reading, measured=reading.measured - 301)
        ledger.write(cluster, {f"slot/{shop.name}": old})
    assert heard(1) == [(shop.name, "paused", "unwatched")]
    assert "no runner measures it" in finding().detail
    shop.database.execute(WRITE_LOG, [LIMIT])
    [row] = map(json.loads, shop.do("list", shop.file, "-o", "json").splitlines())
    assert row["slot"] == "high"

    shop.start()
    assert heard(2)[1:] == [(shop.name, "paused", "high")]
    row = shop.cli.one("connector", "list")
    [(held,)] = shop.database.execute(
        "SELECT pg_current_wal_lsn() - restart_lsn FROM pg_replication_slots"
        " WHERE database = current_database()"
    )
    assert LIMIT <= row["lag_bytes"] <= row["slot_bytes"] <= held
    assert "high" in shop.do("list").split()
    assert finding().status == "failed"
    with Http(shop.broker.console_url) as http:
        metrics = http.scrape()
    assert metrics("millweir_connector_slot_alert", connector=shop.name, slot="high") == 1
    assert metrics("millweir_connector_state", connector=shop.name, state="paused") == 1
    assert metrics("millweir_connector_slot_bytes", connector=shop.name) >= LIMIT

    shop.do("resume", shop.name)
    wait_until(lambda: shop.status().slot.lag_bytes < LIMIT / 2, "the source to catch up")
    shop.do("remove", shop.file, shop.name, "--yes")
    wait_until(lambda: receiver.events[-1]["slot"] == "ok", "the all-clear")


def test_a_failing_source_alerts_before_postgresql_gives_its_slot_up(shop):
    database = shop.database
    database.execute("CREATE TABLE orders (id int PRIMARY KEY)")
    shop.source("orders")
    shop.start()
    shop.until("running", "following")
    database.execute("DROP TABLE orders")
    shop.until("restarting")
    database.execute("ALTER SYSTEM SET max_slot_wal_keep_size = '16MB'")
    try:
        database.execute("SELECT pg_reload_conf()")
        wait_until(lambda: shop.status().slot.spare_bytes, "the limit")
        database.execute(WRITE_LOG, [shop.status().slot.spare_bytes - 1_000_000])
        shop.until_alert("high")
    finally:
        database.execute("ALTER SYSTEM RESET max_slot_wal_keep_size")
        database.execute("SELECT pg_reload_conf()")
