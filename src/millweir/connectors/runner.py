"""Runs connectors, each on a thread, restarts them with back-off, and publishes their status."""

from __future__ import annotations

import logging
import socket
import threading
import time
from collections.abc import Mapping
from pathlib import Path

import msgspec
from confluent_kafka import KafkaException, Producer

from millweir.backoff import delay_after
from millweir.client.librdkafka import CommandClient, cluster_of, describe
from millweir.client.registry import is_registry_setting
from millweir.connectors import ledger
from millweir.connectors.config import kind_of
from millweir.connectors.connector import Connector, Context
from millweir.connectors.status import HEARTBEAT_S, PREFIX, State, Status
from millweir.failure import MillweirError

_log = logging.getLogger(__name__)

_FIRST_DELAY_S = 0.5
_MAX_DELAY_S = 60.0
_STATUS_INTERVAL_S = 0.25
_MAX_DETAIL = 2000


class _Supervised(threading.Thread):
    def __init__(self, connector: Connector, context: Context) -> None:
        super().__init__(name=context.name, daemon=True)
        self._connector = connector
        self._context = context
        self._restarts = 0
        self._problem: str | None = None

    def run(self) -> None:
        context = self._context
        failures = 0
        while not context.stopping.is_set():
            since = time.monotonic()
            try:
                self._connector.run(context)
            except Exception as error:
                self._problem = " ".join(describe(error).split()) or type(error).__name__
                context.detail = None
                self._restarts += 1
                failures = 1 if time.monotonic() - since > _MAX_DELAY_S else failures + 1
                delay_s = delay_after(failures, _FIRST_DELAY_S, _MAX_DELAY_S)
                is_foreseen = isinstance(error, MillweirError | KafkaException | OSError)
                message = "%s failed, and starts again in %g s: %s"
                _log.error(message, self.name, delay_s, self._problem, exc_info=not is_foreseen)
                context.stopping.wait(delay_s)

    def status(self) -> Status:
        detail = self._context.detail
        if not self.is_alive():
            state = State.STOPPED
        elif detail is not None:
            state = State.RUNNING
        else:
            state = State.STARTING if self._problem is None else State.RESTARTING
        return Status(
            kind=kind_of(self._connector),
            state=state,
            detail=(detail or self._problem or "")[:_MAX_DETAIL],
            records=self._context.records,
            dead_letters=self._context.dead_letters,
            restarts=self._restarts,
            host=socket.gethostname(),
            topics=self._context.topics or self._connector.topics(self.name),
        )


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
    producer = CommandClient(Producer, bootstrap, client).client
    threads = [
        _Supervised(connector, Context(name, bootstrap, client, directory, stopping, registry))
        for name, connector in connectors.items()
    ]
    for thread in threads:
        thread.start()
    published: dict[str, tuple[Status, float]] = {}
    while True:
        is_last = not any(thread.is_alive() for thread in threads)
        for thread in threads:
            status, now = thread.status(), time.monotonic()
            last, since = published.get(thread.name, (None, 0.0))
            # While the broker is away, one status for each waits in the queue, and no more.
            is_due = (status != last or now - since > HEARTBEAT_S) and len(producer) < len(threads)
            if is_due or is_last:
                _publish(producer, thread.name, status, last)
                published[thread.name] = status, now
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
