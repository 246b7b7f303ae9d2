"""Joins a Parquet table's small files, as a part of a commit.

The joined file has a new name and appears after the old ones are gone, so a reader never sees a
row twice. Only neighbours in age are joined, so the files stay in the order of their rows.
"""

from collections.abc import Callable, Iterator
from itertools import groupby, islice

import pyarrow as pa
import pyarrow.parquet as pq

from millweir.buckets.bucket import Listed
from millweir.tables.columns import types_of
from millweir.tables.data_files import in_parallel
from millweir.tables.parquet.changes import Changes
from millweir.tables.parquet.layout import FileName, directory_of
from millweir.tables.parquet.state import Rows

SMALL_BYTES = 16 * 2**20
MAX_SMALL_FILES = 20
"""In a row, in one directory."""
MAX_JOINED_BYTES = 64 * 2**20
MAX_JOINED_FILES = 500
MAX_JOINS = 16
"""In one commit."""
SEVERAL = "several"
"""In place of the writer, in the name of a file with more than one's rows."""


def join_small_files(
    changes: Changes, files: list[Listed], owner: Callable[[str], str | None]
) -> None:
    """`files` are oldest first. One that another program wrote is left as it is."""
    ours = sorted(filter(lambda f: FileName.of(f.key), files), key=lambda f: directory_of(f.key))
    for run in islice(_runs(ours), MAX_JOINS):
        stored = in_parallel(lambda file: changes.bucket.read(file.key, 0, file.size), run)
        try:
            opened = [pq.ParquetFile(pa.BufferReader(data)) for data in stored]
            columns = changes.layout.stored(changes.columns.schema)
            if any(types_of(file.schema_arrow) != types_of(columns) for file in opened):
                continue
            pieces = (pa.table(rows) for file in opened for rows in file.iter_batches())
            joined, *overflow = changes.write_one(pieces, directory_of(run[0].key))
        except (pa.ArrowException, OSError):  # a damaged file must not stop new rows
            continue
        if overflow:
            continue
        last = FileName.of(run[-1].key)
        assert last is not None
        is_of_one = {owner(file.key) for file in run} == {last.writer}
        key = changes.publish(joined, last if is_of_one else last._replace(writer=SEVERAL))
        start = 0
        for file, rows in zip(run, (each.metadata.num_rows for each in opened), strict=True):
            changes.remove(file, Rows(key, start, rows))
            start += rows


def _runs(files: list[Listed]) -> Iterator[list[Listed]]:
    """The runs of neighbouring small files to join.

    A file is left out until those after it are as large together, so a row is copied only a few
    times.
    """
    neighbours = groupby(files, lambda file: (directory_of(file.key), file.size < SMALL_BYTES))
    for (_, is_small), group in neighbours:
        run = list(islice(group, MAX_JOINED_FILES))
        if not is_small or len(run) < MAX_SMALL_FILES:
            continue
        size = sum(file.size for file in run)
        while size > MAX_JOINED_BYTES:
            size -= run.pop().size
        while len(run) > 2 and 2 * run[0].size > size:
            size -= run.pop(0).size
        yield run
