"""Turns a query's whole result into what changed: rows that are new or differ, and keys that went.

The checkpoint keeps each batch's result until the next one is written. A batch that runs again
takes the result that it had then, so the target and the checkpoint never disagree.
"""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from millweir.buckets.directory import sync
from millweir.failure import MillweirError
from millweir.formats.identity import identities
from millweir.pipelines.sql.output import GONE

_log = logging.getLogger("millweir.pipelines")
_RESULTS = "millweir-results-v1"


def changes(rows: DataFrame, key: Sequence[str], checkpoint: Path, number: int) -> DataFrame:
    """With a key, the column `GONE` marks the earlier rows whose key the result no longer has."""
    directory = checkpoint / _RESULTS
    now = rows.toArrow()  # also where it is not needed: only this moves Spark's state on
    if (first_time := _load(directory / str(number))) is not None:
        now = first_time
    else:
        if key:
            _require_unique(now.select(key))
        _store(directory / str(number), now)
    (directory / str(number - 2)).unlink(missing_ok=True)
    before = _load(directory / str(number - 1))
    if before is None or not set(key) <= set(before.column_names):
        if number:
            _log.warning(
                "millweir: the checkpoint has no earlier result, so rows that have stopped"
                " qualifying until now stay in the target; to be rid of them, write to a new one"
            )
        before = now[:0]
    changed = now.filter(pc.invert(_is_in(now, before))) if before.schema == now.schema else now
    if key:
        old_keys = before.select(key).cast(_nullable(now.select(key).schema))
        gone = old_keys.filter(pc.invert(_is_in(old_keys, now.select(key))))
        parts = [
            each.append_column(GONE, pa.repeat(each is gone, len(each))) for each in (changed, gone)
        ]
        changed = pa.concat_tables(parts, promote_options="default")
    return rows.sparkSession.createDataFrame(changed.cast(_nullable(changed.schema))).coalesce(1)


def _is_in(rows: pa.Table, others: pa.Table) -> pa.BooleanArray:
    return pc.is_in(identities(rows), identities(others))


def _nullable(schema: pa.Schema) -> pa.Schema:
    return pa.schema(field.with_nullable(True) for field in schema)


def _require_unique(keys: pa.Table) -> None:
    each = identities(keys)
    repeated = pc.indices_nonzero(pc.not_equal(pc.index_in(each, each), pa.arange(0, len(each))))
    if len(repeated):
        [key] = keys.take(repeated[:1]).to_pylist()
        raise several_rows(key)


def several_rows(key: Mapping[str, object]) -> MillweirError:
    return MillweirError(
        f"the query gives several rows for the key {key}, and only one can be kept; name columns"
        " with --key that tell its rows apart, such as all that it groups by"
    )


def _load(file: Path) -> pa.Table | None:
    return pa.ipc.open_file(file.read_bytes()).read_all() if file.exists() else None


def _store(file: Path, rows: pa.Table) -> None:
    file.parent.mkdir(exist_ok=True)
    unfinished = file.with_name("unfinished")
    with pa.ipc.new_file(str(unfinished), rows.schema) as writer:
        writer.write_table(rows)
    sync(unfinished)
    unfinished.replace(file)
    sync(file.parent)
    sync(file.parent.parent)
