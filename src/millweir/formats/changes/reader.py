"""Reads records in Debezium's envelope as changes to a table, in the types that their schemas give.

    opened = reader.open(records)
    shape = reader.shape_after(opened, Shape())
    changes = reader.changes(opened, shape)

Truncations are left to the caller: see `generation.py`.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from millweir.formats.changes.changes import Changes
from millweir.formats.changes.debezium import Debezium
from millweir.formats.changes.envelope import Envelopes, by_version, header
from millweir.formats.changes.shape import Shape, with_declared
from millweir.formats.changes.version import Image, Images
from millweir.formats.identity import identities
from millweir.formats.json.format import JSON
from millweir.formats.json.values import decode_object
from millweir.formats.value_format import BadValue, Records, whole_column
from millweir.schemas import captured
from millweir.schemas.schema import Registry

_OLD_KEY_HEADER = "__debezium.oldkey"
_NO_KEY = "the value changes a row of a table that has no key, and does not say which row"


class ChangeReader:
    def __init__(
        self,
        own: Registry,
        registry: Registry | None,
        topic: str,
        *,
        key: tuple[str, ...] = (),
        declared: Mapping[str, pa.DataType] | None = None,
        as_text: bool = False,
    ) -> None:
        """`own` is the cluster's registry, where millweir's PostgreSQL source describes its tables.

        `registry` has the schemas of framed records. Without it, none is taken to be framed.
        `key` and `declared` take the place of the records' own key and types.
        With `as_text`, a value that Arrow might not hold is text that PostgreSQL reads.
        """
        self._envelopes = Envelopes(own, registry, topic, as_text=as_text)
        self._key = key
        self._declared = declared or {}

    def open(self, records: Records) -> pa.Table:
        """`envelope.py` lists the columns that this adds."""
        return self._envelopes.open(records)

    def shape_after(self, opened: pa.Table, known: Shape) -> Shape:
        """Its key is that of the first record that has one."""
        rows = opened.filter(opened["op"].is_valid())
        versions, texts = whole_column(rows, "version"), whole_column(rows, "after")
        shape = known
        # Schemas come first, so that nothing is inferred that one of them says.
        for number, positions in sorted(by_version(versions), key=lambda each: not each[0]):
            with suppress(BadValue):  # `changes` names the records
                shape = self._envelopes.version(number).shape_after(shape, texts.take(positions))
        if shape.table is None and not self._key:
            keyed = rows.filter(rows["key"].is_valid())[:1]
            shape = replace(shape, key=self._key_of(keyed) or shape.key)
        return self._as_asked(shape)

    def shape_of(self, table: captured.Table, known: Shape) -> Shape:
        version = self._envelopes.described(table)
        return self._as_asked(version.shape_after(known, pa.array([], pa.binary())))

    def with_one_key(self, opened: pa.Table) -> pa.Table:
        """The records before the first whose key has other fields than those before it."""
        if self._key or header(opened, captured.EPOCH_HEADER).null_count == 0:
            return opened
        positions = pc.indices_nonzero(pc.and_(*(opened[n].is_valid() for n in ("key", "op"))))
        keyed = opened.select(["key", "headers", "version"]).take(positions)
        if not (names := self._key_of(keyed[:1])):
            return opened
        keys, versions = self._envelopes.keys(keyed)
        parser = JSON.parser([pa.field(name, pa.string(), False) for name in names], strict=True)
        is_plain = pc.equal(versions, 0)
        doubtful = set(parser.parse(pc.if_else(is_plain, keys, None)).problems)
        doubtful |= {group[0].as_py() for _, group in by_version(versions)}
        for at in sorted(doubtful):
            if set(self._key_of(keyed[at : at + 1]) or names) != set(names):
                return opened[: positions[at].as_py()]
        return opened

    def changes(self, opened: pa.Table, shape: Shape) -> Changes:
        op, causes = (whole_column(opened, name) for name in ("op", "problem"))
        bad = pc.indices_nonzero(causes.is_valid()).to_pylist()
        problems = dict(zip(bad, causes.drop_null().to_pylist(), strict=True))
        op = pc.if_else(whole_column(opened, "skipped"), None, op)
        writes = pc.is_in(op, pa.array("rcu"))
        written, more, withheld = self._images(opened, "after", writes, shape)
        problems = more | problems
        _require(written, writes, "the value has no row after the change", problems)
        if shape.key:
            deleted = self._deleted_keys(opened, op, written, shape, problems)
        else:
            replaces = pc.is_in(op, pa.array("ud"))
            deleted, more, _ = self._images(opened, "before", replaces, shape)
            problems = more | problems
            _require(deleted, replaces, _NO_KEY, problems)
        return Changes.of(deleted, written, shape.key, problems, withheld)

    def old_keys(self, opened: pa.Table, shape: Shape) -> pa.StructArray:
        """Debezium sends a change of key as a delete and a create, and says so in a header."""
        _, versions = self._envelopes.keys(opened)
        old = header(opened, _OLD_KEY_HEADER)
        return self._parse(old, versions, "key", shape.only(shape.key)).rows

    def _deleted_keys(
        self,
        opened: pa.Table,
        op: pa.Array,
        written: pa.StructArray,
        shape: Shape,
        problems: dict[int, str],
    ) -> pa.StructArray:
        count, nothing = len(opened), pa.nulls(len(opened), written.type)
        is_delete = pc.equal(op, "d").fill_null(False)
        # Compaction may have left only its tombstone of a delete.
        is_tombstone = pc.and_(*(whole_column(opened, n).is_null() for n in ("value", "ends")))
        is_named = pc.or_(is_delete, is_tombstone)
        may_move = pc.and_(pc.equal(op, "u").fill_null(False), bool(self._key))
        if not pc.or_(is_named, may_move).true_count:
            return nothing
        if not set(shape.key) <= set(shape.columns.names):
            return nothing  # no row has been written yet
        keys = shape.only(shape.key)
        texts, versions = self._envelopes.keys(opened)
        named, unread, _ = self._parse(pc.if_else(is_named, texts, None), versions, "key", keys)
        is_whole = _is_whole(named)
        asked = pc.or_(pc.and_not(is_delete, is_whole), may_move)
        before, more, _ = self._images(opened, "before", asked, keys)
        problems |= {at: why for at, why in more.items() if at not in problems}
        if not self._key:
            problems |= {at: why for at, why in unread.items() if is_tombstone[at].as_py()}
        has_moved = pc.and_(may_move, _is_whole(before))
        if has_moved.true_count:
            old, new = (_key_identities(rows, shape.key) for rows in (before, written))
            has_moved = pc.and_(has_moved, pc.not_equal(old, new))
        places = pa.arange(0, count)
        chosen = pa.concat_arrays([named, before]).take(
            pc.if_else(is_whole, places, pc.add(places, count))
        )
        parts = dict(zip(shape.key, chosen.flatten(), strict=True))
        columns = [parts.get(f.name, pa.nulls(count, f.type)) for f in shape.columns]
        deletes = pc.or_(pc.or_(is_delete, is_whole), has_moved)
        return pa.StructArray.from_arrays(columns, fields=shape.columns, mask=pc.invert(deletes))

    def _images(
        self, opened: pa.Table, image: Image, wanted: pa.BooleanArray, shape: Shape
    ) -> Images:
        texts = pc.if_else(wanted, whole_column(opened, image), None)
        return self._parse(texts, whole_column(opened, "version"), image, shape)

    def _parse(
        self, texts: pa.BinaryArray, versions: pa.Array, image: Image, shape: Shape
    ) -> Images:
        kind, count = pa.struct(shape.columns), len(texts)
        pieces, places = [pa.nulls(0, kind)], [pa.array([], pa.int64())]
        problems: dict[int, str] = {}
        withheld: dict[str, pa.BooleanArray] = {}
        for number, positions in by_version(pc.if_else(texts.is_valid(), versions, None)):
            try:
                rows, found, masks = self._envelopes.version(number).parse(
                    texts.take(positions), image, shape
                )
            except BadValue as error:
                problems |= dict.fromkeys(positions.to_pylist(), str(error))
                continue
            pieces.append(rows)
            places.append(positions)
            problems |= {positions[at].as_py(): why for at, why in found.items()}
            for name, mask in masks.items():
                spread = pc.is_in(pa.arange(0, count), positions.filter(mask))
                withheld[name] = pc.or_(withheld.get(name, spread), spread)
        order = pc.inverse_permutation(pa.concat_arrays(places), max_index=count - 1)
        return Images(pa.concat_arrays(pieces).take(order), problems, withheld)

    def _key_of(self, opened: pa.Table) -> tuple[str, ...]:
        """The fields of the first record's key, if it has any."""
        if len(opened):
            keys, versions = self._envelopes.keys(opened)
            with suppress(BadValue):
                version = self._envelopes.version(versions[0].as_py())
                if isinstance(version, Debezium):
                    return tuple(version.names)
                return tuple(decode_object(keys[0].as_py()))
        return ()

    def _as_asked(self, shape: Shape) -> Shape:
        columns = with_declared(shape.columns, self._declared)
        return Shape(columns, self._key or shape.key, shape.table)


def _require(
    rows: pa.StructArray, wanted: pa.BooleanArray, problem: str, problems: dict[int, str]
) -> None:
    for at in pc.indices_nonzero(pc.and_(wanted, rows.is_null())).to_pylist():
        problems.setdefault(at, problem)


def _is_whole(keys: pa.StructArray) -> pa.BooleanArray:
    whole = keys.is_valid()
    for column in keys.flatten():
        whole = pc.and_(whole, column.is_valid())
    return whole


def _key_identities(rows: pa.StructArray, key: tuple[str, ...]) -> pa.Array:
    return identities(pa.table(rows.flatten(), rows.type.names).select(key))
