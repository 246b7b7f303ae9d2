"""`millweir.read`, as pandas, Polars and DuckDB use it."""

import json
import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import duckdb
import polars
import pyarrow as pa
import pytest

import millweir
from millweir.failure import MillweirError
from tests.support.programs import run
from tests.support.typed import ITEMS, LANGUAGES, RICH, RICH_SCHEMA, avro, item_schema

NOON = datetime(2020, 1, 31, 12, tzinfo=UTC)


@pytest.fixture
def read(bootstrap):
    return lambda topic, **more: millweir.read(topic, bootstrap_servers=bootstrap, **more)


def ids(reader):
    return sorted(reader.read_all()["id"].to_pylist())


def test_json_has_the_values_that_duckdb_reads_from_the_same_text(topics, read, tmp_path):
    orders = [
        {"id": 2**53 + n, "day": f"2030-01-{n % 28 + 1:02}", "price": n / 4, "to": {"zip": f"0{n}"}}
        | ({"tags": ["a", "ø"]} if n % 3 else {})
        for n in range(3000)
    ]
    topic = topics.create(3)
    topics.send(topic, orders, key=lambda order: str(order["id"]))
    (file := tmp_path / "orders.json").write_text("\n".join(map(json.dumps, orders)))
    query = 'SELECT id, day, price, "to", tags FROM rows ORDER BY id'

    def answer(rows):
        return duckdb.sql(query).fetchall()

    assert answer(read(topic)) == answer(duckdb.read_json(str(file)))
    frame = read(topic).read_pandas()
    assert list(frame["_key"]) == list(frame["id"].astype(str))
    assert set(frame["_partition"]) == {0, 1, 2}
    assert polars.DataFrame(read(topic))["price"].sum() == sum(each["price"] for each in orders)


def test_it_starts_no_jvm_and_imports_no_spark(topics):
    topics.send(topic := topics.create(), [{"id": 1}])
    program = (
        "import millweir, sys\n"
        f"print(millweir.read({topic!r}, None, None, {topics.bootstrap!r}).read_all()['id'][0])\n"
        "print([name for name in sys.modules if name.startswith(('pyspark.', 'py4j'))])"
    )
    assert run([sys.executable, "-c", program]).stdout == "1\n[]\n"


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_typed_topic_is_read_by_its_schema(typed, read, language):
    typed.send_typed(topic := typed.create(), item_schema(language), ITEMS)
    assert read(topic, columns=["id", "item"]).read_all().to_pylist() == ITEMS


def test_a_foreign_registry_gives_exact_values_and_typed_keys(foreign, read):
    key = (avro(("n", "long"), name="Key"), lambda value: {"n": 7})
    foreign.send_typed(topic := foreign.create(), RICH_SCHEMA, [RICH], key=key)
    [row] = read(topic, schema_registry_url=foreign.url).read_all().to_pylist()
    spelled = {"id": str(RICH["id"]), "tags": list(RICH["tags"].items())}
    assert {name: row[name] for name in RICH} == RICH | spelled
    assert row["_key"] == {"n": 7}


def test_times_pick_records_whatever_their_order(topics, read):
    minutes = [5, 0, 9, 3, 20, 4, 1]
    stamp = lambda value: int((NOON + timedelta(minutes=value["id"])).timestamp() * 1000)  # noqa: E731
    topics.send(topic := topics.create(), [{"id": n} for n in minutes], timestamp=stamp)
    topics.send(topic, [{"id": 99}])

    assert ids(read(topic, start=NOON + timedelta(minutes=3), end="2020-01-31T12:09")) == [3, 4, 5]
    assert ids(read(topic, start=date(2020, 1, 31), end="2020-01-31T13:02+01:00")) == [0, 1]
    assert ids(read(topic, start="1h")) == ids(read(topic, start=timedelta(hours=1))) == [99]
    assert ids(read(topic, start=2, end=4)) == [3, 9]
    assert ids(read(topic, start=-2)) == [1, 99]


def test_an_empty_stretch_has_the_topics_columns(topics, read):
    topics.send(topic := topics.create(), [{"id": 1}])
    assert ids(read(topic, start="2999-01-01")) == ids(read(topic, end="2001-01-01")) == []
    assert read(topics.create()).read_all().num_rows == 0


def test_only_what_was_committed_at_the_call_is_read(topics, read):
    topic, producer = topics.create(), topics.producer(transactional_id=topics.prefix)
    producer.init_transactions()
    for number, end in enumerate([producer.commit_transaction, producer.abort_transaction]):
        producer.begin_transaction()
        producer.produce(topic, json.dumps({"id": number}))
        producer.flush()
        end()
    reader = read(topic)
    topics.send(topic, [{"id": 2}])
    assert ids(reader) == [0]


@pytest.mark.parametrize("columns", [None, ["to"]])
@pytest.mark.parametrize("rare", [{"to": {"zip": "x"}}, {"to": {"zip": 1, "floor": 2}}])
def test_a_record_that_the_sample_missed_is_never_changed_to_fit(topics, read, rare, columns):
    usual = [{"to": {"zip": 1}}]
    topics.send(topic := topics.create(), usual * 50 + [rare] + usual * 949)
    with pytest.raises(MillweirError, match=r"at offset 50 of .*sample_size=None"):
        read(topic, sample_size=8, columns=columns).read_all()
    assert read(topic, sample_size=None, columns=columns).read_all()["to"][50].as_py() == rare["to"]


def test_a_schema_says_the_types_and_which_fields_count(topics, read):
    topics.send(topic := topics.create(), ['{"price": 0.10, "note": 1}'])
    rows = read(topic, schema=pa.schema({"price": pa.decimal128(9, 2)})).read_all()
    assert rows.column_names == ["price", "_key", "_partition", "_offset", "_timestamp"]
    assert rows["price"].to_pylist() == [Decimal("0.10")]


def test_other_values_and_keys_come_as_text_or_bytes(topics, read):
    topics.send(topic := topics.create(), ["one", None], key=b"\xff", headers=[("h", b"v")])
    assert read(topic).read_all().select([0, 1]).to_pylist() == [{"_value": "one", "_key": b"\xff"}]
    assert read(topic, columns=["_deleted", "_headers"]).read_all().to_pylist() == [
        {"_deleted": is_deleted, "_headers": [{"key": "h", "value": b"v"}]}
        for is_deleted in (False, True)
    ]


def test_records_that_are_gone_stop_it_unless_they_may_be_skipped(topics, read):
    topics.send(topic := topics.create(), [{"id": n} for n in range(4)])
    topics.delete_before(topic, 0, 2)
    with pytest.raises(MillweirError, match=r"offsets 1 to 1 .* were deleted .* skip_lost=True"):
        read(topic, start=1).read_all()
    assert ids(read(topic, start=1, skip_lost=True)) == ids(read(topic)) == [2, 3]


def test_memory_holds_a_few_fetches_however_long_the_topic(topics, read):
    topics.send(topic := topics.create(), [{"pad": "x" * 100_000}] * 1500)
    before = pa.total_allocated_bytes()
    held = [(len(rows), pa.total_allocated_bytes() - before) for rows in read(topic, sample_size=8)]
    assert sum(count for count, _ in held) == 1500
    assert max(size for _, size in held) < 100 * 2**20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"columns": ["ID"]}, "has no column ID; did you mean id?"),
        ({"columns": "id"}, "columns takes a list"),
        ({"start": "yesterday"}, "start takes start, end, an offset, a time"),
        ({"end": 1.5}, "end takes a datetime"),
        ({"start": 5, "end": 2}, "start (5) is after end (2)"),
        ({"sample_size": 0}, "sample_size takes"),
    ],
)
def test_a_wrong_argument_is_named(topics, read, arguments, message):
    topics.send(topic := topics.create(), [{"id": 1}])
    with pytest.raises(MillweirError) as refusal:
        read(topic, **arguments)
    assert message in str(refusal.value)
