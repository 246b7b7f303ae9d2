"""What `millweir connector` asks and says when it lists and steers connectors."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import typer

from millweir.cli.confirmation import confirm
from millweir.cli.options import OutputFormat
from millweir.cli.tables import print_outcome
from millweir.cli.units import size
from millweir.client.librdkafka import cluster_of
from millweir.connectors import ledger, status
from millweir.connectors.config import is_name, named, read_connectors
from millweir.connectors.control import Control
from millweir.connectors.orders import Wanted
from millweir.connectors.postgres.source import PostgresSource
from millweir.connectors.slot_watch import SlotWatch
from millweir.connectors.status import Reading, SlotAlert, Status

_COLUMNS = ("kind", "state", "records", "dead_letters", "restarts", "host")


def listed(
    file: Path | None, bootstrap: str, client: Mapping[str, str], output: OutputFormat
) -> list[dict[str, object]]:
    connectors = read_connectors(file) if file else {}
    with cluster_of(bootstrap, client) as cluster:
        tail = ledger.Tail(cluster, ledger.is_for_operators)
        found = status.visible(cluster, status.as_of_now(tail.poll()))
        for name, each in found.items():
            if each.slot_alert and isinstance(source := connectors.get(name), PostgresSource):
                each.slot = SlotWatch(source, name, tail).measure()
                each.slot_alert = status.alert_of(each.slot)
    slot = _slot_fields if output is OutputFormat.JSON else _slot_cells
    return [
        {
            "name": name,
            **{c: getattr(each, c) for c in _COLUMNS},
            **slot(each),
            "detail": each.detail,
        }
        for name, each in found.items()
    ]


def split(words: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """`[FILE] NAME`, and the rest. A first word that could be a connector's name is one."""
    count = 1 if is_name(words[0]) else 2
    return words[:count], words[count:]


@contextmanager
def controlling(
    words: Sequence[str], bootstrap: str, client: Mapping[str, str]
) -> Iterator[Control]:
    *files, name = words
    if len(files) > 1 or not (files or is_name(name)):
        raise typer.BadParameter("give one connector's name, after its file if you like")
    connector = named(read_connectors(Path(files[0])), name, Path(files[0])) if files else None
    with cluster_of(bootstrap, client) as cluster:
        yield Control(cluster, name, connector)


def pause(control: Control, output: OutputFormat) -> None:
    has_stopped = control.pause()
    sentence = f"Paused {control.name}."
    if not has_stopped:
        sentence += " Its runner does not answer; if it is alive, it stops once it hears."
    if control.kind == status.SLOT_OWNER:
        sentence += " PostgreSQL keeps all its log until you resume or remove it."
    row = {"name": control.name, "state": "paused", "has_stopped": has_stopped}
    print_outcome(row, sentence, output)


def resume(control: Control, yes: bool, output: OutputFormat) -> None:
    if control.order.wanted is Wanted.REMOVED:
        confirm(
            f"let the removed connector {control.name} start anew: a directory source sends all "
            "its files again, a postgres source takes a new snapshot, and a sink whose table "
            "holds no position copies its whole topic",
            yes,
        )
    control.resume()
    sentence = f"Resumed {control.name}. It goes on wherever `connector run` has it."
    print_outcome({"name": control.name, "state": "resumed"}, sentence, output)


def resnapshot(control: Control, tables: Sequence[str], output: OutputFormat) -> None:
    control.resnapshot(tables)
    when = "now" if control.status and control.status.has_runner else "at its next start"
    when = "once it is resumed" if control.order.wanted is Wanted.PAUSE else when
    sentence = f"{control.name} takes a new snapshot of {', '.join(tables) or 'all its tables'}"
    print_outcome({"name": control.name, "tables": list(tables)}, f"{sentence} {when}.", output)


def remove(control: Control, keep_slot: bool, yes: bool, output: OutputFormat) -> None:
    control.check_removal(keep_slot=keep_slot)
    has_slot = control.kind == status.SLOT_OWNER
    slot = "millweir_" + control.name.replace("-", "_")
    slot = f"the replication slot and the publication {slot}"
    topics = (control.status and control.status.topics) or ()
    left = [f"the topic {each}" for each in topics] or ["its topics"]
    left += ["its table"] if (control.kind or "").endswith(" sink") else []
    left += [slot] if has_slot and keep_slot else []
    drops = f"its position, {slot}" if has_slot and not keep_slot else "its position"
    action = f"remove the connector {control.name} and drop {drops}, leaving {', '.join(left)}"
    confirm(action, yes)
    dropped = control.remove(keep_slot=keep_slot)
    sentence = (
        f"Removed {control.name}. Dropped {', '.join(dropped) or 'nothing more'}. "
        f"Left {', '.join(left)}."
    )
    print_outcome({"name": control.name, "dropped": dropped, "left": left}, sentence, output)


def _slot_fields(each: Status) -> dict[str, object]:
    reading = each.slot or Reading(measured=0)
    return {
        "lag_bytes": reading.lag_bytes,
        "lag_seconds": reading.lag_seconds,
        "slot": each.slot_alert,
        "slot_bytes": reading.retained_bytes,
        "slot_spare_bytes": reading.spare_bytes,
        "slot_age_seconds": each.slot and round(max(time.time() - reading.measured, 0), 1),
    }


def _slot_cells(each: Status) -> dict[str, object]:
    """Without spaces, so that a line can still be split."""
    reading = each.slot or Reading(measured=0)
    lag, held = (
        None if count is None else size(count).replace(" ", "")
        for count in (reading.lag_bytes, reading.retained_bytes)
    )
    alert = None if each.slot_alert is SlotAlert.OK else each.slot_alert
    return {"lag": lag and f"{lag}/{reading.lag_seconds:.0f}s", "log_held": held, "alert": alert}
