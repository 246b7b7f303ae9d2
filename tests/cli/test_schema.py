import json

import pytest

from millweir.cli.commands.schema import REFUSED
from tests.support.registry import OPTIONAL, record


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    return write


def test_a_subject_from_its_first_version_to_its_deletion(own_cli, write, unique_name):
    cli, subject = own_cli, f"{unique_name}-value"
    file = write("order.avsc", record(unique_name.replace("-", "_").replace(".", "_")))
    first = cli.one("schema", "register", subject, file)
    assert (first["version"], first["created"]) == (1, True)
    assert cli.one("schema", "register", subject, file) == first | {"created": False}
    write("order.avsc", record(note=OPTIONAL))
    second = cli.one("schema", "register", subject, file, "--compatibility", "backward_transitive")

    row = {"subject": subject, "type": "AVRO", "version": 2, "id": second["id"]}
    assert row in cli.rows("schema", "list")
    described = cli.one("schema", "describe", subject)
    assert (described["versions"], described["compatibility"]) == ([1, 2], "BACKWARD_TRANSITIVE")
    assert json.loads(described["schema"]) == json.loads(file.read_text())
    assert '"name": "note"' in cli.text("schema", "describe", "--id", described["guid"])
    assert f"did you mean {subject}?" in cli.error("schema", "describe", unique_name)

    assert "--yes" in cli.error("schema", "delete", subject)
    assert cli.one("schema", "delete", subject, "--version", 1, "--yes")["versions"] == [1]
    assert cli.one("schema", "describe", "--id", first["id"])["type"] == "AVRO"
    assert cli.one("schema", "delete", subject, "--permanent", "--yes")["versions"] == [1, 2]
    assert "not found" in cli.error("schema", "describe", "--id", first["id"])


def test_check_tells_a_refusal_from_a_failure_and_changes_nothing(
    own_cli, cli_for, shared_broker, write, unique_name
):
    file = write("order.avsc", record("total"))
    assert "no version to check" in own_cli.text("schema", "check", unique_name, file)
    own_cli.text("schema", "register", unique_name, file)
    assert "already version 1" in own_cli.text("schema", "check", unique_name, file)
    write("order.avsc", record("total", note=OPTIONAL))
    by_url = ("--schema-registry-url", shared_broker.schema_registry_url)
    elsewhere = cli_for("127.0.0.1:1")
    assert "BACKWARD" in elsewhere.text("schema", "check", unique_name, file, *by_url)

    write("order.avsc", record(total={"type": "boolean"}))
    status, out, _ = own_cli.run("schema", "check", unique_name, file)
    assert status == REFUSED
    assert "the field total" in out and "TYPE_MISMATCH" in out
    assert "TYPE_MISMATCH" in own_cli.error("schema", "register", unique_name, file)
    write("order.avsc", record(total={"type": "int", "default": "none"}))
    status, out, _ = own_cli.run("schema", "check", unique_name, file, "-o", "json")
    assert (status, json.loads(out)["compatible"]) == (REFUSED, False)
    assert "cannot read" in own_cli.error("schema", "check", unique_name, "missing.avsc")
    assert own_cli.one("schema", "describe", unique_name)["versions"] == [1]


def avro_files(name, kind):
    part = json.loads(record(name="Part", size={"type": kind})) | {"namespace": name}
    return {"order.avsc": record(part={"type": f"{name}.Part"}), "part.avsc": json.dumps(part)}


def protobuf_files(name, kind):
    head = 'syntax = "proto3";'
    imports = f'import "{name}/part.proto"; import "google/protobuf/timestamp.proto";'
    return {
        "order.proto": f"{head} {imports} message Order {{ Part part = 1; }}",
        f"{name}/part.proto": f"{head} message Part {{ {kind.replace('int', 'int32')} size = 1; }}",
    }


def json_files(name, kind):
    order = {"properties": {"part": {"$ref": f"{name}/part.json#/$defs/size"}}}
    part = {"$defs": {"size": {"$ref": "size.json"}}}
    return {
        "order.json": json.dumps(order),
        f"{name}/part.json": json.dumps(part),
        f"{name}/size.json": json.dumps({"type": kind.replace("int", "integer")}),
    }


@pytest.mark.parametrize("files_of", [avro_files, protobuf_files, json_files])
def test_imports_are_registered_and_checked_with_their_file(own_cli, write, unique_name, files_of):
    name = f"for_{files_of.__name__}"
    order, *_ = [write(*each) for each in files_of(name, "int").items()]
    own_cli.text("schema", "check", unique_name, order)
    own_cli.text("schema", "register", unique_name, order)
    [reference] = own_cli.one("schema", "describe", unique_name)["references"]
    assert reference["subject"] == reference["name"] and reference["name"].startswith(name)
    assert not own_cli.one("schema", "register", unique_name, order)["created"]

    alone = write(f"alone/{order.name}", order.read_text())
    assert not own_cli.one("schema", "register", unique_name, alone)["created"]

    before = own_cli.rows("schema", "list")
    *_, changed = [write(*each) for each in files_of(name, "string").items()]
    status, out, _ = own_cli.run("schema", "check", unique_name, order)
    assert status == REFUSED
    assert f"{changed}: " in out and f"{order}: " in out
    own_cli.error("schema", "register", unique_name, order)
    assert own_cli.rows("schema", "list") == before


def test_an_import_leads_to_no_file_outside_the_named_directories(own_cli, write, unique_name):
    secret = write("secret.json", '{"title": "s3cret"}')
    for ref in ("../secret.json", str(secret), secret.as_uri()):
        order = write("schemas/order.json", json.dumps({"$ref": ref}))
        assert "--include" in own_cli.error("schema", "register", unique_name, order)
    own_cli.text("schema", "register", f"{unique_name}.other", write("other.json", "{}"))
    given = f"{secret.as_uri()}={unique_name}.other:1"
    own_cli.text("schema", "register", unique_name, order, "--reference", given)
    order = write("schemas/order.json", '{"$ref": "../secret.json"}')
    own_cli.text("schema", "check", f"{unique_name}.new", order, "-I", secret.parent)


def test_files_that_import_each_other_are_refused(own_cli, write, unique_name):
    write("b.json", '{"items": {"$ref": "a.json"}}')
    first = write("a.json", '{"items": {"$ref": "b.json"}}')
    assert "circle" in own_cli.error("schema", "register", unique_name, first)


def test_one_name_for_two_files_is_refused(own_cli, write, unique_name):
    write("size.json", '{"type": "integer"}')
    write("part/size.json", '{"type": "string"}')
    write("part/part.json", '{"$ref": "size.json"}')
    order = write("order.json", '{"anyOf": [{"$ref": "size.json"}, {"$ref": "part/part.json"}]}')
    assert "rename" in own_cli.error("schema", "register", unique_name, order)
