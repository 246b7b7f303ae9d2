"""The faults that a real cluster can't be made to have at the right moment."""

import pytest
from msgspec.structs import replace

from millweir.client.cluster import Cluster
from millweir.client.errors import Refused, Unreachable
from millweir.client.registry.own import schemas_topic_at
from millweir.http.registry.access import Access
from millweir.http.registry.api import answer
from millweir.http.registry.store import Store
from millweir.server.node.registry.messages import Question
from tests.support.registry import OPTIONAL, Rest, record


def ask(store, method, path):
    return answer(store, Access(None), Question(method, path.encode(), b"", False))


@pytest.mark.parametrize("arrives", [True, False])
def test_a_write_whose_answer_is_lost_is_made_once(site, rest, subject, arrives):
    class Interrupted(Store):
        is_due = True

        def _append(self, change):
            if arrives or not self.is_due:
                super()._append(change)
            if self.is_due:
                self.is_due = False
                rest.register(f"{subject}.meanwhile", record())
                raise Unreachable("the leader died")

    for field in "abc":
        rest.register(subject, record(**{field: OPTIONAL}))
    with Cluster(site.bootstrap_servers) as cluster:
        deleted = ask(Interrupted(cluster), "DELETE", f"/subjects/{subject}/versions/latest")
    assert (deleted.status, deleted.body) == (200, b"3")
    assert rest.read(f"subjects/{subject}/versions") == [1, 2]


def test_a_leader_that_was_replaced_never_says_that_a_schema_is_missing(start_broker, monkeypatch):
    def with_a_later_leader(cluster, node_id):
        topic = schemas_topic_at(cluster, node_id)
        epoch = topic.partitions[0].leader_epoch + 1
        return replace(topic, partitions=[replace(topic.partitions[0], leader_epoch=epoch)])

    broker = start_broker(2)
    with Rest(broker.schema_registry_url) as rest:
        id = rest.register("a", record())
    with Cluster(broker.bootstrap_servers, timeout_s=30) as cluster:
        store = Store(cluster)
        assert ask(store, "GET", f"/schemas/ids/{id + 1}").status == 404
        monkeypatch.setattr("millweir.http.registry.store.schemas_topic_at", with_a_later_leader)
        cluster._timeout_s = 0.05
        with pytest.raises(Refused):
            store.read()
        assert ask(store, "GET", f"/schemas/ids/{id + 1}").status == 503
        assert ask(store, "GET", f"/schemas/ids/{id}").status == 200
