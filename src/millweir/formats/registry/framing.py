"""How a key or a value names its schema, in Confluent's wire format.

The name is byte 0 and a 4-byte id, or byte 1 and a 16-byte GUID. It stands before the data, or in a
header of the record. Readers put a header's bytes before the data, and then have one case to read.
"""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Literal, TypeAlias
from uuid import UUID

import msgspec

Part: TypeAlias = Literal["key", "value"]
SchemaId: TypeAlias = int | UUID

HEADERS: dict[Part, str] = {"key": "__key_schema_id", "value": "__value_schema_id"}
ID_SIZE = 5
GUID_SIZE = 17
LONG_SIZE = 8
"""A big-endian long of some millions looks like a small id and three bytes of data."""


def prefix_for(id: SchemaId) -> bytes:
    return b"\1" + id.bytes if isinstance(id, UUID) else b"\0" + id.to_bytes(4)


def schema_header(guid: UUID, part: Part = "value") -> tuple[str, bytes]:
    return HEADERS[part], prefix_for(guid)


def schema_id(data: bytes) -> SchemaId | None:
    """The schema that these bytes would name, if they were framed. No registry gives the id 0."""
    if data[:1] == b"\1" and len(data) >= GUID_SIZE:
        return UUID(bytes=data[1:GUID_SIZE])
    if data[:1] == b"\0" and len(data) >= ID_SIZE:
        number = int.from_bytes(data[1:ID_SIZE], signed=True)
        return number if number > 0 else None
    return None


def prefix_size(id: SchemaId) -> int:
    return GUID_SIZE if isinstance(id, UUID) else ID_SIZE


def framed(data: bytes, headers: Iterable[tuple[str, bytes | None]], part: Part) -> bytes | None:
    """The data behind its schema's name. None if it has none, or can be read without: as JSON."""
    if header := dict(headers).get(HEADERS[part]):
        if data[:1] == b"{":
            with suppress(ValueError, RecursionError):
                msgspec.json.decode(data, type=msgspec.Raw)
                return None
        data = header + data
    return None if schema_id(data) is None else data


def seems_framed(value: bytes | None, headers: Iterable[tuple[str, bytes | None]]) -> bool:
    """A guess that asks no registry, and so is good only for a hint."""
    whole = None if value is None else framed(value, headers, "value")
    return whole is not None and (whole != value or (whole[0] == 0 and len(whole) != LONG_SIZE))


def subject_for(topic: str, part: Part) -> str:
    return f"{topic}-{part}"


def message_indexes(data: bytes) -> bytes:
    """What Protobuf's framing has after the id: a count and that many numbers, as varints."""
    ends = (at + 1 for at, byte in enumerate(data) if byte < 0x80)
    return data[: next(islice(ends, data[0] // 2, None), len(data))] if data else b""
