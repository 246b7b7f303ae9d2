"""The notation in which messages are declared.

A message is a struct whose annotations give each field's wire type and the versions that carry
it. A field that a version lacks is skipped when encoding and has its default when decoding.
`X | None` is nullable; in a version where it is not yet, None is written as empty.
"""

from __future__ import annotations

from typing import Annotated, Any, ClassVar, Generic, TypeAlias, TypeVar

import msgspec

NO_UUID = bytes(16)
NEVER = 1 << 15
"""A version that no message reaches."""


class Fixed(msgspec.Struct, frozen=True):
    """A type of fixed width, by its format in the `struct` module."""

    code: str


class Since(msgspec.Struct, frozen=True):
    """The first version that carries the field."""

    version: int


class Until(msgspec.Struct, frozen=True):
    """The last version that carries the field."""

    version: int


class NullableSince(msgspec.Struct, frozen=True):
    """The first version in which the field may be null."""

    version: int


class Tag(msgspec.Struct, frozen=True):
    """The field travels among the tagged fields, and only when it differs from its default."""

    number: int


Int8: TypeAlias = Annotated[int, Fixed("b")]
Int16: TypeAlias = Annotated[int, Fixed("h")]
Int32: TypeAlias = Annotated[int, Fixed("i")]
Int64: TypeAlias = Annotated[int, Fixed("q")]
Uint16: TypeAlias = Annotated[int, Fixed("H")]
Uuid: TypeAlias = Annotated[bytes, Fixed("16s")]
Records: TypeAlias = Annotated[Any, "records"]
"""Record batches, or None. Decodes to a view of the frame and encodes from any `Chunk`."""


class Struct(msgspec.Struct, gc=False):
    """Part of a message. Messages are trees, so the cycle collector need not track them."""


class Frozen(msgspec.Struct, frozen=True, gc=False):
    """A small part of a message that is replaced whole, so that its default can be shared."""


class Message(Struct):
    MIN_VERSION: ClassVar[int] = 0
    MAX_VERSION: ClassVar[int] = 0
    FLEXIBLE_SINCE: ClassVar[int] = NEVER
    """From this version on, lengths are varints and every struct ends in tagged fields."""


class Response(Message):
    API_KEY: ClassVar[int]


ResponseT = TypeVar("ResponseT", bound=Response, covariant=True)


class Request(Message, Generic[ResponseT]):
    API_KEY: ClassVar[int]
    RESPONSE: ClassVar[type[Any]]
