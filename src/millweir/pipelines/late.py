"""Tells which rows a stream's watermark makes it drop.

Spark's own `numRowsDroppedByWatermark` counts after a partial aggregation, so it counts groups.
No expression gives the watermark, but the checkpoint has it, before a batch's tasks start.
"""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

from millweir.failure import MillweirError
from millweir.paths import local_path

if TYPE_CHECKING:
    from pyspark.sql import Column


def is_late(time: Column | str, checkpoint: str | os.PathLike[str]) -> Column:
    """Whether a time is at or behind the watermark by which this micro-batch drops rows.

    For a windowed aggregation, pass the end of the row's window. `checkpoint` is the query's
    `checkpointLocation`: a directory that the executors see too, or in a local session a bucket.
    """
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyspark.sql import functions as f

    from millweir.pipelines.checkpoints.place import is_bucket, working_directory

    place = os.fspath(checkpoint).removeprefix("file:")
    directory = working_directory(place) if is_bucket(place) else local_path(place, "is_late")
    offsets = directory.absolute() / "offsets"

    def behind(micros: pa.Array) -> pa.Array:
        return pc.less_equal(micros, 1000 * _watermark_ms(offsets)).fill_null(False)

    behind.__annotations__ = {"micros": pa.Array, "return": pa.Array}  # Spark reads them
    udf = f.arrow_udf(behind, "boolean")  # type: ignore[attr-defined]
    late: Column = udf.asNondeterministic()(f.unix_micros(time))  # it depends on the batch
    return late


def _watermark_ms(offsets: Path) -> int:
    """A batch drops by the watermark of the one before it, and emits by its own."""
    from pyspark import TaskContext

    task = TaskContext.get()
    batch = task and task.getLocalProperty("streaming.sql.batchId")
    if not batch:
        raise MillweirError("is_late is for a stream: a batch query has no watermark")
    try:
        lines = (offsets / str(max(int(batch) - 1, 0))).read_text().splitlines()
    except OSError as error:
        raise MillweirError(
            f"is_late can't read the checkpoint {offsets.parent} ({error.strerror}); give it the"
            " query's checkpointLocation, in a directory that every executor sees"
        ) from None
    return int(json.loads(lines[1])["batchWatermarkMs"])
