"""The types of what pages send, with the limits that the wire protocol sets."""

from __future__ import annotations

from typing import Annotated, TypeAlias

from msgspec import Meta, Struct

MAX_NAME_LENGTH = 8000

Name: TypeAlias = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
Index: TypeAlias = Annotated[int, Meta(ge=0, lt=2**31)]
Number: TypeAlias = Annotated[int, Meta(ge=0, le=2**62)]
"""An offset, or a time in milliseconds."""


class Nothing(Struct):
    pass


class Named(Struct):
    name: Name
