"""Parsing and compatibility levels, on top of the schema languages.

Results are remembered, so that a registration that lost a race is quickly decided again.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import msgspec

from millweir.http.registry.state import State, place_of
from millweir.http.registry.stored import Version
from millweir.schemas.language import ParsedSchema, parse
from millweir.schemas.levels import problems_at
from millweir.schemas.references import link
from millweir.schemas.schema import InvalidSchema, Linked, Reference, Schema

T = TypeVar("T")

MAX_PROBLEMS = 20
_MAX_PROBLEM_LENGTH = 1000
_MAX_PARSED = 32
_MAX_REMEMBERED = 10_000


def linked_in(state: State, subject: str, schema: Schema) -> Linked:
    def find(reference: Reference) -> Schema:
        found = state.at(place_of(reference, subject))
        if found is None:
            raise missing(reference)
        return found.content

    return link(schema, find)


def missing(reference: Reference) -> InvalidSchema:
    return InvalidSchema(
        f"its reference {reference.name!r} is to version {reference.version} of the subject "
        f"{reference.subject!r}, which does not exist; register that first"
    )


@lru_cache(_MAX_PARSED)
def parsed(linked: Linked) -> ParsedSchema:
    return parse(linked, strict=False)


def require_valid_as_new(linked: Linked) -> None:
    _remembered(lambda: bool(parse(linked)), "new", linked)


def is_same(state: State, version: Version, new: Schema, *, normalize: bool) -> bool:
    """`new` has our canonical text, while another registry may have spelled the version's."""
    old = version.content
    if old.type != new.type or set(old.references) != set(new.references):
        return False
    if old.text == new.text:
        return True
    return _canonical(linked_in(state, version.subject, old), normalize) == _digest(new.text)


def _canonical(stored: Linked, normalize: bool) -> bytes | None:
    def find() -> bytes | None:
        try:
            return _digest(parsed(stored).canonical(normalize=normalize))
        except InvalidSchema:
            return None

    return _remembered(find, "canonical", stored, normalize)


def problems(state: State, level: str, new: Linked, earlier: Sequence[Version]) -> list[str]:
    newest_first = (
        (each.version, linked_in(state, each.subject, each.content)) for each in reversed(earlier)
    )
    return problems_at(level, new, newest_first, _reading)


def _reading(reader: Linked, writer: Linked) -> list[str]:
    def find() -> list[str]:
        found = parsed(reader).problems_reading(parsed(writer))
        return [problem[:_MAX_PROBLEM_LENGTH] for problem in found[:MAX_PROBLEMS]]

    return _remembered(find, "reading", reader, writer)


def _remembered(find: Callable[[], T], *question: object) -> T:
    """Kept by a digest, since `lru_cache` would keep the text of every refused schema."""
    slot = _slot(_digest(question))
    if not slot:
        slot.append(find())
    found: T = slot[0]
    return found


@lru_cache(_MAX_REMEMBERED)
def _slot(_: bytes) -> list[Any]:
    return []


def _digest(value: object) -> bytes:
    return hashlib.sha256(msgspec.msgpack.encode(value)).digest()
