"""An error goes to the log and the status, so it must not repeat any part of a password."""

import traceback

import pytest

from millweir.connectors.postgres.source import PostgresSource
from millweir.failure import MillweirError
from millweir.tables.postgres.target import TargetTable

URLS = [
    "postgresql://me:50%secret@127.0.0.1/db",
    "postgresql://me:top@secret@127.0.0.1/db",
    "postgresql://me:secret/word@127.0.0.1/db",
    "postgresql://me:secret@[::1/db",
    "jdbc:postgresql://me:secret@127.0.0.1/db",
]


@pytest.mark.parametrize("url", URLS)
@pytest.mark.parametrize("is_source", [True, False])
def test_an_address_that_cannot_be_read_is_not_repeated(url, is_source):
    with pytest.raises(MillweirError, match="write PostgreSQL's address as") as refusal:
        PostgresSource(url, ["t"]).slot_state("shop") if is_source else TargetTable.of(url, "t")
    assert "secret" not in "".join(traceback.format_exception(refusal.value))
