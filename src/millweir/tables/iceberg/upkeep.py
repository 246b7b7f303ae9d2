"""An Iceberg table's upkeep after a commit: when it is due, and the order of its steps."""

from contextlib import suppress

from pyiceberg.utils.properties import property_as_int

from millweir.tables.iceberg.catalog import CatalogEntry, Conflict
from millweir.tables.iceberg.expiry import MAX_AGE, expire, retire
from millweir.tables.iceberg.joining import join_small_files
from millweir.tables.iceberg.state import State
from millweir.tables.iceberg.sweep import sweep
from millweir.tables.upkeep import DAY_MS, HOUR_MS, now_ms, only_warning

COMMITS_A_ROUND = 20
_SEQUENCE = "millweir.upkeep.sequence"
_TIME = "millweir.upkeep.time-ms"
_SWEPT = "millweir.upkeep.swept-ms"


def due(table: State) -> dict[str, str]:
    """If a round of upkeep is due, the table properties that record it. Otherwise empty.

    The batch's commit sets them, so of several writers only one does the round.
    """
    sequence, now = table.sequence, now_ms()
    last = {
        n: property_as_int(table.metadata.properties, n) or 0 for n in (_SEQUENCE, _TIME, _SWEPT)
    }
    interval_ms = min(HOUR_MS, int(table.metadata.properties.get(MAX_AGE, HOUR_MS)))
    if sequence - last[_SEQUENCE] < COMMITS_A_ROUND and now - last[_TIME] < interval_ms:
        return {}
    swept = {_SWEPT: str(now)} if now - last[_SWEPT] >= DAY_MS else {}
    return {_SEQUENCE: str(sequence), _TIME: str(now)} | swept


def keep_up(entry: CatalogEntry, table: State, claimed: dict[str, str]) -> None:
    """Does the round, if any, that `due` gave as `claimed`."""
    if not claimed or table.sequence == 1:
        return
    with only_warning(f"join the small files of {table}"):
        join_small_files(entry, table)
    if table.metadata.properties.get("gc.enabled", "true").lower() != "true":
        return
    with only_warning(f"expire the old snapshots of {table}"):
        for now in entry.reloaded(table):
            with suppress(Conflict):
                retire(entry, now)
                break
        expire(entry, table)
    if _SWEPT in claimed:
        with only_warning(f"sweep {table}"):
            sweep(next(entry.reloaded(table)))
