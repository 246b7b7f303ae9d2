"""Compatibility levels: which earlier versions a new schema must read, or be read by."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import islice

from millweir.schemas.language import parse
from millweir.schemas.schema import InvalidSchema, Linked

LEVELS = (
    "NONE",
    "BACKWARD",
    "BACKWARD_TRANSITIVE",
    "FORWARD",
    "FORWARD_TRANSITIVE",
    "FULL",
    "FULL_TRANSITIVE",
)


def _problems_reading(reader: Linked, writer: Linked) -> list[str]:
    return parse(reader, strict=False).problems_reading(parse(writer, strict=False))


def problems_at(
    level: str,
    new: Linked,
    newest_first: Iterable[tuple[int, Linked]],
    reading: Callable[[Linked, Linked], list[str]] = _problems_reading,
) -> list[str]:
    """Those with the newest version that has any. Only a transitive level looks past the first."""
    if level == "NONE":
        return []
    direction = level.removesuffix("_TRANSITIVE")
    for number, old in islice(newest_first, 1 if direction == level else None):
        name = f"version {number}"
        if new.schema.type != old.schema.type:
            return [f"{name} is {old.schema.type}, and the new schema is {new.schema.type}"]
        found = []
        try:
            if direction != "FORWARD":
                backward = f"the new schema can't read what {name} wrote"
                found += [f"{backward}: {each}" for each in reading(new, old)]
            if direction != "BACKWARD":
                forward = f"{name} can't read what the new schema writes"
                found += [f"{forward}: {each}" for each in reading(old, new)]
        except InvalidSchema as error:
            return [f"{name} is not valid, so nothing can be checked against it: {error}"]
        if found:
            return found
    return []
