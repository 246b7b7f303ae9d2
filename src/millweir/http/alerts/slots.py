"""The webhook's events about the replication slots of PostgreSQL sources."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from millweir.connectors.connector import identity_of
from millweir.connectors.status import Reading, SlotAlert, as_of_now, slot_trouble


def changes(
    entries: Mapping[str, bytes], posted: Mapping[str, str]
) -> Iterator[tuple[str, str, dict[str, object]]]:
    """Each one's group, alert and event. `posted` has the alerts that stand, by group."""
    found = as_of_now(entries)
    for name in sorted({*found, *(group.removeprefix(identity_of("")) for group in posted)}):
        status, before = found.get(name), posted.get(identity_of(name), SlotAlert.OK)
        alert = (status and status.slot_alert) or SlotAlert.OK
        if alert == before:
            continue
        reading = (status and status.slot) or Reading(measured=0)
        news = f"is {status.state}, and {slot_trouble(status)}" if status else "was removed"
        event: dict[str, object] = {
            "text": f"Connector {name} {news}",
            "connector": name,
            "state": status.state if status else "removed",
            "slot": alert,
            "previous_slot": before,
            "slot_bytes": reading.retained_bytes,
            "slot_spare_bytes": reading.spare_bytes,
            "lag_bytes": reading.lag_bytes,
            "lag_seconds": reading.lag_seconds,
            "topics": list((status and status.topics) or ()),
        }
        yield identity_of(name), alert, event
