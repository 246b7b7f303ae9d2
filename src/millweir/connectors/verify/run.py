"""Finds a sink's source in its file, connects to both, and has them compared."""

from __future__ import annotations

import sqlite3
from collections.abc import Mapping
from contextlib import ExitStack, closing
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
from millweir.connectors.sinks.settings import SinkSettings
from millweir.connectors.sinks.topic import SinkTopic
from millweir.connectors.verify.comparison import Comparison, Limits
from millweir.connectors.verify.report import Report
from millweir.connectors.verify.sink_table import SinkTable
from millweir.failure import MillweirError, require_extra

if TYPE_CHECKING:
    from millweir.connectors.verify.source_table import SourceTable


def verify(
    file: Path, name: str, bootstrap: str, client: Mapping[str, str], limits: Limits
) -> Report:
    connectors = read_connectors(file)
    if not isinstance(sink := named(connectors, name, file), SinkSettings):
        sinks = [each for each, found in connectors.items() if isinstance(found, SinkSettings)]
        raise MillweirError(f"{name} is a source; name a sink: {', '.join(sinks) or 'none here'}")
    settings = {key: value for key, value in client.items() if is_registry_setting(key)}
    fetching = FetchSettings(READ_COMMITTED, include_headers=True, skips_damage=sink.allow_partial)
    try:
        with ExitStack() as stack:
            cluster = stack.enter_context(cluster_of(bootstrap, client))
            registry = registry_of(cluster, sink.schema_registry_url, settings)
            registries = registry_of(cluster), stack.enter_context(closing(registry))
            tail = ledger.Tail(cluster)
            table = SinkTable(name, sink, file.resolve().parent, tail)
            position = table.position()
            is_plain = sink.envelope == "none" or (
                position and position.layout.is_envelope is False
            )
            source = None if is_plain else _source(connectors, sink.topic, cluster, tail, stack)
            topic = SinkTopic(cluster, sink.topic, fetching)
            return Comparison(name, sink, table, topic, registries, source, tail, limits).run()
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
