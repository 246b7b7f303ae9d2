"""Opens Debezium's envelope: each record's operation, its place in the order, and its rows' text.

The result is the fetched records with more columns, so that it can be sorted and cut as they can:

    op         r, c, u, d or t. Null for a tombstone, and for a record that has a problem
    epoch      From millweir's PostgreSQL source, else 0. A table is its highest epoch's records
    serial     Counts an epoch's changes over all partitions, if the source does
    lsn        The place in the source's log, if it has one
    snapshot   Whether it belongs to a snapshot. Such a `t` begins a new one
    ends       For the marker that ends a snapshot, how many partitions have one
    skipped    Whether a later record makes up for this one, which lacks a value
    before, after   The rows, as their `version` parses them
    version    A number that `Envelopes.version` knows
    problem    Why the record is no change
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.changes.captured import Captured
from millweir.formats.changes.debezium import Debezium
from millweir.formats.changes.version import Schemaless, Version
from millweir.formats.json.format import JSON
from millweir.formats.registry.catalog import Catalog
from millweir.formats.registry.framing import HEADERS, Part, schema_id
from millweir.formats.registry.parser import RegistryParser, Written, by_writer
from millweir.formats.value_format import BadValue, Records, whole_column
from millweir.schemas import captured
from millweir.schemas.schema import Registry

_OPS = pa.array("rcudt")
_SOURCE = pa.struct(
    {"lsn": pa.int64(), "serial": pa.int64(), "snapshot": pa.string(), "unavailable": pa.string()}
)
_HEAD = {"op": pa.string(), "source": _SOURCE}
_EVENT = pa.struct(_HEAD | {"before": pa.string(), "after": pa.string()})


class Envelopes:
    def __init__(
        self, own: Registry, registry: Registry | None, topic: str, *, as_text: bool
    ) -> None:
        parts: tuple[Part, ...] = "key", "value"
        self._catalogs = {part: Catalog(registry or own, part, [topic]) for part in parts}
        self._own = own
        self._as_text = as_text
        self._framed = registry is not None
        self._versions: list[Version | BadValue] = [Schemaless()]
        self._numbers: dict[object, int] = {}

    def version(self, number: int) -> Version:
        if isinstance(found := self._versions[number], BadValue):
            raise found
        return found

    def open(self, records: Records) -> pa.Table:
        """The records must have their headers."""
        epochs = epochs_of(records)
        values, is_framed = self._with_frames(records, "value", epochs)
        texts, schemas = _unwrapped(pc.if_else(is_framed, None, values), _EVENT)
        events, problems = texts
        versions = self._numbered(schemas, partial(self._connect, is_key=False))
        if epochs.null_count < len(epochs):
            names = header(records, captured.TABLE_HEADER), header(records, HEADERS["value"])
            tables = pc.if_else(epochs.is_valid(), pc.coalesce(*names), None)
            versions = pc.coalesce(self._numbered(tables, self._captured), versions)
        op, source, before, after = events.flatten()
        before, after = before.cast(pa.binary()), after.cast(pa.binary())
        if is_framed.true_count:
            framed = pc.if_else(is_framed, values, None)
            head = RegistryParser(
                self._catalogs["value"], pa.struct(_HEAD), strict=False, warns=False
            )
            heads, more = head.parse(framed)
            problems |= more
            op, source = map(pc.coalesce, (op, source), heads.flatten())
            before, after = pc.coalesce(framed, before), pc.coalesce(framed, after)
            versions = pc.coalesce(self._written(framed, "value"), versions)
        lsn, serial, snapshot, unavailable = source.flatten()
        is_change = pc.and_(pc.is_in(op, _OPS), source.is_valid())
        columns = {
            "op": pc.if_else(is_change, op, None),
            "epoch": epochs.fill_null(0),
            "serial": serial,
            "lsn": lsn,
            "snapshot": pc.not_equal(snapshot, "false").fill_null(False),
            "ends": _number(header(records, captured.SNAPSHOT_END_HEADER)),
            "skipped": pc.and_(unavailable.is_valid(), epochs.is_valid()),
            "before": before,
            "after": after,
            "version": versions.fill_null(0),
            "problem": _problems(pc.and_not(values.is_valid(), is_change), problems),
        }
        opened = pa.table(records)
        for name, column in columns.items():
            opened = opened.append_column(name, column)
        return opened

    def keys(self, opened: pa.Table) -> tuple[pa.BinaryArray, pa.Array]:
        """Each record's key as its version parses it, and that version."""
        epochs = header(opened, captured.EPOCH_HEADER)
        keys, is_framed = self._with_frames(opened, "key", epochs)
        may_be_wrapped = pc.and_(epochs.is_null(), pc.starts_with(keys, '{"schema"'))
        (payloads, _), schemas = _unwrapped(pc.if_else(may_be_wrapped, keys, None), None)
        versions = pc.coalesce(
            pc.if_else(epochs.is_valid(), whole_column(opened, "version"), None),
            self._written(pc.if_else(is_framed, keys, None), "key"),
            self._numbered(schemas, partial(self._connect, is_key=True)),
        )
        return pc.coalesce(payloads.cast(pa.binary()), keys), versions.fill_null(0)

    def described(self, table: captured.Table) -> Version:
        return Captured(table, as_text=self._as_text)

    def _with_frames(
        self, records: Records, part: Part, epochs: pa.Array
    ) -> tuple[pa.BinaryArray, pa.BooleanArray]:
        """With any header that names their schema before them, and which of them name one."""
        data = whole_column(records, part)
        if not self._framed:
            return data, pa.repeat(False, len(data))
        names = pc.if_else(epochs.is_null(), header(records, HEADERS[part]), None)
        if names.null_count < len(names):
            data = pc.binary_join_element_wise(names.fill_null(b""), data, b"")
        return data, pc.is_in(pc.binary_slice(data, 0, 1), pa.array([b"\0", b"\1"]))

    def _numbered(self, names: pa.Array, make: Callable[[bytes], Version | None]) -> pa.Array:
        coded = names.cast(pa.binary()).dictionary_encode()
        numbers = [self._number(name, partial(make, name)) for name in coded.dictionary.to_pylist()]
        return pa.array(numbers, pa.int32()).take(coded.indices)

    def _written(self, values: pa.BinaryArray, part: Part) -> pa.Array:
        numbers, positions = [pa.array([], pa.int32())], [pa.array([], pa.int64())]
        for written, group in by_writer(self._catalogs[part], values):
            name = (written.id, written.writer.message) if isinstance(written, Written) else None
            number = self._number(
                (part, name or str(written)), partial(self._registry, written, part)
            )
            numbers.append(pa.repeat(pa.scalar(number, pa.int32()), len(group.values)))
            positions.append(group.positions)
        return pc.scatter(*map(pa.concat_arrays, (numbers, positions)), max_index=len(values) - 1)

    def _number(self, name: object, make: Callable[[], Version | None]) -> int:
        if name not in self._numbers:
            try:
                self._versions.append(make() or self._versions[0])
            except BadValue as error:
                self._versions.append(error)
            self._numbers[name] = len(self._versions) - 1
        return self._numbers[name]

    def _connect(self, schema: bytes, *, is_key: bool) -> Version | None:
        if b'"fields"' not in schema:
            return None
        return Debezium.of_connect(schema, is_key=is_key, as_text=self._as_text)

    def _registry(self, written: Written | BadValue | None, part: Part) -> Version | None:
        if isinstance(written, BadValue):
            raise written
        return written and Debezium.of_registry(
            written, is_key=part == "key", as_text=self._as_text
        )

    def _captured(self, name: bytes) -> Version | None:
        """A schema that is missing is no fault of a record's, so it makes no dead letters."""
        if (id := schema_id(name)) is None:
            return self.described(captured.from_header(name))
        table = captured.from_schema(self._own.by_id(id).schema.text)
        return self.described(table) if table else None


def epochs_of(records: Records) -> pa.Array:
    """Null for a record that millweir's PostgreSQL source did not write, or release 0.1's did."""
    return _number(header(records, captured.EPOCH_HEADER))


def header(records: Records, name: str) -> pa.BinaryArray:
    """Each record's last header of this name."""
    headers = whole_column(records, "headers")
    names, contents = pc.list_flatten(headers).flatten()
    is_wanted = pc.equal(names, name)
    owners = pc.list_parent_indices(headers).filter(is_wanted)
    return pc.scatter(contents.filter(is_wanted), owners, max_index=len(headers) - 1)


def by_version(versions: pa.Array) -> Iterator[tuple[int, pa.Array]]:
    """Each version's positions, in the order in which they first appear."""
    for number in versions.drop_null().unique().to_pylist():
        yield number, pc.indices_nonzero(pc.equal(versions, number)).cast(pa.int64())


def _unwrapped(
    texts: pa.BinaryArray, kind: pa.DataType | None
) -> tuple[tuple[pa.Array, dict[int, str]], pa.Array]:
    """What Kafka Connect's JSON converter has put a schema beside, and that schema."""
    if kind is not None and not pc.match_substring(texts, '"payload"').true_count:
        return JSON.parser(kind, strict=False).parse(texts), pa.nulls(len(texts), pa.string())
    wrapper = {"schema": pa.string(), "payload": kind or pa.string()}
    fields = [*pa.struct(wrapper), *(kind or ())]
    rows, problems = JSON.parser(fields, strict=False).parse(texts)
    schemas, payloads, *own = rows.flatten()
    schemas = pc.if_else(payloads.is_valid(), schemas, None)
    if kind is not None:
        parts = map(pc.coalesce, payloads.flatten(), own)
        payloads = pa.StructArray.from_arrays(list(parts), fields=list(kind))
    return (payloads, problems), schemas


def _number(texts: pa.BinaryArray) -> pa.Array:
    is_number = pc.match_substring_regex(texts, r"^[0-9]{1,18}$")
    return pc.if_else(is_number, texts, None).cast(pa.string()).cast(pa.int64())


def _problems(is_bad: pa.BooleanArray, known: dict[int, str]) -> pa.Array:
    found = pc.indices_nonzero(is_bad).cast(pa.int64())
    causes = [known.get(at, "it lacks op or source") for at in found.to_pylist()]
    texts = [f"the value is not in Debezium's envelope ({cause})" for cause in causes]
    return pc.scatter(pa.array(texts, pa.string()), found, max_index=len(is_bad) - 1)
