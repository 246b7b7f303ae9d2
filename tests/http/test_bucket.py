"""What an operator sees of the bucket: metrics, alerts, `doctor`, `describe` and the console."""

from contextlib import closing
from types import SimpleNamespace

from msgspec.structs import replace

from millweir.client import records
from millweir.history.owner import OWNER_KEY, decode_owner, encode_owner
from millweir.http.alerts import bucket
from millweir.http.vitals import BucketHealth, node_reports
from millweir.records.build import Record
from millweir.server.node.monitoring.reports import ReadNode
from tests.cli.conftest import cli_for  # noqa: F401
from tests.cli.test_doctor import examine
from tests.http.alerts.test_webhook import receiver  # noqa: F401
from tests.support.http import Http
from tests.support.s3 import DENY
from tests.support.security import PASSWORD, SASL, Secured, acl, cluster_of
from tests.support.waiting import wait_until
from tests.support.wire import WireTopic, batch_of

PROMPT = {"remote.storage.max.lag.ms": 1000, "log.retention.check.interval.ms": 100}
TIERED = {"remote.storage.enable": "true", "local.retention.ms": "1"}


def test_an_outage_its_end_and_a_fence_show_everywhere(start_broker, s3, receiver, cli_for):  # noqa: F811
    broker = start_broker(settings={"remote.storage.url": s3.url} | PROMPT | receiver.settings)
    cli, batch = cli_for(broker.bootstrap_servers), batch_of(b"x" * 5000)

    def described():
        return cli.one("topic", "describe", "t")["partitions"][0]

    def await_event(status):
        wait_until(lambda: receiver.events and receiver.events[-1]["bucket"] == status, status)
        return receiver.events[-1]

    with (
        closing(WireTopic(broker.bootstrap_servers, "t", 1, TIERED)) as topic,
        Http(broker.console_url) as http,
    ):
        topic.produce(batch)
        wait_until(lambda: described()["local_start_offset"] == 1, "local retention")
        sizes = {"start_offset": 0, "bytes": 0, "bucket_end_offset": 1}
        assert described().items() >= (sizes | {"bucket_bytes": len(batch)}).items()
        assert "ON DISK  IN BUCKET" in cli.text("topic", "describe", "t")
        page = http.view("topic", name="t")
        assert (page["size"], page["bucket_size"]) == (0, len(batch))
        assert page["partitions"][0]["bucket"]["local_start"] == 1

        wait_until(lambda: topic.fetch().records, "a read from the bucket")
        topic.fetch()
        metrics = http.scrape()
        assert metrics("millweir_bucket_size_bytes", topic="t") == len(batch)
        assert metrics("millweir_bucket_served_bytes_total") == 2 * len(batch)
        assert metrics("millweir_bucket_downloaded_bytes_total") == len(batch)
        assert metrics("millweir_bucket_cache_misses_total") == 1
        assert metrics("millweir_bucket_cache_bytes") >= len(batch)
        assert metrics("millweir_bucket_failed_requests_total") == 0

        with s3.faulty(DENY):
            topic.produce(batch)
            wait_until(lambda: http.scrape()("millweir_bucket_lag_seconds") > 2, "the lag")
            assert await_event("behind")["nodes"] == [1]
            metrics = http.scrape()
            assert metrics("millweir_bucket_status", status="behind") == 1
            assert metrics("millweir_bucket_lag_bytes", topic="t") == len(batch)
            assert metrics("millweir_backup_age_seconds") > 2
            assert metrics("millweir_bucket_failed_requests_total") > 0
            status, found = examine(cli)
            assert (status, found["bucket"][0]) == (1, "failed")
            assert s3.url in found["bucket"][1]
        assert await_event("ok")["error"] is None
        wait_until(lambda: examine(cli)[1]["bucket"][0] == "ok", "a clean bill")
        assert http.scrape()("millweir_bucket_lag_bytes", topic="t") == 0

        owner = decode_owner(s3.bucket().get(OWNER_KEY).data)
        s3.bucket().put(OWNER_KEY, encode_owner(replace(owner, generation=1)))
        assert "restored cluster" in await_event("fenced")["text"]
        assert http.scrape()("millweir_bucket_status", status="fenced") == 1
        assert "move the clients" in examine(cli)[1]["bucket"][1]
    statuses = ["ok", *(each["bucket"] for each in receiver.events)]
    assert [each["previous_bucket"] for each in receiver.events] == statuses[:-1]


def test_a_hidden_topic_counts_for_the_status_and_is_never_named(start_broker, s3):
    broker = start_broker(settings=SASL | PROMPT | {"remote.storage.url": s3.url})
    secured = Secured(broker.client_settings, broker=broker)
    secured.add_users("ann")
    secured.grant(
        acl("ann", "describe", "cluster"),
        acl("ann", "describe", "topic", "open"),
    )
    broker.create_topic("open")
    broker.create_topic("payroll")
    with (
        cluster_of(secured.admin) as admin,
        cluster_of(secured.settings("ann")) as ann,
        Http(broker.console_url, auth=("ann", PASSWORD)) as http,
        s3.faulty(lambda request: DENY if request.target.endswith(".piece") else None),
    ):
        records.write(admin, "payroll", 0, [Record(None, b"x")])

        def report(cluster):
            return node_reports(cluster, ReadNode(sizes_of="payroll"))[1]

        wait_until(lambda: report(ann).bucket.status == "behind", "the lag")
        assert "payroll-0" in report(admin).bucket.error
        assert "may not describe" in (seen := report(ann)).bucket.error
        assert "payroll" not in repr(seen) + (metrics := http.scrape()).text
        assert not seen.bucket.partitions
        assert metrics("millweir_bucket_lag_bytes", topic="open") == 0
        assert metrics("millweir_bucket_status", status="behind") == 1


def test_a_failure_is_news_only_once_it_has_lasted_and_clears_no_alert(monkeypatch):
    alert = bucket.BucketAlert(None)
    monkeypatch.setattr(bucket, "node_reports", lambda *_: {1: None})

    def news(now_s, status, posted):
        health = BucketHealth(status, [1], 0, 0, 0, None, max_lag_s=60)
        monkeypatch.setattr(bucket, "bucket_health", lambda _: health)
        monkeypatch.setattr(bucket, "time", SimpleNamespace(monotonic=lambda: now_s))
        return (alert.event(posted) or {}).get("bucket")

    assert [news(1, "failing", "ok"), news(50, "ok", "ok"), news(70, "failing", "ok")] == [None] * 3
    assert news(130, "failing", "ok") == "failing"
    assert news(140, "behind", "failing") == "behind"
    assert news(150, "failing", "behind") is None
    assert news(160, "ok", "behind") == "ok"
