"""A whole record as JSON: what `consume --output json` prints and `produce` reads back.

Bytes that are UTF-8 are a string, and any others are `{"base64": "..."}`. Null stays null.
"""

from typing import Annotated, TypeAlias

import msgspec

from millweir.formats.files.reading import BadFile, Place, Rows


class Binary(msgspec.Struct, forbid_unknown_fields=True):
    base64: bytes


Content: TypeAlias = str | Binary | None


def to_content(data: str | bytes | None) -> Content:
    if not isinstance(data, bytes):
        return data
    try:
        return data.decode()
    except UnicodeDecodeError:
        return Binary(data)


def _to_bytes(content: Content) -> bytes | None:
    if isinstance(content, Binary):
        return content.base64
    return None if content is None else content.encode()


class Header(msgspec.Struct, forbid_unknown_fields=True):
    key: str
    value: Content


class Envelope(msgspec.Struct, kw_only=True, gc=False):
    """Where a record was is only for the reader: `produce` places it anew, by its key."""

    topic: str | None = None
    partition: int | None = None
    offset: int | None = None
    timestamp: Annotated[int, msgspec.Meta(le=(1 << 63) - 1)] | None = None
    key: Content = None
    value: Content
    headers: list[Header] = []


def as_rows(envelopes: list[Envelope], place: Place) -> Rows:
    times = [each.timestamp for each in envelopes]
    if 0 in times:
        raise BadFile(f"the timestamp on {place(times.index(0))} is 0, which means now")
    return Rows(
        [_to_bytes(each.value) for each in envelopes],
        place,
        [_to_bytes(each.key) for each in envelopes],
        [max(time or 0, 0) for time in times],
        [[(header.key, _to_bytes(header.value)) for header in each.headers] for each in envelopes],
    )
