"""Records that are rows themselves, in no envelope. With a key, a tombstone deletes its row."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.changes.changes import Changes
from millweir.formats.changes.shape import Shape, inferred, with_declared
from millweir.formats.json.format import JSON
from millweir.formats.value_format import Parsed, ValueFormat, whole_column


class PlainRecords:
    def __init__(
        self,
        records: pa.Table,
        key: tuple[str, ...],
        values: ValueFormat,
        keys: ValueFormat | None,
    ) -> None:
        """`keys` is given if they have a schema."""
        self._records = records
        self._key = key
        self._format = values
        self._values = values.values(records)
        self._keys = keys

    def shape_after(self, known: Shape, declared: Mapping[str, pa.DataType]) -> Shape:
        """A field of the key that only the records' keys have is a column too."""
        columns = inferred(with_declared(known.columns, declared), self._format, self._values)
        for name, field in self._key_fields.items():
            if name not in columns.names:
                columns = columns.append(field.with_name(name).with_nullable(True))
        return Shape(columns, self._key)

    def changes(self, shape: Shape) -> Changes:
        written, problems = self._format.parser(shape.columns, strict=True).parse(self._values)
        deleted = pa.nulls(len(written), written.type)
        is_tombstone = pc.and_(
            self._values.is_null(), whole_column(self._records, "key").is_valid()
        )
        is_keyed = self._key and set(self._key) <= set(shape.columns.names)
        if is_keyed and (is_tombstone.true_count or self._key_fields):
            fields = [pa.field(name, shape.columns.field(name).type) for name in self._key]
            keys, unread = self._parse_keys(fields, is_tombstone)
            problems |= {
                at: f"the value is null, and the record's key names no row ({why})"
                for at, why in unread.items()
                if is_tombstone[at].as_py()
            }
            deleted = _with_keys(deleted, keys, pc.invert(is_tombstone))
            written = _with_keys(written, keys, written.is_null())
        return Changes.of(deleted, written, self._key, problems, {})

    @cached_property
    def _key_fields(self) -> dict[str, pa.Field]:
        """By column, its field in the keys' schema. A schema that is no record has one field."""
        if self._keys is None:
            return {}
        inference = self._keys.inference()
        inference.add(self._keys.values(self._records))
        fields = {field.name: field for field in inference.fields}
        if len(self._key) == 1 and list(fields) == ["value"]:
            return {self._key[0]: fields["value"]}
        return {name: fields[name] for name in self._key if name in fields}

    def _parse_keys(self, fields: list[pa.Field], is_tombstone: pa.BooleanArray) -> Parsed:
        if self._keys is not None:
            own = [f.with_name(self._key_fields.get(f.name, f).name) for f in fields]
            rows, problems = self._keys.parser(own, strict=False).parse(
                self._keys.values(self._records)
            )
            return Parsed(pa.StructArray.from_arrays(rows.flatten(), fields=fields), problems)
        keys = pc.if_else(is_tombstone, whole_column(self._records, "key"), None)
        wrapped = JSON.parser([pa.field("payload", pa.string())], strict=False).parse(
            pc.if_else(pc.starts_with(keys, '{"schema"'), keys, None)
        )
        keys = pc.coalesce(wrapped.rows.flatten()[0].cast(pa.binary()), keys)
        parser = JSON.parser(fields, strict=False)
        rows, problems = parser.parse(keys)
        if len(fields) > 1:
            return Parsed(rows, problems)
        # Otherwise the key is its one field's value, as text.
        texts = pc.if_else(rows.flatten()[0].is_null(), keys, None)
        escaped = pc.replace_substring(pc.replace_substring(texts, "\\", "\\\\"), '"', '\\"')
        name = b"{%b:" % JSON.encode(fields[0].name)
        bare, problems = parser.parse(pc.binary_join_element_wise(name, escaped, b"}", b'"'))
        column = pc.coalesce(rows.flatten()[0], bare.flatten()[0])
        return Parsed(pa.StructArray.from_arrays([column], fields=fields), problems)


def _with_keys(rows: pa.StructArray, keys: pa.StructArray, nulls: pa.Array) -> pa.StructArray:
    """A row's own value comes first."""
    given = dict(zip(keys.type.names, keys.flatten(), strict=True))
    columns = []
    for name, own in zip(rows.type.names, rows.flatten(), strict=True):
        if name in given and own.null_count:
            places = pa.arange(0, len(own))
            chosen = pc.if_else(own.is_valid(), places, pc.add(places, len(own)))
            columns.append(pa.concat_arrays([own, given[name]]).take(chosen))
        else:
            columns.append(own)
    return pa.StructArray.from_arrays(columns, fields=list(rows.type), mask=nulls)
