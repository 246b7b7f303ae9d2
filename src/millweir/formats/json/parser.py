"""Parses a column of JSON objects: natively if they all fit, or else one by one, for the causes."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from millweir.formats.json.values import converter, decode_object
from millweir.formats.value_format import BadValue, Parsed

_MAX_BLOCK = 2**31 - 1


class JsonParser:
    def __init__(self, fields: Iterable[pa.Field], *, strict: bool) -> None:
        """With `strict`, an object with a field that is not among `fields` does not fit."""
        self._type = pa.struct(fields)
        self._strict = strict
        self._convert = converter(self._type, strict=strict)
        self._native_type = _as_read_natively(self._type)

    def parse(self, values: pa.BinaryArray) -> Parsed:
        if (rows := self.parse_natively(values)) is not None:
            return Parsed(rows, {})
        converted, problems = [], {}
        for position, text in enumerate(values.to_pylist()):
            try:
                converted.append(None if text is None else self._convert(decode_object(text)))
            except BadValue as error:
                converted.append(None)
                problems[position] = str(error)
        return Parsed(pa.array(converted, self._type), problems)

    def parse_natively(self, values: pa.BinaryArray) -> pa.StructArray | None:
        """None if any value needs a closer look."""
        if self._native_type is None or not self._type.num_fields:
            return None
        try:
            texts = pc.ascii_trim_whitespace(values.drop_null().cast(pa.string()))
            # `}` then `{` is valid only between objects, so none can run into the next value.
            if not pc.all(pc.and_(pc.starts_with(texts, "{"), pc.ends_with(texts, "}"))).as_py():
                return None
            if pc.any(pc.match_substring(texts, '"0000-')).as_py():  # only Arrow has a year 0
                return None
            lines = pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), "\n")
            table = self._read(lines[0].as_buffer())
            if table.num_rows != len(texts):
                return None
            rows = table.to_struct_array().combine_chunks().cast(self._type)
            rows.validate(full=True)
        except pa.ArrowException:
            return None
        if values.null_count:
            present = values.is_valid()
            ranks = pc.subtract(pc.cumulative_sum(present.cast(pa.int64())), 1)
            return rows.take(pc.if_else(present, ranks, None))
        return rows

    def _read(self, lines: pa.Buffer) -> pa.Table:
        return arrow_json.read_json(
            pa.BufferReader(lines),
            arrow_json.ReadOptions(False, min(lines.size + 1, _MAX_BLOCK)),
            arrow_json.ParseOptions(
                pa.schema(self._native_type), True, "error" if self._strict else "ignore"
            ),
        )


def _as_read_natively(kind: pa.DataType) -> pa.DataType | None:
    """What to ask Arrow's reader for, before a cast. None if its result would differ from ours."""
    if pa.types.is_struct(kind):
        fields = [(field.name, _as_read_natively(field.type)) for field in kind]
        return None if any(each is None for _, each in fields) else pa.struct(fields)
    if pa.types.is_list(kind):
        element = _as_read_natively(kind.value_type)
        return None if element is None else pa.list_(element)
    if pa.types.is_map(kind) or pa.types.is_binary(kind):
        return None
    return pa.string() if pa.types.is_date(kind) else kind
