"""Which of a table's files may hold a row that meets an Arrow expression, by their bounds."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from pyarrow.fs import LocalFileSystem

from millweir.tables.data_files import Bounds


def named_in(where: pc.Expression, columns: pa.Schema) -> list[str]:
    """The columns whose bounds are worth reading, and perhaps a few more."""
    text = str(where)
    return [name for name in columns.names if name in text]


def may_meet(
    files: Sequence[Mapping[str, Bounds]], columns: pa.Schema, where: pc.Expression
) -> list[int]:
    """Positions in `files`. Bounds may be wider than the values, and a float's may lack NaN."""
    known = [_guarantee(file, columns) for file in files]
    numbers = [f"/{number}" for number in range(len(files))]  # Arrow opens none of them
    dataset = ds.FileSystemDataset.from_paths(
        numbers, columns, ds.ParquetFileFormat(), LocalFileSystem(), known
    )
    return [int(each.path[1:]) for each in dataset.get_fragments(where)]


def _guarantee(file: Mapping[str, Bounds], columns: pa.Schema) -> pc.Expression:
    """What is true of every row."""
    known = pc.scalar(True)
    for name, bounds in file.items():
        column, kind = pc.field(name), columns.field(name).type
        is_ordered = not pa.types.is_floating(kind) and not isinstance(kind, pa.BaseExtensionType)
        if bounds.has_values is False:
            known &= column.is_null()
        elif is_ordered and bounds.least is not None and bounds.greatest is not None:
            least, greatest = pa.scalar(bounds.least, kind), pa.scalar(bounds.greatest, kind)
            ends = [column == least] if least == greatest else [column >= least, column <= greatest]
            for end in ends:
                known &= end if bounds.has_nulls is False else end | column.is_null()
    return known
