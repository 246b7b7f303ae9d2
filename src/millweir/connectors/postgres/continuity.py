"""Whether a database's log goes on from a stored position, with nothing left out."""

from __future__ import annotations

from collections.abc import Iterable

from millweir.connectors.postgres.position import LogPosition, TableState
from millweir.connectors.postgres.replication import Server
from millweir.connectors.postgres.slot import SlotState
from millweir.failure import MillweirError

RESTORED = "the database was restored to an earlier state, so the topics have changes that it lacks"


def is_behind(server: Server, position: LogPosition, tables: Iterable[TableState]) -> bool:
    """Whether it is the same database, with less log than was read from it."""
    is_same = position.database_id in (None, server.database_id)
    chunks = (chunk for each in tables if each.snapshot for chunk in each.snapshot.chunks)
    has_read_more = position.lsn > server.end_lsn or any(
        chunk.visibility.horizon > server.horizon for chunk in chunks
    )
    return is_same and has_read_more


def gap(position: LogPosition, server: Server, name: str, slot: SlotState | None) -> str | None:
    missing = "so changes are missing from the topics"
    if position.database_id not in (None, server.database_id):
        return (
            f"the url leads to another database ({server.database_id}) than the one that this "
            f"source has followed ({position.database_id}): it was moved or made again, or the "
            "url is wrong"
        )
    if position.timeline not in (0, server.timeline):
        return (
            f"the database was restored, or a standby took over: it is on timeline "
            f"{server.timeline}, and this source has followed timeline {position.timeline}"
        )
    if position.is_restored:
        return RESTORED
    if slot is None:
        return f"the replication slot {name} is gone, {missing}"
    if slot.is_lost:
        return f"the replication slot {name} fell behind max_slot_wal_keep_size, {missing}"
    if slot.confirmed_lsn > position.lsn:
        return (
            f"the replication slot {name} was advanced past this source's position (the cluster "
            f"was restored from a backup, or someone else used the slot), {missing}"
        )
    return None


def stop(cause: str, source: str) -> MillweirError:
    """It is a person's choice, as the topics may be all that is left of some rows."""
    return MillweirError(
        f"{cause}; to replace the topics' rows with those that this database has now, run: "
        f"millweir connector resnapshot FILE {source}"
    )
