"""The control commands work with the rights that the docs name."""

import time

import pytest

import millweir
from millweir.client.errors import Refused
from millweir.connectors import control, ledger, orders, status
from millweir.connectors.connector import identity_of
from millweir.connectors.orders import Wanted
from millweir.connectors.postgres import requests
from millweir.connectors.postgres.source import PostgresSource
from millweir.connectors.status import State, Status
from tests.support.security import SASL, Secured, acl, cluster_of

SOURCE = PostgresSource("postgresql://127.0.0.1/unused", ["t"])


def test_an_operator_needs_to_read_and_write_the_ledger(monkeypatch):
    monkeypatch.setattr(control, "_ANSWER_S", 0)
    with millweir.Broker(settings=SASL) as broker:
        secured = Secured(broker.client_settings, broker=broker)
        secured.add_users("operator", "visitor")
        secured.grant(
            *(acl("operator", may, "topic", ledger.TOPIC) for may in ("read", "write")),
            acl("operator", "write", "transactional_id", identity_of("shop")),
            acl("visitor", "read", "topic", ledger.TOPIC),
        )
        with (
            cluster_of(secured.admin) as admin,
            cluster_of(secured.settings("operator")) as operator,
            cluster_of(secured.settings("visitor")) as visitor,
        ):
            ledger.ensure(admin)
            facts = "following", 0, 0, "host", time.time(), SOURCE.topics("shop")
            running = Status(status.SLOT_OWNER, State.RUNNING, *facts, order="")
            ledger.write(admin, {"status/shop": running, "position/shop/part": ledger.Entry()})

            def steer(cluster=operator, name="shop"):
                return control.Control(cluster, name, SOURCE)

            with pytest.raises(Refused, match=ledger.TOPIC):
                steer(visitor).pause()
            assert steer(name="new").pause()
            assert not steer().pause()  # its runner has not answered
            assert status.read_as_visitor(admin)["shop"].state is State.RUNNING
            steer().resume()
            steer().resnapshot(["t"])
            assert [each.tables for each in requests.waiting(admin, "shop").values()] == [["t"]]
            assert steer().remove(keep_slot=True) == ["its position"]
            assert orders.current(admin, "shop").wanted is Wanted.REMOVED
