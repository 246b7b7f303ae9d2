"""A file that is passed over has no row that the condition takes, as Arrow's filter judges."""

from random import Random

import pyarrow as pa
import pyarrow.compute as pc

from millweir.tables.data_files import Bounds
from millweir.tables.pruning import may_meet

COLUMNS = pa.schema({"a": pa.int64(), "b": pa.int64()})


def condition(random, depth):
    if depth and random.random() < 0.7:
        one, other = condition(random, depth - 1), condition(random, depth - 1)
        return random.choice([~one, one & other, one | other, one.is_null()])
    column, n = pc.field(random.choice("ab")), random.randrange(6)
    compared = [column == n, column != n, column < n, column >= n]
    return random.choice([*compared, column.is_null(), column.isin([n, random.choice([2, None])])])


def bounds(column):
    ends = pc.min_max(column).as_py()
    return Bounds.counted(ends["min"], ends["max"], column.null_count, len(column))


def test_only_files_without_a_matching_row_are_passed_over():
    random, passed_over = Random(0), 0
    values = [None, None, 0, 1, 2, 3, 4]
    tables = [pa.table([random.choices(values, k=2) for _ in "ab"], COLUMNS) for _ in range(20)]
    files = [{name: bounds(rows[name]) for name in "ab"} for rows in tables]
    for _ in range(150):
        where = condition(random, 2)
        for number in set(range(20)).difference(may_meet(files, COLUMNS, where)):
            assert not len(tables[number].filter(where)), (where, tables[number])
            passed_over += 1
    assert passed_over > 500
