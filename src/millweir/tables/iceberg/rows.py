"""Reads a data file as Iceberg says: columns by their ids, and without its deleted rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table.name_mapping import MappedField
from pyiceberg.types import NestedField

from millweir.failure import MillweirError
from millweir.formats.identity import identities
from millweir.formats.nested import parts_of, put_together, taken_apart
from millweir.tables.columns import converted
from millweir.tables.iceberg.columns import FIELD_ID, arrow_field, fields_of
from millweir.tables.iceberg.file_io import BucketIO
from millweir.tables.iceberg.scan import LiveFile, identity_values, scalar_of
from millweir.tables.iceberg.state import State


@dataclass(frozen=True, repr=False)
class Rows:
    """The reader of one data file. It is pickled for executors, so they need no catalog."""

    io: BucketIO
    file: LiveFile
    constants: dict[int, Any]
    """By field id, for the files of tables that were Hive's, which lack their partition's."""
    mapping: list[MappedField]
    """For files without ids."""
    compared: dict[int, NestedField]
    """The fields that equality deletes name."""

    @classmethod
    def of(cls, table: State, file: LiveFile) -> "Rows":
        for each in (file.data, *file.deletes):
            if each.file_format != FileFormat.PARQUET:
                raise MillweirError(
                    f"the table {table} has {each.file_path}, and millweir reads only Parquet"
                    " files, so no deletion vectors; rewrite its data files with the engine that"
                    " wrote them"
                )
        ids = {field_id for each in file.deletes for field_id in each.equality_ids or ()}
        schemas = table.metadata.schemas if ids else ()
        compared = {f.field_id: f for each in schemas for f in each.fields if f.field_id in ids}
        if ids - compared.keys():
            raise MillweirError(
                f"the table {table} has deletes by a nested field, which millweir cannot apply;"
                " rewrite its data files with the engine that wrote them"
            )
        mapping = table.metadata.name_mapping()
        constants = identity_values(table, file.data)
        return cls(table.io, file, constants, mapping.root if mapping else [], compared)

    def read(self, fields: Sequence[NestedField]) -> Iterator[pa.Table]:
        """The fields, of which there is at least one, in their present names and types."""
        positions, values = self._deleted()
        extra = [field for field in self.compared.values() if field not in fields]
        ids = [field.field_id for field in (*fields, *extra)]
        start = 0
        for rows in self._read(self.file.data, [*fields, *extra]):
            if self.file.deletes:
                is_gone = pc.is_in(pa.arange(start, start + len(rows)), positions)
                start += len(rows)
                for key, deleted in values:
                    own = identities(rows.select([ids.index(each) for each in key]))
                    is_gone = pc.or_(is_gone, pc.is_in(own, deleted))
                rows = rows.select(range(len(fields))).filter(pc.invert(is_gone))
            if len(rows):
                yield rows

    def _deleted(self) -> tuple[pa.Array, list[tuple[list[int], pa.Array]]]:
        positions, values = [pa.array([], pa.int64())], []
        for file in self.file.deletes:
            if file.content == DataFileContent.EQUALITY_DELETES:
                key = file.equality_ids or []
                pieces = self._read(file, [self.compared[each] for each in key])
                values += [(key, identities(rows)) for rows in pieces]
                continue
            stored = self.io.parquet(file.file_path, file.file_size_in_bytes)
            for rows in stored.batches(["file_path", "pos"]):
                is_ours = pc.equal(rows["file_path"], self.file.data.file_path)
                positions.append(rows["pos"].filter(is_ours))
        return pa.concat_arrays(positions), values

    def _read(self, file: DataFile, fields: Sequence[NestedField]) -> Iterator[pa.Table]:
        with self.io.parquet(file.file_path, file.file_size_in_bytes).opened() as parquet:
            stored = _by_id(parts_of(pa.struct(parquet.schema_arrow)), self.mapping)
            if not stored:
                raise MillweirError(
                    f"{file.file_path} has no field ids, and its table has no name mapping for it;"
                    " set the table's property schema.name-mapping.default"
                )
            names = [stored[field.field_id][0] for field in fields if field.field_id in stored]
            for group in range(parquet.num_row_groups):
                for rows in parquet.iter_batches(row_groups=[group], columns=names):
                    parts = dict(zip(rows.schema.names, rows.columns, strict=True))
                    columns = [self._column(field, stored, parts, len(rows)) for field in fields]
                    yield pa.table(columns, [field.name for field in fields])

    def _column(
        self, field: NestedField, stored: "_Stored", parts: dict[str, pa.Array], length: int
    ) -> pa.Array:
        wanted = arrow_field(field)
        if field.field_id not in stored:
            value = self.constants.get(field.field_id, field.initial_default)
            if value is None:
                return pa.nulls(length, wanted.type)
            return pa.repeat(scalar_of(value, wanted.type), length)
        name, kind, mapping = stored[field.field_id]
        if not (inner := fields_of(field.field_type)):
            return converted(parts[name], wanted)
        within, values = _by_id(parts_of(kind), mapping), taken_apart(parts[name])
        length = len(next(iter(values.values())))
        columns = [self._column(each, within, values, length) for each in inner]
        return put_together(parts[name], wanted.type, columns)


_Stored = dict[int, tuple[str, pa.DataType, list[MappedField]]]


def _by_id(parts: dict[str, pa.Field], mapping: list[MappedField]) -> _Stored:
    """The name that each part has in the file, its type there, and the mapping of its own parts."""
    found: _Stored = {}
    for name, part in parts.items():
        mapped = [each for each in mapping if name in each.names]
        own = (part.metadata or {}).get(FIELD_ID)
        if field_id := own or (mapped[0].field_id if mapped else None):
            found[int(field_id)] = name, part.type, mapped[0].fields if mapped else []
    return found
