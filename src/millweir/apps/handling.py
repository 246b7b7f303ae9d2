"""Handling one record: decoding, the handler's call, retries, and the dead letter.

What a handler publishes or puts in a table is only collected here. An attempt that raises leaves
nothing behind, and the worker writes the rest out together with its progress.
"""

import dataclasses
import hashlib
import random
import threading
import uuid
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import msgspec

from millweir.apps.clients import Clients, log
from millweir.apps.dead_letters import LetterTopic
from millweir.apps.message import (
    ID_HEADER,
    Abandoned,
    IncomingRecord,
    Message,
    OutgoingRecord,
    Reject,
    key_decoder,
)
from millweir.apps.schemas import worker_leaving
from millweir.backoff import delay_after
from millweir.client.errors import RETRIABLE, Refused, Unreachable
from millweir.client.registry import RegistryRefused
from millweir.failure import MillweirError
from millweir.protocol.names import DEAD_LETTER_HEADER

Guarantee: TypeAlias = Literal["at-most-once", "at-least-once", "exactly-once"]

_MAX_CAUSE = 2000


@dataclass(frozen=True, kw_only=True)
class Retry:
    """How often a handler is tried in all; None is for ever. The delay, in seconds, doubles."""

    attempts: int | None = 5
    delay: float = 0.1
    max_delay: float = 30.0

    def __post_init__(self) -> None:
        if self.attempts is not None and self.attempts < 1:
            raise MillweirError(f"attempts must be 1 or more, or None, not {self.attempts}")
        if not (self.delay >= 0 and self.max_delay >= 0):
            raise MillweirError("a retry's delay cannot be negative")


def back_off(retry: Retry, failures: int) -> float:
    delay = delay_after(failures, retry.delay, retry.max_delay)
    return delay * random.uniform(1, 1.2)  # so that what failed together does not retry together


class Effects(msgspec.Struct, array_like=True):
    """`writes` holds, for each table, the new value under the record's key."""

    records: list[OutgoingRecord] = []
    writes: dict[str, bytes | None] = {}

    def add(self, later: "Effects") -> None:
        self.records += later.records
        self.writes |= later.writes


@dataclass
class Attempt:
    """One call of a handler. `tables` gives each of the worker's tables' value under the key."""

    clients: Clients
    group: str
    message: Message[Any]
    tables: dict[str, Callable[[], bytes | None]]
    effects: Effects = field(default_factory=Effects)

    def next_id(self) -> str:
        """The same in every attempt, so that a later consumer can recognize a duplicate."""
        origin = (self.group, self.message.topic, self.message.id, len(self.effects.records))
        return hashlib.blake2b(repr(origin).encode(), digest_size=16).hexdigest()


current_attempt: ContextVar[Attempt | None] = ContextVar("attempt", default=None)


def send(clients: Clients, record: OutgoingRecord, id: str | None = None) -> None:
    """In a handler the record joins its effects. Anywhere else it is written now."""
    attempt = current_attempt.get()
    if attempt and attempt.clients is clients:
        record.headers.append((ID_HEADER, (id or attempt.next_id()).encode()))
        clients.check(record)
        attempt.effects.records.append(record)
    else:
        record.headers.append((ID_HEADER, (id or uuid.uuid4().hex).encode()))
        clients.write(record)


@dataclass(frozen=True)
class WorkerSpec:
    """All that a worker was declared with. `read` gives the messages that a record holds."""

    clients: Clients
    group: str
    topics: list[str]
    handler: Callable[[Message[Any]], object]
    read: Callable[[IncomingRecord, threading.Event], list[Message[Any]]]
    guarantee: Guarantee
    concurrency: int
    retry: Retry
    dead_letters: LetterTopic | None
    """None skips the records that cannot be handled."""
    settings: dict[str, Any]
    open_source: Callable[[], object] | None = None

    def prepare(self) -> None:
        if self.open_source:
            self.open_source()
        for topic in self.topics:
            self.clients.existing_topic(topic)
        if self.dead_letters:
            self.dead_letters.prepare()

    def handle(
        self,
        record: IncomingRecord,
        leaving: threading.Event,
        tables: dict[str, Callable[[], bytes | None]],
    ) -> Effects:
        effects = Effects()
        worker_leaving.set(leaving)
        key_decoder.set(self.clients.schemas.key_decoder)
        try:
            if record.headers is None:  # the id that marks a duplicate is among them
                raise Reject("cannot read its headers, since a name among them is not UTF-8")
            messages = self.read(record, leaving)
        except Reject as error:
            return self._give_up(record, 1, error, leaving)
        for message in messages:
            effects.add(self._try(record, message, leaving, tables))
            tables = tables | {name: _constant(value) for name, value in effects.writes.items()}
        return effects

    def _try(
        self,
        record: IncomingRecord,
        message: Message[Any],
        leaving: threading.Event,
        tables: dict[str, Callable[[], bytes | None]],
    ) -> Effects:
        while True:
            attempt = Attempt(self.clients, self.group, message, tables)
            outer = current_attempt.set(attempt)
            try:
                self.handler(message)
                return attempt.effects
            except (Abandoned, RegistryRefused):  # which are not the record's fault
                raise
            except Exception as error:
                if isinstance(error, Reject) or message.attempt == self.retry.attempts:
                    return self._give_up(record, message.attempt, error, leaving)
                log.warning(
                    "%s: attempt %d at %s failed: %r", self.group, message.attempt, record, error
                )
            finally:
                current_attempt.reset(outer)
            if leaving.wait(back_off(self.retry, message.attempt)):
                raise Abandoned
            # Decoded anew, since the failed attempt may have changed the value.
            fresh = next(each for each in self.read(record, leaving) if each.id == message.id)
            message = dataclasses.replace(fresh, attempt=message.attempt + 1)

    def _give_up(
        self, record: IncomingRecord, attempts: int, error: Exception, leaving: threading.Event
    ) -> Effects:
        cause = str(error) if isinstance(error, Reject) else f"{type(error).__name__}: {error}"
        failure = f"the worker {self.group!r} gave up on {record}: {cause}"
        trace = None if isinstance(error, Reject) else error
        if self.dead_letters is None:
            log.error("%s; it is skipped", failure, exc_info=trace)
            return Effects()
        try:
            topic = _await_name(self.dead_letters, leaving)
        except MillweirError as problem:
            kept = "" if self.guarantee == "at-most-once" else ", so it waits for the next start"
            raise MillweirError(
                f"{failure}; it cannot become a dead letter{kept}: {problem}; put that right, "
                "or give the worker dead_letters=TOPIC, or dead_letters=False to skip such records"
            ) from error
        log.warning("%s; it goes to %s", failure, topic, exc_info=trace)
        facts = {
            "topic": record.topic,
            "partition": record.partition,
            "offset": record.offset,
            "group": self.group,
            "delivery.count": attempts,
            "message": cause[:_MAX_CAUSE],
        }
        headers = [h for h in record.headers or () if not h[0].startswith(DEAD_LETTER_HEADER)]
        if not dict(headers).get(ID_HEADER):  # or other groups would handle its replay as new
            headers.append((ID_HEADER, record.message(None).id.encode()))
        for name, fact in facts.items():
            headers.append((DEAD_LETTER_HEADER + name, str(fact).encode(errors="backslashreplace")))
        return Effects([OutgoingRecord(topic, record.key, record.value, headers)])


def _await_name(letters: LetterTopic, leaving: threading.Event) -> str:
    """A running worker waits for its brokers for ever."""
    while True:
        try:
            return letters.name()
        except (Unreachable, Refused) as error:
            if isinstance(error, Refused) and error.code not in RETRIABLE:
                raise
            log.warning("a dead letter must wait: %s", error)
        if leaving.wait(1):
            raise Abandoned


def _constant(value: bytes | None) -> Callable[[], bytes | None]:
    return lambda: value
