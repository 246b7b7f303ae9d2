"""The keys of a PostgreSQL source. Reading them does not need psycopg; running does."""

from __future__ import annotations

from typing import Annotated

import msgspec

from millweir.connectors.connector import Connector, Context
from millweir.failure import require_extra


class PostgresSource(Connector, tag="postgres"):
    url: str
    tables: Annotated[list[str], msgspec.Meta(min_length=1)]
    topic_prefix: str | None = None
    """A table's topic is `PREFIX.SCHEMA.TABLE`. By default the prefix is the connector's name."""

    def topics(self, name: str) -> tuple[str, ...]:
        """As far as the names tell. PostgreSQL's catalog has the last word."""
        tables = (table if "." in table else f"public.{table}" for table in self.tables)
        return tuple(f"{self.topic_prefix or name}.{table}" for table in tables)

    def run(self, context: Context) -> None:
        require_extra("psycopg", "postgres", "a PostgreSQL source")
        from millweir.connectors.postgres.capture import capture

        capture(self.url, self.tables, self.topic_prefix or context.name, context)
