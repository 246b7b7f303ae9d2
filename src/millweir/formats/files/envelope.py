"""A whole record as JSON: what `consume --output json` prints and `produce` reads back.

Bytes that are UTF-8 are a string, and any others are `{"base64": "..."}`. Null stays null.
"""

from __future__ import annotations

from typing import Annotated, TypeAlias

import msgspec

from millweir.formats.files.reading import Headers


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

    @staticmethod
    def describes(text: bytes) -> bool:
        """Whether this JSON has exactly the fields that `consume` prints."""
        try:
            fields = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        except (msgspec.DecodeError, RecursionError):
            return False
        return fields.keys() == set(Envelope.__struct_fields__)

    def key_bytes(self) -> bytes | None:
        return _to_bytes(self.key)

    def value_bytes(self) -> bytes | None:
        return _to_bytes(self.value)

    def header_pairs(self) -> Headers:
        return [(header.key, _to_bytes(header.value)) for header in self.headers]
