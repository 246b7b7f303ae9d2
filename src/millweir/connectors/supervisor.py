"""One connector's thread: it runs it while its order says so, and restarts it with back-off."""

from __future__ import annotations

import logging
import socket
import threading
import time

from confluent_kafka import KafkaException

from millweir.backoff import delay_after
from millweir.client.librdkafka import cluster_of, describe
from millweir.connectors import ledger, orders
from millweir.connectors.config import kind_of
from millweir.connectors.connector import Connector, Context
from millweir.connectors.control import clear_away
from millweir.connectors.orders import Order, Wanted
from millweir.connectors.postgres.source import PostgresSource
from millweir.connectors.slot_watch import SlotWatch
from millweir.connectors.status import Reading, State, Status
from millweir.failure import MillweirError

_log = logging.getLogger(__name__)

_FIRST_DELAY_S = 0.5
_MAX_DELAY_S = 60.0
_POLL_S = 0.1
_MAX_DETAIL = 2000


class Supervisor(threading.Thread):
    def __init__(
        self, connector: Connector, context: Context, tail: ledger.Tail, stopping: threading.Event
    ) -> None:
        super().__init__(name=context.name, daemon=True)
        self._connector = connector
        self._context = context
        self._tail = tail
        self._stopping = stopping
        self._restarts = 0
        self._problem: str | None = None
        self._held_by: Order | None = None
        self._has_run = False
        """Since it last obeyed an order to stop."""
        self._watch = None
        if isinstance(connector, PostgresSource):
            self._watch = SlotWatch(connector, self.name, tail)

    @property
    def order(self) -> Order:
        try:
            return self._tail.get(orders.PREFIX + self.name, Order) or Order()
        except MillweirError:  # a newer release's, which `_run_once` reports
            return Order(Wanted.PAUSE)

    def obey(self) -> None:
        """Call it often, from another thread."""
        if self._stopping.is_set() or self.order.wanted is not Wanted.RUN:
            self._context.stopping.set()

    def take_reading(self) -> Reading | None:
        return self._watch.take() if self._watch else None

    def run(self) -> None:
        if self._watch:
            threading.Thread(target=self._watch.run, args=(self._stopping,), daemon=True).start()
        failures = 0
        while not self._stopping.is_set():
            since, news = time.monotonic(), self._news()
            try:
                self._run_once()
            except Exception as error:
                self._problem = " ".join(describe(error).split()) or type(error).__name__
                self._context.detail = None
                self._restarts += 1
                failures = 1 if time.monotonic() - since > _MAX_DELAY_S else failures + 1
                delay_s = delay_after(failures, _FIRST_DELAY_S, _MAX_DELAY_S)
                is_foreseen = isinstance(error, MillweirError | KafkaException | OSError)
                message = "%s failed, and starts again in %g s: %s"
                _log.error(message, self.name, delay_s, self._problem, exc_info=not is_foreseen)
                self._wait_for_news(news, delay_s)

    def status(self) -> Status:
        detail, order = self._context.detail, self.order
        if not self.is_alive() or self._held_by == order:
            state = State.STOPPED
        elif detail is not None:
            state = State.RESTARTING if self._context.is_failing else State.RUNNING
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
            order=order.id,
        )

    def _run_once(self) -> None:
        context = self._context
        self._held_by = None
        self._tail.poll()
        order = self._tail.get(orders.PREFIX + self.name, Order) or Order()
        if order.wanted is Wanted.RUN:
            context.stopping, self._has_run = threading.Event(), True
            self._connector.run(context)
            return
        if self._has_run and order.wanted is Wanted.REMOVED:
            # It was cut off when it was removed, and may have made a slot since.
            with cluster_of(context.bootstrap, context.client) as cluster:
                clear_away(cluster, self.name, None if order.keeps_slot else self._connector)
        if order.wanted is Wanted.PAUSE:
            _log.info("%s is paused, until: millweir connector resume %s", self.name, self.name)
        elif order.wanted is Wanted.REMOVED:
            _log.error("%s", orders.was_removed(self.name))
        context.detail, self._problem, self._has_run, self._held_by = None, None, False, order
        while self.order == order and not self._stopping.wait(_POLL_S):
            pass

    def _news(self) -> object:
        """What an operator has asked of it."""
        prefix = f"{ledger.RESNAPSHOT}{self.name}/"
        return self.order, {key for key in self._tail.entries if key.startswith(prefix)}

    def _wait_for_news(self, known: object, timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while self._news() == known and time.monotonic() < deadline:
            if self._stopping.wait(_POLL_S):
                return
