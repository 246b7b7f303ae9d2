"""An application: its brokers, what it runs, and its start and end."""

import os
import signal
import threading
import typing
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, overload

from millweir.apps.clients import Clients, log
from millweir.apps.dead_letters import LetterTopic
from millweir.apps.events import EventStore
from millweir.apps.group_worker import GroupWorker
from millweir.apps.handling import Guarantee, Retry, WorkerSpec, current_attempt, send
from millweir.apps.message import (
    ID_HEADER,
    Headers,
    IncomingRecord,
    Message,
    OutgoingRecord,
    key_bytes,
    require_plain,
    value_type,
)
from millweir.apps.projection import Projection
from millweir.apps.queue_worker import QueueWorker
from millweir.apps.read_model import ReadModel
from millweir.apps.saga import Saga
from millweir.apps.saga_rules import Run
from millweir.apps.schemas import Schemas, SchemaSource
from millweir.apps.service import AppService
from millweir.apps.table import Table
from millweir.failure import MillweirError
from millweir.formats.registry.framing import HEADERS
from millweir.protocol.names import topic_name_problem

T = TypeVar("T")
E = TypeVar("E")
S = TypeVar("S")
HandlerT = TypeVar("HandlerT", bound=Callable[[Message[Any]], object])
ProjectT = TypeVar("ProjectT", bound=Callable[[Any], object])


class App:
    """Declare workers, tables, event stores, sagas and projections on it, then `run` it.

    `bootstrap_servers` defaults to $MILLWEIR_BOOTSTRAP. `settings` go to every librdkafka client.
    `state_dir` keeps the local copies of tables and event stores, so that a restart reads only
    what is new. `timeout` is how many seconds a call waits for the brokers.
    `schema_registry_url` names another registry than the brokers' own.
    """

    def __init__(
        self,
        bootstrap_servers: str | None = None,
        *,
        settings: Mapping[str, Any] | None = None,
        state_dir: str | os.PathLike[str] | None = None,
        timeout: float = 60.0,
        skip_lost: bool = False,
        schema_registry_url: str | None = None,
    ) -> None:
        bootstrap = bootstrap_servers or os.environ.get("MILLWEIR_BOOTSTRAP")
        if not bootstrap:
            raise MillweirError('no broker was named; use App("HOST:PORT"), or MILLWEIR_BOOTSTRAP')
        if not 0 < timeout <= 86_400:
            raise MillweirError(f"timeout must be above 0 seconds and at most a day, not {timeout}")
        directory = None if state_dir is None else Path(state_dir).absolute()
        registry = {"schema.registry.url": schema_registry_url} if schema_registry_url else {}
        self._clients = Clients(
            bootstrap, {**(settings or {}), **registry}, directory, timeout, skip_lost
        )
        self._services: list[AppService] = []
        self._threads: list[threading.Thread] = []
        self._started = False
        self._stopping = threading.Event()
        self._failure: BaseException | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def create_topic(
        self,
        name: str,
        partitions: int = 1,
        *,
        config: Mapping[str, object] | None = None,
        schema: SchemaSource | None = None,
        key_schema: SchemaSource | None = None,
    ) -> None:
        """Create a topic. One that exists is left as it is, but for a new version of its schemas.

        A schema is the path of an .avsc, .proto or .json file, or a generated Protobuf class.
        """
        self._clients.ensure_topic(name, _counted("partitions", partitions), config or {})
        if key_schema is not None:
            self._clients.schemas.register(name, "key", key_schema)
        if schema is not None:
            self._clients.schemas.register(name, "value", schema)

    def publish(
        self,
        topic: str,
        value: object,
        *,
        key: object = None,
        headers: Mapping[str, str | bytes | None] | None = None,
        partition: int | None = None,
        id: str | None = None,
    ) -> None:
        """Write a record, and return once the brokers have it. `id` becomes its `Message.id`.

        In a handler, the record is written only if the handler returns, and with its guarantee.
        """
        if partition is not None and not (isinstance(partition, int) and 0 <= partition < 2**31):
            raise MillweirError(f"{partition!r} is not the number of a partition")
        listed: Headers = []
        for name, text in (headers or {}).items():
            if not isinstance(name, str) or not isinstance(text, str | bytes | None):
                raise MillweirError(f"the header {name!r} must be str, bytes or None")
            if name != ID_HEADER:  # so that a message's headers can be passed on to a new one
                listed.append((name, text.encode() if isinstance(text, str) else text))
        if problem := topic_name_problem(topic):
            raise MillweirError(problem)
        schemas = self._clients.schemas
        key_data = None if key is None else schemas.encode_key(topic, key)
        if not isinstance(value, bytes):  # a header that was passed on would name a wrong schema
            listed = [header for header in listed if header[0] != HEADERS["value"]]
        if not isinstance(key, str) or key_data != key_bytes(key):
            listed = [header for header in listed if header[0] != HEADERS["key"]]
        record = OutgoingRecord(topic, key_data, schemas.encode(topic, value), listed, partition)
        send(self._clients, record, None if id is None else str(id))

    def worker(
        self,
        source: str | Sequence[str] | EventStore[Any, Any],
        *,
        group: str | None = None,
        queue: str | None = None,
        guarantee: Guarantee = "at-least-once",
        concurrency: int = 1,
        retry: Retry | None = None,
        dead_letters: str | Literal[False] | None = None,
        tables: Sequence[Table[Any]] = (),
        settings: Mapping[str, Any] | None = None,
    ) -> Callable[[HandlerT], HandlerT]:
        """Decorates `handler(message: Message[T])`, which gets each value decoded as a T.

        `source` is a topic, several, or an event store. Name a consumer `group`, which keeps each
        key's order, or a `queue`, which does not but takes more workers than there are partitions.
        A record that cannot be handled goes to `dead_letters`: `dlq.GROUP` unless you name a
        topic. With `False` it is skipped.
        """
        store = source if isinstance(source, EventStore) else None
        if isinstance(source, EventStore):
            topics = [source._topic]
        else:
            topics = [source] if isinstance(source, str) else list(source)
        _check_worker(topics, group, queue, guarantee, retry, dead_letters, tables)
        name = group or queue or ""
        letters = (
            None
            if dead_letters is False
            else LetterTopic(self._clients, name, topics, dead_letters)
        )

        def decorate(handler: HandlerT) -> HandlerT:
            require_plain(handler, "a handler")
            worker = WorkerSpec(
                clients=self._clients,
                group=name,
                topics=topics,
                handler=handler,
                read=store._messages if store else _reader(self._clients.schemas, handler),
                guarantee=guarantee,
                concurrency=_counted("concurrency", concurrency),
                retry=retry or (Retry(attempts=1) if guarantee == "at-most-once" else Retry()),
                dead_letters=letters,
                settings=dict(settings or {}),
                open_source=store._mirror if store else None,
            )
            self._register(QueueWorker(worker) if queue else GroupWorker(worker, tables))
            return handler

        return decorate

    @overload
    def table(self, topic: str, values: type[T], *, partitions: int | None = None) -> Table[T]: ...
    @overload
    def table(
        self, topic: str, values: Any = Any, *, partitions: int | None = None
    ) -> Table[Any]: ...
    def table(self, topic: str, values: Any = Any, *, partitions: int | None = None) -> Table[Any]:
        """A table with values of this type. Its topic is created when it is first used."""
        count = None if partitions is None else _counted("partitions", partitions)
        table: Table[Any] = Table(self._clients, topic, values, count)
        self._cleanup.callback(table._close)
        return table

    def event_store(
        self,
        topic: str,
        events: Any,
        state: type[S],
        apply: Callable[[S, E], S],
        *,
        partitions: int = 8,
        partitioner: Callable[[str, int], int] | None = None,
        snapshot_version: int = 1,
    ) -> EventStore[E, S]:
        """Aggregates that begin as `state()`, and move on by `apply(state, event)`.

        `events` is the events' type, usually a union. `partitioner(id, partitions)` must always
        give an id the same partition. Raise `snapshot_version` when `apply` changes its meaning.
        """
        count = _counted("partitions", partitions)
        store = EventStore(
            self._clients, topic, events, state, apply, count, partitioner, snapshot_version
        )
        self._cleanup.callback(store._close)
        return store

    @overload
    def saga(self, name: str, data: type[T], *, partitions: int = 8) -> Saga[T]: ...
    @overload
    def saga(self, name: str, data: Any = Any, *, partitions: int = 8) -> Saga[Any]: ...
    def saga(self, name: str, data: Any = Any, *, partitions: int = 8) -> Saga[Any]:
        """A saga whose runs carry data of this type. Some process must `orchestrate` it."""
        runs = self.table(f"{name}.runs", Run, partitions=partitions)
        return Saga(self._clients, name, data, partitions, runs, self._register)

    def projection(
        self,
        source: str | EventStore[Any, Any],
        *,
        into: ReadModel,
        key: str | Sequence[str],
        version: int = 1,
        typed: bool = False,
    ) -> Callable[[ProjectT], ProjectT]:
        """Decorates a function from a streaming DataFrame to the read model's rows, one a `key`.

        An event store gives the columns id, version, time, type and event; a topic gives those of
        `format("millweir")`, which with `typed` are the fields of its registered schema. Raise
        `version` when the function changes, to rebuild the model.
        """
        store = source if isinstance(source, EventStore) else None
        topic = source if isinstance(source, str) else source._topic
        if store and typed:
            raise MillweirError("an event store has no registered schema; leave typed out")
        names = [key] if isinstance(key, str) else list(key)

        def decorate(project: ProjectT) -> ProjectT:
            create = store._create if store else None
            self._register(
                Projection(self._clients, topic, create, project, into, names, version, typed)
            )
            return project

        return decorate

    def start(self) -> None:
        """Start what has been declared, on threads, and return."""
        if self._started:
            raise MillweirError("this App has been started already")
        for service in self._services:
            service.prepare()
        self._started = True
        for service in self._services:
            thread = threading.Thread(target=self._serve, args=[service], daemon=True)
            thread.start()
            self._threads.append(thread)

    def run(self) -> None:
        """Start, work until SIGINT, SIGTERM, `stop` or a failure, and close."""
        with ExitStack() as stack:
            stack.enter_context(self)
            if not self._started:
                self.start()
            if threading.current_thread() is threading.main_thread():
                # Undone before the app closes, so that a second signal ends it without waiting.
                for number in (signal.SIGINT, signal.SIGTERM):
                    before = signal.signal(number, lambda *_: self._stop_from_signal())
                    stack.callback(signal.signal, number, before)
            while not self._stopping.wait(0.5):  # a signal may be delivered to another thread
                pass

    def stop(self) -> None:
        """Ask the workers to stop, and return at once. A handler may call this."""
        self._stopping.set()

    def close(self) -> None:
        """Let the workers finish and commit what they have begun. Raises a worker's failure."""
        if current_attempt.get() is not None:
            raise MillweirError("a handler cannot wait for itself to end; call app.stop() instead")
        self.stop()
        for thread in self._threads:
            thread.join()
        self._clients.close()
        self._cleanup.close()
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def _stop_from_signal(self) -> None:
        # The interrupted code may hold the event's lock.
        threading.Thread(target=self.stop).start()

    def _register(self, service: AppService) -> None:
        if self._started:
            raise MillweirError("this App has been started; declare its work before that")
        self._services.append(service)

    def _serve(self, service: AppService) -> None:
        try:
            service.run(self._stopping)
        except BaseException as error:
            log.error("stopping: %s", error)
            self._failure = self._failure or error
            self.stop()


def _reader(
    schemas: Schemas,
    handler: Callable[..., object],
) -> Callable[[IncomingRecord, threading.Event], list[Message[Any]]]:
    decode = schemas.decoder(value_type(handler))
    return lambda read, _: [read.message(decode(read.topic, read.value, read.headers or []))]


def _counted(name: str, count: int) -> int:
    if not isinstance(count, int) or count < 1:
        raise MillweirError(f"{name} must be a whole number from 1, not {count!r}")
    return count


def _check_worker(
    topics: list[str],
    group: str | None,
    queue: str | None,
    guarantee: Guarantee,
    retry: Retry | None,
    dead_letters: str | Literal[False] | None,
    tables: Sequence[Table[Any]],
) -> None:
    guarantees = typing.get_args(Guarantee)
    mistakes = {
        "a worker needs a topic": not topics,
        "give a worker either group=NAME or queue=NAME": bool(group) == bool(queue),
        f"guarantee is one of {', '.join(guarantees)}, not {guarantee!r}": (
            guarantee not in guarantees
        ),
        "a queue has no transactions; for effects that happen once, use @idempotent or a group": (
            queue and (guarantee == "exactly-once" or tables)
        ),
        "a handler that runs at most once cannot be retried": (
            guarantee == "at-most-once" and retry and retry.attempts != 1
        ),
        f"dead_letters is a topic's name, or False to skip, not {dead_letters!r}": not (
            dead_letters is None
            or dead_letters is False
            or (isinstance(dead_letters, str) and dead_letters)
        ),
        "dead letters cannot go to the topic that they come from": dead_letters in topics,
        'a worker with tables needs guarantee="exactly-once"': (
            tables and guarantee != "exactly-once"
        ),
        "a worker with tables reads one topic only": tables and len(topics) > 1,
    }
    for mistake, made in mistakes.items():
        if made:
            raise MillweirError(mistake)
