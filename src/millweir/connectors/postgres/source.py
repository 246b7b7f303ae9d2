"""The keys of a PostgreSQL source, and what an operator can do with one. psycopg loads on use."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import msgspec

from millweir.client.cluster import Cluster
from millweir.connectors.connector import Connector, Context
from millweir.connectors.postgres import requests
from millweir.failure import MillweirError, require_extra

if TYPE_CHECKING:
    from millweir.connectors.postgres.slot import Slot, SlotState


class PostgresSource(Connector, tag="postgres"):
    url: str
    tables: Annotated[list[str], msgspec.Meta(min_length=1)]
    topic_prefix: str | None = None
    """A table's topic is `PREFIX.SCHEMA.TABLE`. By default the prefix is the connector's name."""
    slot_warning_bytes: Annotated[int, msgspec.Meta(gt=0)] = 1 << 30
    """How much log its slot may hold back before that is an alert."""

    def topics(self, name: str) -> tuple[str, ...]:
        """As far as the names tell. PostgreSQL's catalog has the last word."""
        return tuple(f"{self.topic_prefix or name}.{_qualified(table)}" for table in self.tables)

    def run(self, context: Context) -> None:
        _require_psycopg()
        from millweir.connectors.postgres.capture import capture

        capture(self.url, self.tables, self.topic_prefix or context.name, context)

    def request_snapshot(self, cluster: Cluster, name: str, tables: Sequence[str] = ()) -> None:
        """Of these tables, or all. The source acts on it in a second or two, or at its next start.

        A request for all also ends a stop at a lost slot, or at a restored or moved database.
        """
        known = {_qualified(table): table for table in self.tables}
        for table in tables:
            if _qualified(table) not in known:
                raise MillweirError(f"{name} has no table {table}; it has {', '.join(self.tables)}")
        requests.request(cluster, name, [known[_qualified(table)] for table in tables])

    def slot_state(self, name: str) -> SlotState | None:
        """Its lag and the log that it holds back, running or not. None if there is no slot."""
        with self._slot(name) as slot:
            return slot.state()

    def drop_slot(self, name: str) -> list[str]:
        """And the publication. Returns what there was to drop. The source must not be running."""
        with self._slot(name) as slot:
            dropped = {"replication slot": slot.drop(), "publication": slot.drop_publication()}
            return [f"the {what} {slot.name}" for what, was_there in dropped.items() if was_there]

    @contextmanager
    def _slot(self, name: str) -> Iterator[Slot]:
        _require_psycopg()
        from millweir.connectors.postgres.session import Session, reported
        from millweir.connectors.postgres.slot import Slot

        with reported(), Session(self.url) as session:
            yield Slot(session, name)


def _qualified(table: str) -> str:
    return table if "." in table else f"public.{table}"


def _require_psycopg() -> None:
    require_extra("psycopg", "postgres", "a PostgreSQL source")
