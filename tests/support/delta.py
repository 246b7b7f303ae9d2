"""What the tests of Delta tables share."""

import json

import deltalake
import pyarrow as pa

from millweir.tables.kinds import table_source
from millweir.tables.sink import Batch, Mark
from millweir.tables.spec import TableSpec
from tests.support.tables import NUMBERS, Table, in_order

APPEND = TableSpec(NUMBERS)
ORDERS = pa.schema({"n": pa.int64(), "day": pa.string()})
HTTP = {"allow_http": "true"}


class DeltaTable(Table):
    def judge(self):
        return deltalake.DeltaTable(self.place, storage_options=HTTP if self.s3 else None)

    def read(self):
        return pa.table(self.judge().scan())


def batch(number, writer="job"):
    follows = Mark(number - 1, f"at {number - 1}") if number else None
    return Batch(writer, number, follows=follows, position=f"at {number}")


def write(table, *numbers, spec=APPEND):
    """A batch for each number, with that number as its row."""
    for number in numbers:
        table.change(batch(number), spec, [(number,)])


def append_entry(table, *actions):
    """As a writer does that can do more than delta-rs."""
    version = deltalake.DeltaTable(table.place).version() + 1
    text = "\n".join(map(json.dumps, actions))
    table.bucket().put(f"_delta_log/{version:020}.json", text.encode())


def rows_of(source, parts, columns):
    batches = [rows for part in parts for rows in source.read(part, columns)]
    return in_order(tuple(row.values()) for rows in batches for row in rows.to_pylist())


def read_back(table, where=None):
    """By millweir's own reader. Files are pruned by `where`, and their rows are not filtered."""
    source = table_source(table.address)
    return rows_of(source, source.parts(at := source.now(), where), source.columns(at))
