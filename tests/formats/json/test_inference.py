"""No value is changed to fit an inferred column, also when the column is widened later."""

import duckdb
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from millweir.failure import MillweirError
from millweir.formats.json.inference import JsonInference
from millweir.formats.json.parser import JsonParser
from tests.support.json_values import (
    NUMBERS,
    STRINGS,
    VALUES,
    column,
    inferred,
    is_as_sent,
    loads,
    objects_of,
)

TIME, LOCAL = pa.timestamp("us", "UTC"), pa.timestamp("us")
BIG = "9007199254740993"
BATCHES = st.sampled_from([NUMBERS, STRINGS, VALUES]).flatmap(
    lambda values: st.lists(st.lists(objects_of(values), max_size=3), min_size=1, max_size=4)
)
generated = settings(derandomize=True, deadline=None, max_examples=150, database=None)


def of_v(*texts):
    return [f'{{"v": {text}}}' for text in texts]


def stored(fields):
    return pa.ipc.read_schema(pa.schema(fields).serialize())


@pytest.mark.parametrize(
    ("texts", "kind"),
    [
        (["1", "null", BIG], pa.int64()),
        (["1", "2.5", "NaN", "6.02e23", "0.30000000000000004"], pa.float64()),
        (["1", "-0"], pa.float64()),
        (["0.5", BIG], pa.decimal128(38, 1)),
        (["12345678901234567.80"], pa.decimal128(38, 2)),
        (["1", str(10**19)], pa.decimal128(38, 0)),
        (["NaN", BIG], pa.string()),
        (["1e400"], pa.string()),
        (["10115", '"01067"'], pa.string()),
        (['"10115"'], pa.string()),
        (['"0001-01-01"', '"9999-12-31"'], pa.date32()),
        (['"0000-01-01"'], pa.string()),
        (['"2030-01-02"', '"2030-01-02T03:04"'], pa.string()),
        (['"2030-01-02 03:04"', '"2030-01-02T03:04:05.5"'], LOCAL),
        (['"2030-01-02T03:04Z"', '"2030-07-01 12:00:00.1234560+02"'], TIME),
        (['"2030-01-02T03:04Z"', '"2030-01-02T03:04"'], pa.string()),
        (['"2030-07-01T12:00:00.123456789Z"'], pa.string()),
        (['"2030-01-02 0304"'], pa.string()),
        (['"2030-01-02 10:00-11:00"'], pa.string()),
        (["null"], pa.string()),
        (["[]", "[true]"], pa.list_(pa.bool_())),
        (['{"b": 1}', '{"a": {}}'], pa.struct({"b": pa.int64(), "a": pa.string()})),
        ([f'{{"id{n}": 1}}' for n in range(201)], pa.string()),
    ],
    ids=lambda each: str(each)[:50],
)
def test_the_narrowest_type_that_changes_no_value_is_inferred(texts, kind):
    assert [field.type for field in inferred("!", "[1]", None, *of_v(*texts))] == [kind]


@generated
@given(BATCHES)
def test_all_that_was_seen_arrives_as_it_was_sent(batches):
    inference, texts = JsonInference(), [text for batch in batches for text in batch]
    for batch in batches:
        inference.add(column(*batch))
    assert pa.schema(inference.fields) == pa.schema(inferred(*texts))
    rows, problems = JsonParser(inference.fields, strict=True).parse(column(*texts))
    assert problems == {}
    assert all(map(is_as_sent, rows.to_pylist(), map(loads, texts)))


@generated
@given(BATCHES)
def test_what_comes_later_is_a_misfit_or_widens_a_column_and_changes_nothing_in_it(batches):
    fields, kept = [], []
    for batch in batches:
        fields = stored(inferred(*batch, known=fields))
        parser = JsonParser(fields, strict=True)
        problems = parser.parse(column(*batch)).problems
        kept += [text for at, text in enumerate(batch) if at not in problems]
        rows, problems = parser.parse(column(*kept))
        assert problems == {}
        assert all(map(is_as_sent, rows.to_pylist(), map(loads, kept)))
    assert kept[: len(batches[0])] == batches[0]


@pytest.mark.parametrize(
    ("first", "then", "kind", "misfits"),
    [
        (["null"], ["1"], pa.int64(), []),
        (["[]"], ["[1.5]"], pa.list_(pa.float64()), []),
        (["10"], ["10.5", '"n/a"'], pa.float64(), [1]),
        ([BIG], ["10.5"], pa.decimal128(38, 1), []),
        (["1"], [str(2**63)], pa.decimal128(38, 0), []),
        ([BIG, "0.5"], ["0.25"], pa.decimal128(38, 2), []),
        (["1"], ["1e400", "2"], pa.int64(), [0]),
        (["0.5"], [BIG], pa.float64(), [0]),
        (["10115"], ['"01067"'], pa.int64(), [0]),
        (['"2030-01-02"'], ['"2030-01-02T03:04Z"'], pa.date32(), [0]),
        (['{"a": 1}'], ['{"b": 1, "a": 0.5}'], pa.struct({"a": "double", "b": "int64"}), []),
    ],
    ids=str,
)
def test_a_column_is_widened_only_where_its_values_stay(first, then, kind, misfits):
    known = stored(inferred(*of_v(*first)))
    fields = inferred(*of_v(*then), known=known)
    assert fields[0].type == kind
    assert list(JsonParser(fields, strict=True).parse(column(*of_v(*then))).problems) == misfits


def test_one_number_that_nothing_holds_does_not_end_the_widening():
    fields = []
    for text in ("1", "1e400", "0.5"):
        fields = inferred(*of_v(text), known=fields)
    assert fields[0].type == pa.decimal128(38, 1)


def test_columns_stored_without_what_was_seen_take_the_times_that_they_took():
    known = pa.schema({"n": pa.int64(), "t": TIME, "s": pa.string()})
    value = '{"n": 0.5, "t": "2030-01-02 03:04", "s": 1}'
    fields = stored(inferred(value, known=stored(inferred(known=known))))
    assert fields.types == [pa.decimal128(38, 1), TIME, pa.string()]
    assert JsonParser(fields, strict=True).parse(column(value)).problems == {}


def test_a_field_past_the_limit_gets_no_column(monkeypatch):
    monkeypatch.setattr("millweir.formats.json.inference.MAX_COLUMNS", 2)
    values = ['{"a": 1, "b": 1}', '{"c": 1}']
    problems = JsonParser(inferred(*values), strict=True).parse(column(*values)).problems
    assert problems == {1: "the field c is not in the schema"}


def test_what_a_newer_release_has_seen_is_refused():
    field = pa.field("v", "int64", metadata={"millweir.json.seen": '{"version": 2, "seen": 0}'})
    with pytest.raises(MillweirError, match="a newer millweir"):
        JsonInference([field])


@settings(generated, max_examples=30)
@given(
    st.lists(
        st.fixed_dictionaries(
            {
                "n": st.integers(-(2**63), 2**63 - 1).map(str),
                "x": st.floats(allow_nan=False, allow_infinity=False).map(repr),
                "day": st.dates().map(lambda day: f'"{day}"'),
                "at": st.datetimes().map(lambda at: f'"{at.isoformat()}"'),
                "list": st.lists(st.integers(0, 9), min_size=1).map(str),
            }
        ),
        min_size=1,
    )
)
def test_duckdb_reads_the_same_values_with_the_inferred_types(records):
    texts = ["{" + ",".join(f'"{k}":{v}' for k, v in each.items()) + "}" for each in records]
    fields = inferred(*texts)
    ours = pa.Table.from_struct_array(JsonParser(fields, strict=True).parse(column(*texts)).rows)
    relation = duckdb.from_arrow(ours)
    kinds = ",".join(f'"{n}":"{k}"' for n, k in zip(relation.columns, relation.types, strict=True))
    query = "SELECT unnest(json_transform_strict(text, ?)) FROM unnest(?) AS sent(text)"
    assert duckdb.execute(query, ["{" + kinds + "}", texts]).fetchall() == relation.fetchall()
