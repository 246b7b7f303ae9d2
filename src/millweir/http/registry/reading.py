"""The routes that read schemas and list subjects, each as far as its user may see them."""

from __future__ import annotations

from collections.abc import Callable
from typing import get_args
from uuid import UUID

import msgspec

from millweir.client.errors import Refused, Unreachable
from millweir.http.registry.errors import Code, Refusal
from millweir.http.registry.request import Request, number_in, version_number
from millweir.http.registry.state import DEFAULT_CONTEXT, State, context_of, in_context
from millweir.http.registry.stored import Version
from millweir.schemas.schema import SchemaType
from millweir.security.acls import Operation

MAX_LISTED_SCHEMAS = 1000
_ANY_CONTEXT = ":*:"


def types(_: Request) -> object:
    return get_args(SchemaType)


def contexts(request: Request) -> object:
    visible = request.access.visible(request.store.read().subjects)
    return request.page(sorted({DEFAULT_CONTEXT, *map(context_of, visible)}))


def subjects(request: Request) -> object:
    state = request.store.read()
    names = []
    for name in _listed_subjects(request, state):
        is_live = any(not each.deleted for each in state.subjects[name].values())
        if not is_live if request.flag("deletedOnly") else is_live or request.flag("deleted"):
            names.append(name)
    return request.page(names)


def schemas(request: Request) -> object:
    state = request.store.read()
    found = []
    for name in _listed_subjects(request, state):
        versions = request.chosen(state.versions(name, deleted=True))
        found += versions[-1:] if request.flag("latestOnly") else versions
    return [request.version_json(state, each) for each in request.page(found, MAX_LISTED_SCHEMAS)]


def versions(request: Request, subject: str) -> object:
    request.access.require(Operation.DESCRIBE, subject)
    deleted = request.flag("deleted") or request.flag("deletedOnly")
    state = request.store.read_if_any()  # Every app asks this before it writes.
    found = request.chosen(state.existing_versions(subject, deleted=deleted))
    return request.page([each.version for each in found])


def version(request: Request, subject: str, number: str) -> object:
    return request.version_json(*_version(request, subject, number))


def version_text(request: Request, subject: str, number: str) -> object:
    return _as_it_is(request, *_version(request, subject, number))


def referenced_by(request: Request, subject: str, number: str) -> object:
    request.access.require(Operation.DESCRIBE, subject)
    state = request.store.read()
    referrers = state.referrers(state.version(subject, version_number(number), deleted=True))
    visible = request.access.only_visible(request.chosen(referrers))
    return request.page(sorted({each.id for each in visible}))


def with_metadata(request: Request, subject: str) -> object:
    """The latest version whose metadata has the query's `key` and `value`."""
    request.access.require(Operation.DESCRIBE, subject)
    state = request.store.read()
    for each in reversed(state.existing_versions(subject, deleted=request.flag("deleted"))):
        properties = (each.metadata and each.metadata.properties) or {}
        if all(properties.get(key) == value for key, value in request.pairs("key", "value")):
            return request.version_json(state, each)
    raise Refusal(Code.NO_SCHEMA, "Schema not found")


def by_id(request: Request, id: str) -> object:
    state, found = _with_id(request, id)
    answer = request.schema_json(state, found[0])
    if request.flag("fetchMaxId"):
        answer["maxId"] = state.last_ids[context_of(found[0].subject)]
    return answer


def text_by_id(request: Request, id: str) -> object:
    state, found = _with_id(request, id)
    return _as_it_is(request, state, found[0])


def subjects_by_id(request: Request, id: str) -> object:
    found = request.access.only_visible(request.chosen(_with_id(request, id)[1]))
    return request.page(sorted({each.subject for each in found}))


def versions_by_id(request: Request, id: str) -> object:
    found = request.access.only_visible(request.chosen(_with_id(request, id)[1]))
    places = sorted((each.subject, each.version) for each in found)
    return request.page([{"subject": subject, "version": number} for subject, number in places])


def by_guid(request: Request, guid: str) -> object:
    state, found = _with_guid(request, guid)
    return request.schema_json(state, found[0])


def ids_by_guid(request: Request, guid: str) -> object:
    found = request.access.only_visible(_with_guid(request, guid)[1])
    ids = sorted({(context_of(each.subject), each.id) for each in found})
    return [{"context": context, "id": id} for context, id in ids]


def associations(_: Request, *__: str) -> object:
    """Serializers ask which subject a topic is tied to. With none, they go by the topic's name."""
    return []


def _listed_subjects(request: Request, state: State) -> list[str]:
    prefix = request.query.get("subjectPrefix", "")

    def fits(name: str) -> bool:
        if prefix.startswith(_ANY_CONTEXT):
            return name.startswith(in_context(context_of(name), prefix[len(_ANY_CONTEXT) :]))
        return name.startswith(in_context(DEFAULT_CONTEXT, prefix))

    return sorted(request.access.visible(filter(fits, state.subjects)))


def _version(request: Request, subject: str, text: str) -> tuple[State, Version]:
    state, number = request.store.read(), version_number(text)
    request.access.require_reading(state, subject, number)
    return state, state.version(subject, number, deleted=request.flag("deleted"))


def _as_it_is(request: Request, state: State, version: Version) -> msgspec.Raw:
    return msgspec.Raw(request.text_of(state, version))


def _with_id(request: Request, text: str) -> tuple[State, list[Version]]:
    id, context = number_in(text), context_of(request.query.get("subject", ""))
    return _find(request, text, lambda state: [] if id is None else state.with_id(context, id))


def _with_guid(request: Request, text: str) -> tuple[State, list[Version]]:
    try:
        guid = UUID(text)
    except ValueError:
        raise Refusal(Code.NO_SCHEMA, f"Schema {text} not found") from None
    return _find(request, text, lambda state: state.with_guid(guid))


def _find(
    request: Request, name: str, find: Callable[[State], list[Version]]
) -> tuple[State, list[Version]]:
    """What an id means never changes, so a known one is served while `_schemas` has no leader."""
    try:
        state = request.store.read()
    except (Refused, Unreachable):
        if not find(state := request.store.last_read):
            raise
    if not (found := find(state)):
        raise Refusal(Code.NO_SCHEMA, f"Schema {name} not found")
    if not request.access.may_read_any(state, found):
        raise Refusal(
            Code.FORBIDDEN, f"schema {name} takes the right to describe a topic that it is for"
        )
    return state, found
