"""JSON, JSON Lines, plain lines and Parquet."""

import gzip
import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from millweir.formats.files.reading import BadFile

OBJECTS = [
    {"id": "007", "name": 'Café, "x"]', "at": "2011-01-25T00:00:00Z", "tags": [1, {"a": None}]},
    {"id": 12, "name": "€", "at": 1295913601000},
]
LINES = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in OBJECTS)
ARRAY = json.dumps(OBJECTS, ensure_ascii=False, indent=2)
SHAPES = {
    "lines": LINES,
    "empty lines": "\n" + LINES.replace("\n", "\n \n"),
    "an array": ARRAY,
    "an array on one line": json.dumps(OBJECTS),
    "indented objects": "\n".join(json.dumps(each, indent=1) for each in OBJECTS),
}


@pytest.mark.parametrize("name", ["saved.json", "saved.jsonl", "saved"])
@pytest.mark.parametrize("shape", SHAPES)
def test_json_is_read_in_any_shape_and_encoding(read, small_pieces, shape, name):
    for encoding, end in [
        ("utf-8", "\n"),
        ("utf-8-sig", "\r\n"),
        ("utf-16", "\r\n"),
        ("cp1252", "\r"),
    ]:
        content = SHAPES[shape].replace("\n", end).encode(encoding)
        found = read(content, name, encoding=encoding, key_field="id", timestamp_field="at")
        assert found.objects == OBJECTS, encoding
        assert (found.keys, found.timestamps) == ([b"007", b"12"], [1295913600000, 1295913601000])


def test_a_json_number_keeps_its_digits(read):
    value = b'{"big":123456789012345678901234567890,"exact":0.10}'
    assert read(value, "a.jsonl").values == read(b"[" + value + b"]", "a.json").values == [value]


def test_lines_that_are_arrays_stay_whole(read):
    assert read('[{"a":1}]\n[{"a":2}]\n', "a.jsonl").values == [b'[{"a":1}]', b'[{"a":2}]']


@pytest.mark.parametrize(
    ("content", "name", "options", "message"),
    [
        ('{"a":1}\n\n{"a":}\n', "a.jsonl", {}, "line 3 is not valid JSON"),
        ('{"a":NaN}\n{NaN:1}\n', "a.jsonl", {}, "line 2 is not valid JSON"),
        ('{"a":1}\nTraceback\n', "a.log", {}, "line 2 is not valid JSON.* --format lines"),
        (b"\x89PNG\r\n\x1a\n\0", "a.png", {}, "NUL bytes"),
        ('[\n{"a":1}\n{"a":2}]', "a.json", {}, "line 3 .* a comma is missing"),
        ('[\n{"a":1},\n', "a.json", {}, "still open"),
        ("[" * 100_000, "a.json", {}, "nested too deeply"),
        ('{"a":1}\n7\n', "a.jsonl", {"key_field": "a"}, "line 2: Expected `object`"),
        ('{"Id":1}\n', "a.jsonl", {"key_field": "id"}, "did you mean 'Id'"),
        ('{"t":"01/02/2011"}\n', "a.jsonl", {"timestamp_field": "t"}, "--date-order"),
        ("a\n", "a.txt", {"key_field": "a", "format": "lines"}, "no fields"),
        ("text", "a.parquet", {}, "cannot be read as Parquet"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_what_cannot_be_read_is_named(read, content, name, options, message):
    with pytest.raises(BadFile, match=message):
        read(content, name, **options)


def test_plain_lines_are_sent_as_they_are(read):
    assert read(b"one\r\n\n \xff two", "a.txt").values == [b"one", b"", b" \xff two"]
    assert read("é\r\n".encode("utf-16"), "a.txt").values == ["é".encode()]
    assert read("[info] started\n", "a.log").values == [b"[info] started"]
    assert "--format csv" in read("a,b,c\n1,2,3\n4,5,6\n", "a.txt").notes[0]


def parquet(int96=False, **columns):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, row_group_size=1, use_deprecated_int96_timestamps=int96)
    return file.getvalue()


def test_parquet_rows_become_objects(read):
    moment = datetime(2011, 1, 25, 0, 0, 0, 500_000, UTC)
    content = parquet(
        id=pa.array(["007", None]).dictionary_encode(),
        at=[moment, moment.replace(microsecond=0)],
        day=[date(2011, 1, 25), None],
        price=[Decimal("2.50"), None],
        ratio=[0.1, float("nan")],
        flag=[True, None],
        blob=[b"\xff", None],
        nested=[{"tags": ["a\n"]}, None],
    )
    found = read(content, "no-suffix", key_field="id", timestamp_field="at")
    assert found.objects == [
        {
            "id": "007",
            "at": "2011-01-25T00:00:00.5Z",
            "day": "2011-01-25",
            "price": 2.5,
            "ratio": 0.1,
            "flag": True,
            "blob": "/w==",
            "nested": {"tags": ["a\n"]},
        },
        dict.fromkeys(found.objects[0]) | {"at": "2011-01-25T00:00:00Z"},
    ]
    assert (found.keys, found.timestamps) == ([b"007", None], [1295913600500, 1295913600000])


def test_a_bad_parquet_timestamp_is_named_by_its_row(read):
    with pytest.raises(BadFile, match="'soon' on row 2"):
        read(parquet(at=["2011-01-25", "soon"]), "a.parquet", timestamp_field="at")


def test_nan_is_sent_as_python_wrote_it(read):
    lines = [b'{"id": "NaN", "loss": NaN}', b'{"id": "b", "loss": [-Infinity, Infinity]}']
    for content, name in [(b"\n".join(lines), "a.jsonl"), (b"[%s]" % b",".join(lines), "a.json")]:
        found = read(content, name, key_field="id")
        assert (found.values, found.keys) == (lines, [b"NaN", b"b"])


@pytest.mark.parametrize(
    ("moment", "text"),
    [
        (pa.array([datetime(9999, 12, 31)]), "9999-12-31T00:00:00"),
        (pa.array([datetime(1, 1, 1, 0, 0, 0, 10)]), "0001-01-01T00:00:00.00001"),
        (pa.array([1_000_000_001], pa.timestamp("ns")), "1970-01-01T00:00:01.000000001"),
        (pa.array([-1], pa.timestamp("ns")), "1969-12-31T23:59:59.999999999"),
    ],
)
@pytest.mark.parametrize("int96", [False, True])
def test_a_parquet_timestamp_is_exact_at_any_depth(read, moment, text, int96):
    content = parquet(
        int96,
        top=moment,
        struct=pa.StructArray.from_arrays([pa.ListArray.from_arrays([0, 1], moment)], ["list"]),
        map=pa.MapArray.from_arrays([0, 1], ["k"], moment),
    )
    found = read(gzip.compress(content), "a.parquet.gz")
    assert found.objects == [{"top": text, "struct": {"list": [text]}, "map": {"k": text}}]


def test_a_time_that_cannot_be_written_is_refused(read):
    far = pa.array([{"t": 1 << 62}], pa.struct([("t", pa.timestamp("us"))]))
    with pytest.raises(BadFile, match="beyond the year 32767"):
        read(parquet(s=far), "a.parquet")


def test_nested_parquet_is_what_duckdb_makes_of_it(read, tmp_path):
    rows = """FROM (VALUES
        ([[1, NULL], [], NULL], {'a': {'b': 'x"'}}, MAP {1: [2.5], 2: NULL},
            TIME '01:02:03.5', '6ccd780c-baba-1026-9564-5b8c656024db'::UUID, 'a'::ENUM('a')),
        (NULL, {'a': NULL}, MAP {}, TIME '10:00:00', NULL, NULL),
        ([], NULL, NULL, NULL, NULL, NULL)) AS t"""
    duckdb.sql(rows).write_parquet(str(tmp_path / "made.parquet"))
    expected = [json.loads(text) for (text,) in duckdb.sql(f"SELECT to_json(t) {rows}").fetchall()]
    assert read((tmp_path / "made.parquet").read_bytes(), "a.parquet").objects == expected


def test_parquet_infinity_is_not_null(read):
    found = read(parquet(x=[float("inf"), float("-inf")]), "a.parquet")
    assert found.objects == [{"x": "Infinity"}, {"x": "-Infinity"}]
