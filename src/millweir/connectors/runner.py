"""Runs connectors, each on a thread, as their orders say, and publishes their status."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from confluent_kafka import Producer

from millweir.client.librdkafka import CommandClient, cluster_of
from millweir.client.registry import is_registry_setting
from millweir.connectors import ledger, orders
from millweir.connectors.connector import Connector, Context
from millweir.connectors.orders import Wanted
from millweir.connectors.status import PREFIX, READINGS, State, Status
from millweir.connectors.supervisor import Supervisor
from millweir.failure import MillweirError

_log = logging.getLogger(__name__)

_STATUS_INTERVAL_S = 0.25
_ORDERS_INTERVAL_S = 0.5


def run(
    connectors: Mapping[str, Connector],
    bootstrap: str,
    client: Mapping[str, str],
    directory: Path,
    stopping: threading.Event,
) -> None:
    """Returns once `stopping` is set and every connector has stopped."""
    registry = {name: value for name, value in client.items() if is_registry_setting(name)}
    client = {name: value for name, value in client.items() if name not in registry}
    with cluster_of(bootstrap, client) as cluster:
        ledger.ensure(cluster, connectors)
        tail = ledger.Tail(cluster, ledger.is_for_operators)
        tail.poll()
        threads = [
            Supervisor(
                connector,
                Context(name, bootstrap, client, directory, registry=registry),
                tail,
                stopping,
            )
            for name, connector in connectors.items()
        ]
        if all(thread.order.is_removal for thread in threads):
            raise MillweirError(". And ".join(map(orders.was_removed, connectors)))
        producer = CommandClient(Producer, bootstrap, client).client
        threading.Thread(target=_follow, args=(tail, stopping), daemon=True).start()
        for thread in threads:
            thread.start()
        _publish_until_stopped(producer, threads)


def _follow(tail: ledger.Tail, stopping: threading.Event) -> None:
    while not stopping.wait(_ORDERS_INTERVAL_S):
        with suppress(MillweirError, OSError):  # the connectors report a broker that is away
            tail.poll()


def _publish_until_stopped(producer: Producer, threads: list[Supervisor]) -> None:
    published: dict[str, tuple[Status, float]] = {}
    while True:
        is_last = not any(thread.is_alive() for thread in threads)
        for thread in threads:
            thread.obey()
            status, now = thread.status(), time.monotonic()
            last, since = published.get(thread.name, (None, 0.0))
            if thread.order.wanted is Wanted.REMOVED:
                if published.pop(thread.name, None):  # its last may have come after the removal
                    for prefix in (PREFIX, READINGS):
                        producer.produce(ledger.TOPIC, None, prefix + thread.name, 0)
                continue
            # While the broker is away, no more than this waits in the queue.
            has_room = len(producer) < 2 * len(threads)
            if is_last or (has_room and (status != last or now - since > ledger.HEARTBEAT_S)):
                _publish(producer, thread.name, status, last)
                published[thread.name] = status, now
            if (is_last or has_room) and (reading := thread.take_reading()):
                value = msgspec.json.encode(reading)
                producer.produce(ledger.TOPIC, value, READINGS + thread.name, 0)
        if is_last:
            producer.flush(5)
            return
        producer.poll(0)
        time.sleep(_STATUS_INTERVAL_S)


def _publish(producer: Producer, name: str, status: Status, last: Status | None) -> None:
    if status.state is not State.RESTARTING and (
        last is None or (last.state, last.detail) != (status.state, status.detail)
    ):
        _log.info("%s is %s%s", name, status.state, status.detail and f": {status.detail}")
    stamped = msgspec.structs.replace(status, updated=time.time())
    producer.produce(ledger.TOPIC, msgspec.json.encode(stamped), PREFIX + name, 0)
