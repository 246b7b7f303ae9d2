"""A table as the catalog has it at one moment, and which differences the log does not show."""

from __future__ import annotations

from msgspec import Struct
from msgspec.structs import replace
from psycopg import sql

from millweir.schemas.captured import Column

_TEXT_TYPES = {25, 1043}  # text and varchar, which hold the same bytes
_LOOSELY_EQUAL = {"float4", "float8", "interval", "jsonb", "numrange", "nummultirange"}


class Attribute(Struct, frozen=True, omit_defaults=True):
    column: Column
    type_oid: int
    modifier: int
    stamp: str
    """The transaction that last altered it."""
    collation: str | None = None
    is_filled: bool = False
    """Whether rows older than the column have a default in it."""
    expression: str | None = None
    expression_oid: int | None = None
    spelling: frozenset[str] = frozenset()
    """What its values' text depends on: its enums' labels, and its composite types' fields."""

    @property
    def name(self) -> sql.Identifier:
        return sql.Identifier(self.column.name)

    def cast(self, text: sql.Composable) -> sql.Composable:
        """The value for a text, which compares as the column does."""
        collate = f" COLLATE {self.collation}" if self.collation else ""
        return text + sql.SQL(f"::{self.column.type.plain.sql}{collate}")

    def has_same_values(self, type_oid: int) -> bool:
        return type_oid == self.type_oid or {type_oid, self.type_oid} <= _TEXT_TYPES

    @property
    def has_one_spelling(self) -> bool:
        """Whether equal values have the same text, unlike 1.0 and 1.00."""
        kind = self.column.type.plain
        if kind.builtin in ("numeric", "bpchar"):
            return bool(kind.modifiers)
        return kind.builtin not in _LOOSELY_EQUAL and kind.name != "citext"


class Storage(Struct, frozen=True, array_like=True):
    """Of a table or a partition."""

    file: int
    """A truncation and a rewrite change it. It starts as the oid, and is 0 if partitioned."""
    stamp: str
    """The transaction that last altered it."""
    attached_by: str | None
    was_created_attached: bool


class Definition(Struct, frozen=True):
    id: str
    oid: int
    schema: str
    name: str
    is_partitioned: bool
    logs_old_rows: bool
    key: tuple[int, ...]
    """Its columns' ids, in the index's order."""
    key_stamp: int | None
    """The constraint, where the log would not show that the table was without it for a while."""
    last_id: int
    """Of all columns that it has ever had."""
    attributes: dict[int, Attribute]
    storage: dict[int, Storage]
    published: str | None
    """Changes whenever the publication may have left something out. None if it is not in it."""

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"

    @property
    def target(self) -> sql.Composable:
        """For FROM and publications. A child by inheritance is a table of its own."""
        only = sql.SQL("" if self.is_partitioned else "ONLY ")
        return only + sql.Identifier(self.schema, self.name)

    @property
    def key_attributes(self) -> list[Attribute]:
        return [self.attributes[id] for id in self.key]

    @property
    def key_names(self) -> tuple[str, ...]:
        """In the table's order, as in a record's key."""
        return tuple(self.attributes[id].column.name for id in sorted(self.key))

    @property
    def is_spread(self) -> bool:
        """Whether a hash of the key keeps all that concerns one row in one partition."""
        return bool(self.key) and all(each.has_one_spelling for each in self.key_attributes)


def has_new_files(old: Definition, new: Definition) -> bool:
    return any(new.storage[oid].file != old.storage[oid].file for oid in _both(old, new))


def was_rewritten(old: Definition, new: Definition, id: int) -> bool:
    """Whether a column may hold other values. TRUNCATE and VACUUM FULL alter no column."""
    before, after = old.attributes.get(id), new.attributes.get(id)
    if before is None or after is None:
        return after is not None and (after.is_filled or has_new_files(old, new))
    return (
        not after.has_same_values(before.type_oid)
        or not before.spelling <= after.spelling
        or before.expression_oid != after.expression_oid
        or (before.stamp != after.stamp and has_new_files(old, new))
    )


def unlogged_change(old: Definition, new: Definition) -> str | None:
    """What has changed rows without a word in the log, apart from a new partition's own rows."""
    if old.id != new.id:
        return "it was replaced"
    if old.published != new.published:
        return "its publication was changed"
    if (old.key, old.key_names, old.key_stamp) != (new.key, new.key_names, new.key_stamp):
        return "its key was changed"
    for id, attribute in new.attributes.items():
        if id not in old.attributes and attribute.expression:
            return f"the generated column {attribute.column.name} was added"
        if was_rewritten(old, new, id):
            return f"the column {attribute.column.name} got other values"
    if old.storage.keys() - new.storage.keys():
        return "a partition was dropped or detached"
    if any(new.storage[oid].attached_by != old.storage[oid].attached_by for oid in old.storage):
        return "a partition was detached"
    is_new_file = (each.file not in (0, oid) for oid, each in new_partitions(old, new).items())
    if new.is_partitioned and (has_new_files(old, new) or any(is_new_file)):
        return "a partition was truncated, rewritten or attached"
    return None


def with_files_of(old: Definition, new: Definition) -> Definition:
    moved = {oid: replace(old.storage[oid], file=new.storage[oid].file) for oid in _both(old, new)}
    return replace(old, storage=old.storage | moved)


def was_last_truncated_by(table: Definition, transaction: int) -> bool:
    """Whether its files are that truncation's, so that the log has every row in them."""
    ages = ((transaction - int(each.stamp)) % 2**32 for each in table.attributes.values())
    stamps = {int(each.stamp) for each in table.storage.values() if each.file}
    return stamps == {transaction} and all(0 < age < 2**31 for age in ages)


def new_partitions(old: Definition, new: Definition) -> dict[int, Storage]:
    return {oid: each for oid, each in new.storage.items() if oid not in old.storage}


def has_unknown_order(old: Definition, new: Definition) -> bool:
    """Whether columns both came and went. The log names them, and a name may then mean either."""
    added = len(new.attributes.keys() - old.attributes.keys())
    has_dropped = bool(old.attributes.keys() - new.attributes.keys())
    return (added > 0 and has_dropped) or new.last_id - old.last_id > added


def _both(old: Definition, new: Definition) -> set[int]:
    return old.storage.keys() & new.storage.keys()
