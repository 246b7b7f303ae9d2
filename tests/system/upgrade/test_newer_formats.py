"""What a newer release has stored is refused. The other formats are tested beside their code."""

import pytest

from millweir.apps import App, MillweirError, Step
from millweir.client.cluster import Cluster
from millweir.connectors import ledger
from millweir.http.alerts import webhook
from tests.support.spark import Topics


def test_a_sagas_newer_signal_stops_its_orchestrator(bootstrap, unique_name):
    topics = Topics(bootstrap, unique_name)
    topics.send(topics.create(name=unique_name), [{"type": "pause", "format": 2}], key="run")
    app = App(bootstrap)
    app.saga(unique_name, partitions=1).orchestrate([Step("only")])
    with pytest.raises(MillweirError, match="later release"):
        app.run()


def test_a_connectors_newer_entry_is_refused():
    with pytest.raises(MillweirError, match="newer millweir"):
        ledger.decode_all({"position/a/log": b'{"version": 2}'}, "position/", ledger.Entry)


def test_newer_alerts_are_refused(kafka_broker):
    topics = Topics(kafka_broker.bootstrap_servers, "alerts")
    topics.send(topics.create(name=webhook.TOPIC), [{"version": 2, "status": []}], key="group")
    with Cluster(topics.bootstrap) as cluster, pytest.raises(MillweirError, match="newer millweir"):
        webhook.Alerts(cluster, "").post_changes()
