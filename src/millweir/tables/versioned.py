"""Decodes millweir's own JSON formats, each of which has a `version` field."""

from typing import TypeVar

import msgspec

from millweir.failure import MillweirError

Stored = TypeVar("Stored")


class _Versioned(msgspec.Struct):
    version: int


def decoded(data: bytes | str, kind: type[Stored], newest: int, name: str) -> Stored:
    """Refuses damaged data, and a version above `newest`. `name` is for the message."""
    try:
        if (version := msgspec.json.decode(data, type=_Versioned).version) > newest:
            raise MillweirError(f"{name} has version {version}; upgrade millweir")
        return msgspec.json.decode(data, type=kind)
    except msgspec.DecodeError as error:
        raise MillweirError(f"{name} is damaged: {error}") from None
