"""One request, as a route's function sees it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import msgspec

from millweir.http.registry import checks
from millweir.http.registry.access import Access
from millweir.http.registry.errors import Code, Refusal
from millweir.http.registry.state import LATEST, State
from millweir.http.registry.store import Store
from millweir.http.registry.stored import Version

T = TypeVar("T")

MAX_NUMBER = 2**31 - 1
"""Of an id or a version."""
MAX_SUBJECT_LENGTH = 512


@dataclass(frozen=True)
class Request:
    store: Store
    access: Access
    parameters: list[tuple[str, str]]
    body: bytes

    @cached_property
    def query(self) -> dict[str, str]:
        return dict(self.parameters)

    def pairs(self, *names: str) -> list[tuple[str, ...]]:
        """For parameters that are repeated side by side."""
        columns = ([value for key, value in self.parameters if key == name] for name in names)
        return list(zip(*columns, strict=False))

    def flag(self, name: str) -> bool:
        return self.query.get(name, "").lower() == "true"

    def decode(self, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=kind)
        except msgspec.ValidationError as error:
            raise Refusal(Code.UNPROCESSABLE, f"the request's body is wrong: {error}") from None
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Refusal(Code.BAD_REQUEST, f"the request's body is not JSON: {error}") from None

    def page(self, items: list[T], most: int = MAX_NUMBER) -> list[T]:
        try:
            offset, limit = int(self.query.get("offset", 0)), int(self.query.get("limit", -1))
        except ValueError:
            raise Refusal(Code.BAD_REQUEST, "offset and limit are whole numbers") from None
        return items[max(offset, 0) :][: min(limit, most) if limit > 0 else most]

    def chosen(self, versions: list[Version]) -> list[Version]:
        """Those that the query's `deleted` and `deletedOnly` ask for."""
        if self.flag("deletedOnly"):
            return [each for each in versions if each.deleted]
        return [each for each in versions if self.flag("deleted") or not each.deleted]

    def text_of(self, state: State, version: Version) -> str:
        if format := self.query.get("format"):
            linked = checks.linked_in(state, version.subject, version.content)
            return checks.parsed(linked).formatted(format)
        return version.schema

    def schema_json(self, state: State, version: Version) -> dict[str, Any]:
        fields = {
            "guid": version.guid,
            "schemaType": version.content.type,
            "references": version.references or None,
            "metadata": version.metadata,
            "ruleSet": version.rule_set,
            "schema": self.text_of(state, version),
        }
        return {name: value for name, value in fields.items() if value is not None}

    def version_json(self, state: State, version: Version) -> dict[str, Any]:
        place = {"subject": version.subject, "version": version.version, "id": version.id}
        return place | self.schema_json(state, version) | {"deleted": bool(version.deleted)}


def number_in(text: str) -> int | None:
    is_number = text.isascii() and text.isdigit() and len(text) <= len(str(MAX_NUMBER))
    return int(text) if is_number and int(text) <= MAX_NUMBER else None


def version_number(text: str) -> int:
    number = LATEST if text.lower() in ("latest", str(LATEST)) else number_in(text)
    if not number:
        raise Refusal(
            Code.INVALID_VERSION,
            f"The specified version '{text}' is not a valid version id. "
            f"Give a number from 1 to {MAX_NUMBER}, or latest",
        )
    return number


def check_name(subject: str) -> None:
    """For a subject that something is to be stored under."""
    if not 0 < len(subject) <= MAX_SUBJECT_LENGTH or not subject.isprintable():
        raise Refusal(
            Code.INVALID_SUBJECT,
            f"a subject's name has 1 to {MAX_SUBJECT_LENGTH} characters, all of them printable",
        )
