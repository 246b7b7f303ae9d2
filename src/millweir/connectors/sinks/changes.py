"""A record as a change to a table: an upsert, a delete or a truncation."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from millweir.formats.json.format import JSON
from millweir.formats.json.values import decode_object
from millweir.formats.value_format import BadValue

_NULL = msgspec.Raw(b"null")
UNAVAILABLE = "__debezium_unavailable_value"
"""Stands for a value that the source could not find out."""
_WITHHELD = msgspec.json.encode(UNAVAILABLE)


class _Source(msgspec.Struct):
    lsn: int | None = None


class _Event(msgspec.Struct):
    op: str
    source: _Source
    before: msgspec.Raw = _NULL
    after: msgspec.Raw = _NULL


class _WithSchema(msgspec.Struct, forbid_unknown_fields=True):
    """Kafka Connect's JSON converter adds this around a key or a value."""

    schema: msgspec.Raw
    payload: msgspec.Raw


_decode_event = JSON.decoder(_Event)
_decode_with_schema = JSON.decoder(_WithSchema)


class RowChange(NamedTuple):
    row: bytes | None
    """A JSON object. None changes no row."""
    deletes: bool = False
    lsn: int | None = None
    truncates: bool = False


def is_event(value: bytes) -> bool:
    with suppress(BadValue):
        return _event(value).op in ("r", "c", "u", "d", "t")
    return False


def key_fields(key: bytes | None) -> tuple[str, ...]:
    with suppress(BadValue):
        return tuple(decode_object(_payload(key or b"")))
    return ()


def plain_change(key: bytes | None, value: bytes | None, columns: Sequence[str]) -> RowChange:
    if value is not None:
        return RowChange(value)
    if not columns or key is None:
        return RowChange(None)
    if set(columns) <= set(key_fields(key)):
        return RowChange(_payload(key), deletes=True)
    if len(columns) > 1:
        raise BadValue(f"is null, and the key is not a JSON object with {', '.join(columns)}")
    return RowChange(msgspec.json.encode({columns[0]: key.decode(errors="replace")}), deletes=True)


def event_change(key: bytes | None, value: bytes | None, columns: Sequence[str]) -> RowChange:
    def by_key() -> bytes | None:
        return _payload(key) if key and columns and set(columns) <= set(key_fields(key)) else None

    if value is None:  # compaction may have left only this of a delete
        return RowChange(by_key(), deletes=True)
    event = _event(value)
    if event.op == "t":
        return RowChange(None, lsn=event.source.lsn, truncates=True)
    if event.op in ("u", "d") and not columns:
        raise BadValue("changes a row of a table that has no key; name one with the setting key")
    if event.op == "d":
        return RowChange(by_key() or bytes(event.before), True, event.source.lsn)
    if _WITHHELD in (row := bytes(event.after)):
        raise BadValue("lacks a large value; give the source's table REPLICA IDENTITY FULL")
    return RowChange(row, lsn=event.source.lsn)


def _event(value: bytes) -> _Event:
    try:
        event: _Event = _decode_event(_payload(value))
    except ValueError as error:
        raise BadValue(f"is not in Debezium's envelope ({error})") from None
    return event


def _payload(text: bytes) -> bytes:
    if text.startswith(b'{"schema"'):
        with suppress(ValueError):
            return bytes(_decode_with_schema(text).payload)
    return text
