"""Our messages and group records are laid out as the definitions in Kafka's own jars say.

This reaches the newest versions, which kio does not know yet.
"""

import json
import re
import zipfile

import pytest

from millweir.protocol.fields import NEVER
from millweir.protocol.layout import FieldKind, fields_of
from millweir.server.groups.stored import Key
from tests.support.java import kafka_libs
from tests.support.messages import message_classes, versions_of

APIS = [cls for cls in message_classes() if getattr(cls, "API_KEY", 10000) < 10000]
CODES = {"bool": "?", "int8": "b", "int16": "h", "uint16": "H", "int32": "i", "int64": "q"}
CODES |= {"float64": "d", "uuid": "16s"}
KINDS = {"string": FieldKind.STRING, "bytes": FieldKind.BYTES, "records": FieldKind.RECORDS}


@pytest.fixture(scope="module")
def definitions():
    """By kind, such as "request", and key."""
    found = {}
    for name in ("kafka-clients", "kafka-group-coordinator"):
        [path] = kafka_libs().glob(f"{name}-[0-9]*.jar")
        with zipfile.ZipFile(path) as jar:
            for file in jar.namelist():
                if re.fullmatch(r"common/message/\w+\.json", file):
                    text = re.sub(r'("(?:\\.|[^"\\])*")|//.*', r"\1", jar.read(file).decode())
                    definition = json.loads(text, strict=False)
                    found[definition["type"], definition.get("apiKey")] = definition
    return found


def versions(text):
    if text == "none":
        return range(0)
    low, _, high = text.removesuffix("+").partition("-")
    return range(int(low), NEVER if text.endswith("+") else int(high or low) + 1)


def compare(struct, fields, version, common):
    ours = [field for field in fields_of(struct, version) if field.present]
    theirs = [field for field in fields if version in versions(field["versions"])]
    # Tagged fields travel by their number, wherever they are declared.
    ours.sort(key=lambda field: -1 if field.tag is None else field.tag)
    theirs.sort(key=lambda field: int(field.get("tag", -1)))
    assert len(ours) == len(theirs), f"{struct.__name__} v{version}"
    for field, definition in zip(ours, theirs, strict=True):
        place = f"{struct.__name__}.{field.name} v{version}"
        shape, kind = field.shape, definition["type"]
        assert field.tag == (int(definition["tag"]) if "tag" in definition else None), place
        nullable = version in versions(definition.get("nullableVersions", "none"))
        assert shape.nullable == nullable or shape.kind is FieldKind.RECORDS, place
        if kind.startswith("[]"):
            assert shape.kind is FieldKind.ARRAY, place
            shape, kind = shape.element, kind[2:]
        elif "int" in kind and kind in CODES:
            assert field.default == int(str(definition.get("default", 0)), 0), place
        elif kind == "bool":
            assert field.default == (definition.get("default") in (True, "true")), place
        if kind in CODES:
            assert shape.code == CODES[kind], place
        elif kind in KINDS:
            assert shape.kind is KINDS[kind], place
        else:
            compare(shape.element, definition.get("fields") or common[kind], version, common)


def check(cls, definition):
    common = {each["name"]: each["fields"] for each in definition.get("commonStructs", ())}
    # Not Produce before v3, which is advertised only to be refused.
    valid = versions(definition["validVersions"])
    assert cls.MAX_VERSION in valid
    for version in set(versions_of(cls)).intersection(valid):
        flexible = version in versions(definition["flexibleVersions"])
        assert flexible == (version >= cls.FLEXIBLE_SINCE)
        compare(cls, definition["fields"], version, common)


@pytest.mark.parametrize("cls", APIS, ids=lambda cls: cls.__name__)
def test_a_message(cls, definitions):
    check(cls, definitions["request" if hasattr(cls, "RESPONSE") else "response", cls.API_KEY])


@pytest.mark.parametrize("key", Key.__subclasses__(), ids=lambda cls: cls.__name__)
def test_a_group_record(key, definitions):
    check(key, definitions["coordinator-key", key.TYPE])
    check(key.VALUE, definitions["coordinator-value", key.TYPE])
