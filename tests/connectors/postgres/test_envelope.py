"""The native loops against Python's own JSON and base64."""

import base64
import json

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from millweir.connectors.postgres import rows
from millweir.connectors.postgres.envelope import Envelope
from millweir.schemas.captured import Column, Table, Type

TEXT, BYTES = (Type("base", "pg_catalog", name, name) for name in ("text", "bytea"))
COLUMNS = (
    Column(1, 'k"', TEXT),
    Column(2, "b", BYTES),
    Column(3, "a", Type("array", "pg_catalog", "_text", "text[]", TEXT)),
)
ESCAPES = str.maketrans({"\\": "\\\\", "\n": "\\n", "\t": "\\t", "\r": "\\r", "\v": "\\v"})
texts = st.text(st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from('\\"{,N'))


def line(key, data, items):
    quoted = (item.replace("\\", "\\\\").replace('"', '\\"') for item in items)
    cells = key, "\\x" + data.hex(), "{" + ",".join(f'"{item}"' for item in quoted) + "}"
    return memoryview(("\t".join(cell.translate(ESCAPES) for cell in cells) + "\n").encode())


@given(st.lists(st.tuples(texts, st.binary(), st.lists(texts)), min_size=1))
def test_any_text_and_bytes_arrive_and_keys_are_spelled_as_earlier_releases_did(table):
    envelope = Envelope(Table("1", "public", "t", (1, 1), ('k"',), COLUMNS), "shop", "db", 1)
    keys, values, serial = envelope.records(rows.of_lines([line(*r) for r in table], 3, 0, 0), 0)
    assert keys.to_pylist() == [msgspec.json.encode({'k"': key}) for key, _, _ in table]
    assert [json.loads(value)["after"] for value in values.to_pylist()] == [
        {'k"': key, "b": base64.b64encode(data).decode(), "a": items} for key, data, items in table
    ]
    assert serial == len(table)
