"""The routes that are sent a schema: to register it, to look it up, or to check it."""

from __future__ import annotations

import re

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from millweir.http.registry import checks
from millweir.http.registry.errors import Code, Refusal
from millweir.http.registry.request import MAX_NUMBER, Request, check_name, version_number
from millweir.http.registry.settings import require_writable
from millweir.http.registry.state import LATEST, State, context_of, place_of
from millweir.http.registry.store import Change
from millweir.http.registry.stored import Metadata, RuleSet, Version, record_of
from millweir.schemas.language import LANGUAGES
from millweir.schemas.references import MAX_REFERENCES, MAX_SCHEMA_BYTES
from millweir.schemas.schema import InvalidSchema, Reference, Schema
from millweir.security.acls import Operation

MAX_VERSIONS_OF_SUBJECT = 2000
MAX_VERSIONS = 100_000
MAX_TOTAL_LENGTH = 256 << 20
MAX_EXTRAS_BYTES = 64 << 10
"""For a schema's metadata and rules, and again for its list of references."""
_BASE64 = re.compile(r"[A-Za-z0-9+/]+=*")


class _Body(Struct, rename="camel"):
    schema: str | None = None
    schema_type: str | None = None
    references: list[Reference] | None = None
    metadata: Metadata | None = None
    rule_set: RuleSet | None = None
    id: int | None = None
    version: int | None = None


class _Offer:
    """The schema that a request offers for a subject, parsed against one state."""

    def __init__(self, request: Request, state: State, subject: str, body: _Body) -> None:
        self._request = request
        self._state = state
        self._subject = subject
        self._body = body
        self._normalize = request.flag("normalize") or bool(state.config_for(subject).normalize)
        self.sent = self._read()
        self.linked = checks.linked_in(state, subject, self.sent)
        text = checks.parsed(self.linked).canonical(normalize=self._normalize)
        references = self.sent.references
        if self._normalize:
            references = tuple(sorted(set(references), key=msgspec.structs.astuple))
        self.canonical = Schema(self.sent.type, text, references)

    @property
    def is_descriptor(self) -> bool:
        """Whether it is Protobuf in base64, where text would have a `;` or a brace."""
        return self.sent.type == "PROTOBUF" and not re.search("[;{]", self.sent.text)

    def is_in(self, version: Version) -> bool:
        """Metadata and rules count only if they were sent."""
        return (
            self._body.metadata in (None, version.metadata)
            and self._body.rule_set in (None, version.rule_set)
            and checks.is_same(self._state, version, self.canonical, normalize=self._normalize)
        )

    def find_in(self, versions: list[Version]) -> Version | None:
        return next(filter(self.is_in, reversed(versions)), None)

    def problems(self, earlier: list[Version]) -> list[str]:
        checks.require_valid_as_new(self.linked)
        level = self._state.config_for(self._subject).compatibility_level or ""
        return checks.problems(self._state, level, self.linked, earlier)

    def as_version(self, schema: Schema, number: int, id: int) -> Version:
        return Version(
            subject=self._subject,
            version=number,
            id=id,
            schema_type=None if schema.type == "AVRO" else schema.type,
            references=schema.references or None,
            metadata=self._body.metadata,
            rule_set=self._body.rule_set,
            schema=schema.text,
            deleted=False,
        )

    def _read(self) -> Schema:
        body = self._body
        kind = next((each for each in LANGUAGES if each == (body.schema_type or "AVRO")), None)
        if kind is None:
            raise InvalidSchema(f"schemaType is one of {', '.join(LANGUAGES)}")
        if not body.schema or body.schema.isspace():
            raise InvalidSchema("it is empty")
        _check_size(body.schema)
        if len(body.references or ()) > MAX_REFERENCES:
            raise InvalidSchema(f"it has more than {MAX_REFERENCES} references")
        for part in (body.references, (body.metadata, body.rule_set)):
            if len(msgspec.json.encode(part)) > MAX_EXTRAS_BYTES:
                raise Refusal(
                    Code.TOO_LARGE,
                    f"a schema's references hold at most {MAX_EXTRAS_BYTES >> 10} KiB, "
                    "and so do its metadata and rules",
                )
        return Schema(kind, body.schema, tuple(map(self._pin, body.references or ())))

    def _pin(self, reference: Reference) -> Reference:
        """`latest` becomes a number, so that what the schema means never changes."""
        state = self._state
        subject, number = place_of(reference, self._subject)
        self._request.access.require_reading(state, subject, number)
        if number == LATEST and (versions := state.versions(subject)):
            number = versions[-1].version
        if state.at((subject, number)) is None:
            raise checks.missing(reference)
        return replace(reference, version=number)


def look_up(request: Request, subject: str) -> object:
    request.access.require(Operation.DESCRIBE, subject)
    body, state = request.decode(_Body), request.store.read()
    versions = state.existing_versions(subject, deleted=request.flag("deleted"))
    if found := _Offer(request, state, subject, body).find_in(versions):
        return request.version_json(state, found)
    raise Refusal(Code.NO_SCHEMA, "Schema not found")


def check(request: Request, subject: str, number: str | None = None) -> object:
    """Against one version, or against those that a registration would be."""
    request.access.require(Operation.DESCRIBE, subject)
    body, state = request.decode(_Body), request.store.read()
    earlier = state.versions(subject)
    if number is not None and (earlier or version_number(number) != LATEST):
        earlier = [state.version(subject, version_number(number))]
    problems = _Offer(request, state, subject, body).problems(earlier)
    messages = {"messages": problems} if request.flag("verbose") else {}
    return {"is_compatible": not problems, **messages}


def register(request: Request, subject: str) -> object:
    request.access.require(Operation.DESCRIBE, subject)
    check_name(subject)
    body = request.decode(_Body)

    def decide(state: State) -> Change:
        offer = _Offer(request, state, subject, body)
        if body.id is not None and body.id >= 0:
            version = _imported(request, state, subject, offer, body.id, body.version or 0)
        else:
            version = _registered(request, state, subject, offer, body.version or 0)
        answer = request.version_json(state, version)
        # Python's client keeps this answer for its deserializer, which can't read `.proto` text.
        if offer.is_descriptor and not request.query.get("format"):
            answer["schema"] = offer.sent.text
        if state.at((subject, version.version)) == version:
            return Change(answer)
        _check_room(state, version)
        return Change(answer, (record_of(version),))

    return request.store.change(decide)


def _registered(request: Request, state: State, subject: str, offer: _Offer, asked: int) -> Version:
    live = state.versions(subject)
    if found := offer.find_in([each for each in live if asked <= 0 or each.version == asked]):
        return found
    request.access.require(Operation.WRITE, subject)
    require_writable(state, subject)
    if state.mode_for(subject) != "READWRITE":
        raise Refusal(
            Code.NOT_PERMITTED,
            f"Subject {subject} is not in read-write mode; in {state.mode_for(subject)} mode, "
            "give the schema's id",
        )
    number = _next_version(state, subject)
    if asked > 0 and asked != number:
        raise InvalidSchema(f"the subject's next version is {number}, not {asked}")
    for reference in offer.sent.references:
        target = state.at(place_of(reference, subject))
        if target is None or target.deleted:
            raise checks.missing(reference)
    if problems := offer.problems(live):
        raise Refusal(
            Code.INCOMPATIBLE,
            "Schema being registered is incompatible with an earlier schema for subject "
            f'"{subject}", at the level {state.config_for(subject).compatibility_level}: '
            + "; ".join(problems),
        )
    version = offer.as_version(offer.canonical, number, 0)
    if live:  # A client that knows nothing of rules must not switch off those that encrypt a field.
        metadata, rule_set = live[-1].metadata, live[-1].rule_set
        version = replace(
            version, metadata=version.metadata or metadata, rule_set=version.rule_set or rule_set
        )
    return replace(version, id=_id_for(state, version))


def _imported(
    request: Request, state: State, subject: str, offer: _Offer, id: int, asked: int
) -> Version:
    """An id belongs to all subjects, so choosing one takes a right on the cluster."""
    request.access.require(Operation.WRITE, subject)
    request.access.require(Operation.ALTER_CONFIGS, None)
    if state.mode_for(subject) != "IMPORT":
        raise Refusal(Code.NOT_PERMITTED, f"Subject {subject} is not in import mode")
    holders = state.with_id(context_of(subject), id)
    if holders and not offer.is_in(holders[0]):
        raise Refusal(Code.NOT_PERMITTED, f"the id {id} belongs to another schema")
    for holder in holders:
        if holder.subject == subject and not holder.deleted and asked in (holder.version, 0, -1):
            return holder
    number = asked if asked > 0 else _next_version(state, subject)
    if (taken := state.at((subject, number))) and taken.id != id:
        raise Refusal(
            Code.NOT_PERMITTED, f"version {number} of {subject} is already the schema {taken.id}"
        )
    if holders:
        return replace(holders[0], subject=subject, version=number, deleted=False)
    # The text stays as the other registry had it, since the GUID in records depends on it.
    is_descriptor = offer.sent.type == "PROTOBUF" and _BASE64.fullmatch(offer.sent.text)
    return offer.as_version(offer.canonical if is_descriptor else offer.sent, number, id)


def _next_version(state: State, subject: str) -> int:
    return max(state.subjects.get(subject, ()), default=0) + 1


def _id_for(state: State, new: Version) -> int:
    """A schema has one id, under however many subjects."""
    context = context_of(new.subject)
    for other in state.with_guid(new.guid):
        # MD5 can be made to collide, and a GUID says nothing of the language.
        if other.content == new.content and context_of(other.subject) == context:
            return other.id
    return state.last_ids.get(context, 0) + 1


def _check_size(text: str) -> None:
    if len(text.encode()) > MAX_SCHEMA_BYTES:
        raise Refusal(Code.TOO_LARGE, f"a schema holds at most {MAX_SCHEMA_BYTES >> 20} MiB")


def _check_room(state: State, version: Version) -> None:
    _check_size(version.schema)
    if max(version.id, version.version) > MAX_NUMBER:
        raise Refusal(Code.NOT_PERMITTED, f"ids and versions end at {MAX_NUMBER}")
    if len(state.subjects.get(version.subject, ())) >= MAX_VERSIONS_OF_SUBJECT:
        full = f"a subject holds at most {MAX_VERSIONS_OF_SUBJECT:,} versions"
    elif state.count >= MAX_VERSIONS or state.size + len(version.schema) > MAX_TOTAL_LENGTH:
        full = f"the registry holds at most {MAX_VERSIONS:,} versions, {MAX_TOTAL_LENGTH >> 20} MiB"
    else:
        return
    raise Refusal(Code.NOT_PERMITTED, f"{full}; permanently delete some that are not in use")
