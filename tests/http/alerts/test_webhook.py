"""The webhook: one call for each change, whichever node fails in between."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from millweir.client import records
from millweir.client.admin import topics
from millweir.client.admin.configs import alter_configs, read_configs
from millweir.client.cluster import Cluster
from millweir.http.alerts.webhook import TOPIC
from millweir.http.vitals import group_lags
from millweir.protocol.configs import Resource
from millweir.records.build import Record
from tests.support.lag import commit
from tests.support.programs import millweir
from tests.support.waiting import wait_until

SECRET = "T0ken-s3cret"


class Receiver(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.events = []
        self.refusals_left = 0
        self.settings = {
            "lag.webhook.url": f"http://127.0.0.1:{self.server_port}/hooks/{SECRET}",
            "lag.check.interval.ms": 200,
            "lag.window.ms": 1000,
            "offsets.topic.num.partitions": 3,
        }

    def story(self, group):
        return [(e["previous_status"], e["status"]) for e in self.events if e["group"] == group]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.refusals_left -= 1
        if self.server.refusals_left < 0:
            self.server.events.append(event)
        self.send_response(204 if self.server.refusals_left < 0 else 503)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def fall_behind(broker, cluster, *groups):
    broker.create_topic("t")
    records.write(cluster, "t", 0, [Record(None, b"x")] * 5)
    for group in groups:
        commit(cluster, group, 2)


def test_a_cluster_calls_once_for_each_change_across_the_loss_of_its_controller(
    start_broker, receiver
):
    broker, groups = start_broker(3, receiver.settings), ["a", "b", "c"]
    with Cluster(broker.bootstrap_servers) as cluster:
        fall_behind(broker, cluster, *groups)
        wait_until(lambda: all(map(receiver.story, groups)), "a call for each group")
        wait_until(lambda: not cluster.metadata([TOPIC]).topics[0].error_code, "the record of them")
        wait_until(lambda: len(records.latest_by_key(cluster, TOPIC)) == 3, "the record of them")
        broker.nodes[cluster.metadata([]).controller_id - 1].kill()

        def judged_again():
            lags = group_lags(cluster).values()
            return [(lag.status, lag.settled) for lag in lags] == [("stopped", True)] * 3

        wait_until(judged_again, "the verdicts of the new coordinators")
        for group in groups:
            commit(cluster, group, 5)
        wait_until(lambda: all(len(receiver.story(g)) > 1 for g in groups), "the recoveries")
    for group in groups:
        assert receiver.story(group) == [("ok", "stopped"), ("stopped", "ok")]


def test_a_refused_call_is_made_again_and_the_address_stays_out_of_the_log(start_broker, receiver):
    receiver.refusals_left = 2
    broker = start_broker(1, receiver.settings)
    with Cluster(broker.bootstrap_servers) as cluster:
        fall_behind(broker, cluster, "<!channel>")
        [event] = wait_until(lambda: receiver.events, "the call")
        assert event["cluster"] == cluster.metadata([]).cluster_id
    assert (event["group"], event["lag"], event["topics"]) == ("<!channel>", 3, ["t"])
    assert event["text"].startswith("Group ??channel? is stopped: 3 records")
    log = broker.nodes[0].log_file.read_text()
    assert "the webhook answered 503" in log
    assert SECRET not in log


def test_the_topic_of_alerts_is_put_right_at_a_start_and_before_a_write(start_broker, receiver):
    broker = start_broker(1, receiver.settings)
    with Cluster(broker.bootstrap_servers) as cluster:

        def is_compacted():
            return read_configs(cluster, Resource.TOPIC, TOPIC).get("cleanup.policy") == "compact"

        topics.create(cluster, TOPIC, 1, 1, {})
        fall_behind(broker, cluster, "g")
        wait_until(lambda: records.latest_by_key(cluster, TOPIC), "the record of the call")
        assert is_compacted()
        alter_configs(cluster, Resource.TOPIC, TOPIC, {"cleanup.policy": "delete"}, [])
        wait_until(lambda: not is_compacted(), "the change")
        broker.nodes[0].restart()
        wait_until(is_compacted, "the correction")
    assert receiver.story("g") == [("ok", "stopped")]


def test_an_address_that_is_not_http_is_refused_without_being_shown(tmp_path):
    flags = ["--data-dir", tmp_path, "--listen=127.0.0.1:0", f"--set=lag.webhook.url=ftp:{SECRET}"]
    said = millweir("serve", *flags, check=False).stderr
    assert "must be an http:// or https:// address" in said
    assert SECRET not in said
