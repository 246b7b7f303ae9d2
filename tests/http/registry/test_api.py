"""Confluent's routes, one node."""

import hashlib
import json
from uuid import UUID

import pytest

from millweir.protocol.messages.registry import MAX_BODY_BYTES
from millweir.schemas.references import MAX_REFERENCE_DEPTH, MAX_REFERENCES, MAX_SCHEMA_BYTES
from tests.support.registry import OPTIONAL, record, reference


def test_a_schema_is_found_by_id_guid_version_and_text(rest, subject):
    schema = record("found")
    id = rest.register(subject, schema)
    latest = rest.read(f"subjects/{subject}/versions/latest")
    assert (latest["subject"], latest["version"], latest["id"]) == (subject, 1, id)
    assert json.loads(latest["schema"]) == json.loads(schema)
    for path in (f"schemas/ids/{id}", f"schemas/guids/{latest['guid']}"):
        assert rest.read(path)["schema"] == latest["schema"]
    for path in (f"schemas/ids/{id}/schema", f"subjects/{subject}/versions/1/schema"):
        assert rest.read(path) == json.loads(schema)
    assert rest.read(f"subjects/{subject}/versions/-1") == latest
    assert rest.ok("POST", f"subjects/{subject}", schema=f" {schema}\n") == latest
    assert rest.read(f"schemas/ids/{id}/versions") == [{"subject": subject, "version": 1}]
    assert rest.read(f"schemas/guids/{latest['guid']}/ids") == [{"context": ".", "id": id}]
    assert rest.read(f"schemas?subjectPrefix={subject}") == [latest]
    assert sorted(rest.read("schemas/types")) == ["AVRO", "JSON", "PROTOBUF"]
    assert rest.read(f"associations/resources/-/{subject}?resourceType=topic") == []


def test_one_schema_has_one_id_under_every_subject(rest, subject):
    id = rest.register(subject, record("shared"))
    assert rest.register(subject, record("shared")) == id
    assert rest.register(f"{subject}%2Fa.proto", record("shared")) == id
    assert rest.read(f"subjects/{subject}/versions") == [1]
    assert rest.read(f"schemas/ids/{id}/subjects") == [subject, f"{subject}/a.proto"]
    assert rest.read(f"subjects?subjectPrefix={subject}&offset=1&limit=1") == [f"{subject}/a.proto"]


def test_a_guid_is_the_md5_of_the_text_the_references_and_the_metadata(rest, subject):
    rest.register(f"{subject}.part", record("a", name="Part"))
    more = {
        "references": [reference("Part", f"{subject}.part")],
        "metadata": {"properties": {"z": "1", "owner": "shop"}},
    }
    found = rest.read(
        f"schemas/ids/{rest.register(subject, record(p={'type': 'Part'}), **more)}",
    )
    hashed = f"{found['schema']}Part{subject}.part\0\0\0\1\1ownershopz1"
    assert UUID(found["guid"]).bytes == hashlib.md5(hashed.encode()).digest()


def test_what_is_missing_or_malformed_has_confluents_code(rest, subject):
    assert rest.code("GET", f"subjects/{subject}/versions") == 40401
    assert rest.code("POST", f"subjects/{subject}", schema=record()) == 40401
    rest.register(subject, record())
    register = f"subjects/{subject}/versions"
    assert rest.code("GET", f"{register}/2") == 40402
    assert {rest.code("GET", f"{register}/{each}") for each in ("0", "x", "9" * 5000)} == {42202}
    assert rest.code("POST", f"subjects/{subject}", schema=record("other")) == 40403
    for path in ("ids/2000000000", "ids/x", "guids/x", f"guids/{UUID(int=1)}"):
        assert rest.code("GET", f"schemas/{path}") == 40403
    for body in ({"schema": "{"}, {"schema": ""}, {"schema": '"int"', "schemaType": "XML"}):
        assert rest.code("POST", register, **body) == 42201
    assert rest.code("POST", register, schema=5) == 422
    assert rest.code("POST", "subjects/a%00b/versions", schema='"int"') == 42208
    assert rest.code("GET", "subjects/%ff/versions") == 400
    assert rest.code("GET", "subjects/a/b/c/d/e/f") == 404
    assert rest.code("PUT", register, schema="") == 405
    for body in (b"{", b"\xff", b'{"x":' + b"[" * 100_000):
        response = rest.post(register, content=body, headers={"content-type": "application/json"})
        assert response.status_code == 400


ADDS = record("a", "b"), "backward"
DROPS = record(), "forward"
BOTH = record("a", b=OPTIONAL), None


@pytest.mark.parametrize("level", ["NONE", "BACKWARD", "FORWARD", "FULL"])
@pytest.mark.parametrize(("schema", "breaks"), [ADDS, DROPS, BOTH], ids=["adds", "drops", "both"])
def test_each_level_refuses_what_breaks_it(rest, subject, level, schema, breaks):
    assert rest.ok("PUT", f"config/{subject}", compatibility=level) == {"compatibility": level}
    rest.register(subject, record("a"))
    is_refused = breaks is not None and level in ("FULL", breaks.upper())
    for against in ("versions", "versions/latest", "versions/1"):
        verdict = rest.ok("POST", f"compatibility/subjects/{subject}/{against}", schema=schema)
        assert verdict == {"is_compatible": not is_refused}
    response = rest.post(f"subjects/{subject}/versions", json={"schema": schema})
    assert response.status_code == (409 if is_refused else 200)
    assert rest.read(f"subjects/{subject}/versions") == ([1] if is_refused else [1, 2])


@pytest.mark.parametrize("level", ["BACKWARD", "FORWARD", "FULL"])
def test_only_a_transitive_level_looks_past_the_latest_version(rest, subject, level):
    rest.register(subject, record(size=OPTIONAL))
    rest.register(subject, record())
    retyped = record(size={"type": "string", "default": ""})
    rest.ok("PUT", f"config/{subject}", compatibility=f"{level}_TRANSITIVE")
    code, message = rest.refusal("POST", f"subjects/{subject}/versions", schema=retyped)
    assert code == 409
    assert all(part in message for part in ("size", "version 1", f"{level}_TRANSITIVE"))
    rest.ok("PUT", f"config/{subject}", compatibility=level)
    rest.register(subject, retyped)


def test_the_default_is_backward_and_a_language_cannot_change(rest, subject):
    assert rest.read("config") == {"compatibilityLevel": "BACKWARD"}
    assert rest.code("GET", f"config/{subject}") == 40408
    assert rest.read(f"config/{subject}?defaultToGlobal=true") == rest.read("config")
    rest.register(subject, '"string"')
    body = {"schema": '{"type": "string"}', "schemaType": "JSON"}
    assert rest.code("POST", f"subjects/{subject}/versions", **body) == 409
    assert rest.code("PUT", f"config/{subject}", compatibility="SIDEWAYS") == 42203
    assert rest.code("PUT", f"config/{subject}", overrideRuleSet={"domainRules": []}) == 422
    rest.ok("PUT", f"config/{subject}", compatibility="none")
    rest.register(subject, **body)
    assert rest.ok("DELETE", f"config/{subject}") == {"compatibilityLevel": "NONE"}
    assert rest.code("GET", f"config/{subject}") == 40408


def test_normalizing_makes_one_schema_of_two_spellings(rest, subject):
    one, other = '{"title":"t","type":"object"}', '{"type":"object","title":"t"}'
    id = rest.register(subject, other, schemaType="JSON")
    assert rest.code("POST", f"subjects/{subject}", schema=one, schemaType="JSON") == 40403
    found = rest.ok("POST", f"subjects/{subject}?normalize=true", schema=one, schemaType="JSON")
    assert found["id"] == id
    rest.ok("PUT", f"config/{subject}", normalize=True)
    assert rest.register(subject, one, schemaType="JSON") == id


def test_a_soft_delete_keeps_the_id_and_a_hard_one_follows_it(rest, subject):
    first, second = (
        rest.register(subject, each) for each in (record("gone"), record(name="Order"))
    )
    version = f"subjects/{subject}/versions/1"
    assert rest.code("DELETE", f"{version}?permanent=true") == 40407
    assert rest.ok("DELETE", version) == 1
    assert rest.code("DELETE", version) == 40406
    assert rest.code("GET", version) == 40402
    assert rest.read(f"{version}?deleted=true")["id"] == first
    assert "gone" in rest.read(f"schemas/ids/{first}")["schema"]
    assert rest.read(f"subjects/{subject}/versions?deletedOnly=true") == [1]
    assert rest.ok("DELETE", f"{version}?permanent=true") == 1
    assert rest.code("GET", f"schemas/ids/{first}") == 40403

    assert rest.code("DELETE", f"subjects/{subject}?permanent=true") == 40405
    assert rest.ok("DELETE", f"subjects/{subject}") == [2]
    assert rest.code("DELETE", f"subjects/{subject}") == 40404
    assert subject not in rest.read("subjects")
    assert subject in rest.read("subjects?deleted=true")
    assert rest.register(subject, record()) == second
    assert rest.read(f"subjects/{subject}/versions") == [3]
    rest.ok("PUT", f"config/{subject}", compatibility="NONE")
    assert rest.erase(f"subjects/{subject}") == [2, 3]
    assert rest.code("GET", f"config/{subject}") == 40408
    assert rest.register(subject, record("gone")) > first


def test_a_reference_is_pinned_and_cannot_be_deleted_from_under_its_user(rest, subject):
    part, order = f"{subject}.part", record(part={"type": "Part"})
    register = f"subjects/{subject}/versions"
    code, message = rest.refusal(
        "POST", register, schema=order, references=[reference("Part", part)]
    )
    assert code == 42201 and part in message
    rest.register(part, record("a", name="Part"))
    id = rest.register(subject, order, references=[reference("Part", part, -1)])
    assert rest.read(f"schemas/ids/{id}")["references"] == [reference("Part", part, 1)]
    assert rest.read(f"subjects/{part}/versions/1/referencedby") == [id]
    assert rest.code("DELETE", f"subjects/{part}") == 42206

    rest.ok("PUT", f"config/{part}", compatibility="NONE")
    rest.register(part, record("a", "b", name="Part"))
    assert rest.code("POST", register, schema=order, references=[reference("Part", part, 2)]) == 409

    rest.ok("DELETE", f"subjects/{subject}")
    rest.ok("DELETE", f"subjects/{part}")
    assert rest.code("DELETE", f"subjects/{part}?permanent=true") == 42206
    again = {"schema": order, "references": [reference("Part", part)]}
    assert rest.code("POST", register, **again) == 42201


def test_read_only_mode_refuses_every_change_but_finds_what_is_there(rest, subject):
    id = rest.register(subject, record("kept"))
    assert rest.code("GET", f"mode/{subject}") == 40409
    assert rest.code("PUT", f"mode/{subject}", mode="SLEEP") == 42204
    rest.ok("PUT", f"mode/{subject}", mode="READONLY")
    assert rest.register(subject, record("kept")) == id
    assert rest.code("POST", f"subjects/{subject}/versions", schema=record()) == 42205
    assert rest.code("DELETE", f"subjects/{subject}") == 42205
    assert rest.code("PUT", f"config/{subject}", compatibility="NONE") == 42205
    assert rest.ok("DELETE", f"mode/{subject}") == {"mode": "READONLY"}
    assert rest.read(f"mode/{subject}?defaultToGlobal=true") == {"mode": "READWRITE"}
    rest.register(subject, record())


def test_import_mode_takes_ids_versions_and_the_text_as_they_are(rest, subject):
    register, id = f"subjects/{subject}/versions", 700_000
    taken = rest.register(f"{subject}.other", record("taken"))
    assert rest.code("POST", register, schema=record("a"), id=id) == 42205
    assert rest.code("PUT", f"mode/{subject}.other", mode="IMPORT") == 42205
    rest.ok("PUT", f"mode/{subject}", mode="IMPORT")
    assert rest.code("POST", register, schema=record("a")) == 42205
    assert rest.code("POST", register, schema=record("a"), id=taken) == 42205
    for _ in range(2):
        assert rest.register(subject, record("a"), id=id, version=4) == id
    assert rest.register(subject, record("a", "incompatible"), id=id + 1, version=9) == id + 1
    assert rest.code("POST", register, schema=record("c"), id=id + 2, version=4) == 42205
    assert rest.read(register) == [4, 9]
    assert rest.read(f"schemas/ids/{id}")["schema"] == record("a")
    rest.ok("DELETE", f"mode/{subject}")
    assert rest.register(subject, record("a")) == id
    assert rest.register(subject, record(after_import=OPTIONAL)) == id + 2
    assert rest.read(register) == [4, 9, 10]


def test_rules_are_kept_and_pass_to_the_next_version(rest, subject):
    rules = {"domainRules": [{"name": "hide", "kind": "TRANSFORM", "type": "ENCRYPT"}]}
    first = rest.register(subject, record("a"), ruleSet=rules, metadata={"properties": {"v": "1"}})
    rest.register(subject, record(), metadata={"properties": {"v": "2"}})
    assert rest.read(f"subjects/{subject}/versions/2")["ruleSet"] == rules
    assert rest.read(f"subjects/{subject}/metadata?key=v&value=1")["id"] == first
    assert rest.register(subject, record("a")) == first


def test_a_context_has_ids_and_settings_of_its_own(rest, unique_name):
    context = f":.{unique_name}:"
    rest.ok("PUT", f"config/{context}", compatibility="NONE")
    assert rest.register(f"{context}part", record("a", name="Part")) == 1
    assert rest.register(f"{context}part", record("b", name="Part")) == 2
    uses = {"schema": record(p={"type": "Part"}), "references": [reference("Part", "part", 2)]}
    assert rest.register(f"{context}order", **uses) == 3
    assert "Part" in rest.read(f"schemas/ids/2?subject={context}")["schema"]
    assert f".{unique_name}" in rest.read("contexts")


def test_what_is_past_a_limit_is_refused(rest, subject):
    register = f"subjects/{subject}/versions"
    assert rest.code("POST", register, schema='"int"'.ljust(MAX_SCHEMA_BYTES + 1)) == 42209
    assert rest.code("POST", register, schema=" " * MAX_BODY_BYTES) == 413
    many = [reference(f"n{n}", subject) for n in range(MAX_REFERENCES + 1)]
    assert "references" in rest.refusal("POST", register, schema='"int"', references=many)[1]
    chain = []
    for depth in range(MAX_REFERENCE_DEPTH + 1):
        rest.register(f"{subject}.{depth}", record(name=f"R{depth}"), references=chain)
        chain = [reference(f"R{depth}", f"{subject}.{depth}")]
    assert "deep" in rest.refusal("POST", register, schema=record(), references=chain)[1]
    largest = json.dumps({"description": "\\" * (MAX_SCHEMA_BYTES // 2 - 20)})
    id = rest.register(subject, largest, schemaType="JSON")
    assert rest.read(f"schemas/ids/{id}/schema") == json.loads(largest)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"content-type": "application/json", "origin": "https://other.example"}, 403),
        ({"content-type": "application/json", "sec-fetch-site": "same-site"}, 403),
        ({"content-type": "application/json", "host": "rebound.example"}, 421),
        ({"content-type": "text/plain; application/json"}, 415),
        ({"content-type": "application/x-www-form-urlencoded"}, 415),
        ({}, 415),
    ],
)
def test_another_sites_page_cannot_register(rest, subject, headers, status):
    body = json.dumps({"schema": record()})
    response = rest.post(f"subjects/{subject}/versions", content=body, headers=headers)
    assert response.status_code == status
    assert subject not in rest.read("subjects")
    preflight = rest.options(f"subjects/{subject}", headers={"origin": "https://other.example"})
    assert preflight.status_code == 403
