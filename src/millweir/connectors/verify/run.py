"""Finds a sink's source in its file, connects to both, and has them compared."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from millweir.client.cluster import READ_COMMITTED, Cluster
from millweir.client.librdkafka import cluster_of
from millweir.client.ranges import loss
from millweir.client.ranges.fetching import FetchSettings
from millweir.client.registry import is_registry_setting, registry_of
from millweir.connectors import ledger, status
from millweir.connectors.config import named, read_connectors
from millweir.connectors.connector import Connector
from millweir.connectors.postgres.source import PostgresSource
from millweir.connectors.sinks.pattern import MatchingTopics
from millweir.connectors.sinks.settings import SinkSettings
from millweir.connectors.sinks.target import Target
from millweir.connectors.sinks.topic import SinkTopic
from millweir.connectors.verify.comparison import Comparison, Limits
from millweir.connectors.verify.report import Report
from millweir.connectors.verify.sink_table import SinkTable
from millweir.failure import MillweirError, require_extra, suggestion

if TYPE_CHECKING:
    from millweir.connectors.verify.source_table import SourceTable


def verify(
    file: Path,
    name: str,
    topics: Sequence[str],
    bootstrap: str,
    client: Mapping[str, str],
    limits: Limits,
) -> Iterator[Report]:
    """One for each table. Of a sink with a pattern, `topics` picks some."""
    connectors = read_connectors(file)
    if not isinstance(sink := named(connectors, name, file), SinkSettings):
        sinks = [each for each, found in connectors.items() if isinstance(found, SinkSettings)]
        raise MillweirError(f"{name} is a source; name a sink: {', '.join(sinks) or 'none here'}")
    settings = {key: value for key, value in client.items() if is_registry_setting(key)}
    fetching = FetchSettings(READ_COMMITTED, include_headers=True, skips_damage=sink.allow_partial)
    with (
        cluster_of(bootstrap, client) as cluster,
        closing(registry_of(cluster, sink.schema_registry_url, settings)) as registry,
    ):
        registries, tail = (registry_of(cluster), registry), ledger.Tail(cluster)

        def compared(own: SinkSettings, matched: str | None) -> Report:
            with _explained(name), ExitStack() as stack:
                table = SinkTable(name, matched, Target(own, file.resolve().parent), tail, stack)
                position = table.position()
                is_plain = own.envelope == "none" or (
                    position and position.layout.is_envelope is False
                )
                source = None if is_plain else _source(connectors, own.topic, cluster, tail, stack)
                topic = SinkTopic(cluster, own.topic, fetching)
                return Comparison(name, own, table, topic, registries, source, tail, limits).run()

        copied = [sink.topic] if sink.topic else list(MatchingTopics(sink).now(cluster))
        for topic in set(topics) - set(copied):
            raise MillweirError(f"{name} does not copy {topic!r}{suggestion(topic, copied)}")
        if not copied:
            raise MillweirError(f"no topic matches the topic_pattern of {name}")
        if sink.topic:
            yield compared(sink, None)
            return
        for topic in topics or copied:
            try:
                yield compared(sink.for_topic(topic), topic)
            except MillweirError as error:  # the other tables are still compared
                yield Report(name, f"the topic {topic}", doubts=[str(error)])


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except loss.DataLoss as error:
        raise MillweirError(f"can't verify {name}: {error.what}") from None
    except sqlite3.OperationalError as error:
        raise MillweirError(
            f"can't keep the rows in a temporary file ({error}); set TMPDIR to where there is room"
        ) from None
    except (pa.ArrowException, OSError) as error:
        raise MillweirError(f"can't read the rows of {name}: {error}") from None


def _source(
    connectors: Mapping[str, Connector],
    topic: str,
    cluster: Cluster,
    tail: ledger.Tail,
    stack: ExitStack,
) -> SourceTable | None:
    known = status.as_of_now(tail.poll())
    for name, source in connectors.items():
        topics = (*source.topics(name), *((name in known and known[name].topics) or ()))
        if isinstance(source, PostgresSource) and topic in topics:
            require_extra("psycopg", "postgres", "a PostgreSQL source")
            from millweir.connectors.postgres.session import Session, reported
            from millweir.connectors.verify.source_table import SourceTable

            stack.enter_context(reported())
            session = stack.enter_context(Session(source.url))
            return SourceTable(name, source, topic, session, cluster, tail)
    return None
